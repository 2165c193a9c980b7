"""Running the network on the window alone, from the state that the earlier observations left."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.probe import Edit
from heedmap.models.data.patients.record import HOUR, Indices
from heedmap.models.data.patients.stay import Stay
from heedmap.models.networks.observation_rnn import ObservationRNN


@dataclass(frozen=True, eq=False)
class Window:
    """A stay, and the observations in it that are less than `hours` old at the time of prediction."""

    stay: Stay
    hours: float

    @cached_property
    def first(self) -> int:
        return int(np.searchsorted(self.stay.seconds, self.stay.at - round(self.hours * HOUR, 3), side="right"))

    def __len__(self) -> int:
        return len(self.stay) - self.first

    @cached_property
    def previous(self) -> Indices:
        """For each step in the window, the latest step of the same code before the window, or -1."""
        latest = np.full(self.stay.codes.max() + 1, -1)
        np.maximum.at(latest, self.stay.codes[: self.first], np.arange(self.first))
        return latest[self.stay.codes[self.first :]]


class WindowPass:
    """One window on one network. Tensors cover the window's steps, [1, step], unless they say otherwise."""

    @torch.no_grad()
    def __init__(self, network: ObservationRNN, window: Window) -> None:
        self.network, stay, first = network, window.stay, window.first
        gaps, codes, raw = torch.from_numpy(np.stack([stay.gaps, stay.codes, stay.values])[:, None]).to(
            network.output.weight
        )
        codes = codes.long()
        values = network.normaliser(codes, raw)
        self._gaps, self._codes, self.values = gaps[:, first:], codes[:, first:], values[:, first:]
        self.earlier_values = functional.pad(values, (0, 1))[:, window.previous]  # of the same code, or 0
        self._before, self._state = values.new_zeros(1, 0, network.config.width), None
        if first:
            self._before, self._state = network.recur(
                network.features(gaps[:, :first], codes[:, :first], values[:, :first])
            )
        both = torch.cat([self.values, self.earlier_values])
        logits = network.logits(self._whole_stay(both) if len(window) else self._before.expand(2, -1, -1))
        self.known_logits = logits[:, first:]  # [2, step]: with the real values, and with the earlier ones
        # After every step of the whole stay: as it was, and had every value in the window stayed at its earlier one.
        self.risks, self.unchanged_risks = logits.double().sigmoid().cpu().numpy()

    def logits(self, values: Tensor, probe: Edit | None = None) -> Tensor:
        """[batch, step] values -> the logit after each step, or with attention only the last: [batch, 1]."""
        if not self.network.config.attention:
            return self.network.logits(self._within(values))
        outputs = self._whole_stay(values)
        return self.network.attend(outputs, self._codes.new_full((len(values), 1), outputs.shape[1] - 1), probe)

    def _within(self, values: Tensor) -> Tensor:
        return self.network.recur(self.network.features(self._gaps, self._codes, values), self._state)[0]

    def _whole_stay(self, values: Tensor) -> Tensor:
        return torch.cat([self._before.expand(len(values), -1, -1), self._within(values)], dim=1)
