"""Running the network on the window alone, from the state that the earlier observations left."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from heedmap.models.data.patients.record import HOUR, Floats, Indices
from heedmap.models.data.patients.stay import Stay
from heedmap.models.networks.observation_rnn import ObservationRNN, State

SCORES = {
    "last": "logit",
    "window_sum": "window_logit_sum",
    "window_mean": "window_logit_mean",
}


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


@dataclass(frozen=True, eq=False)
class Pass:
    """One window on one network. Tensors cover the window's steps, [1, step], unless they say otherwise."""

    network: ObservationRNN
    state: State  # at the window's start
    earlier_outputs: Tensor  # [1, step before the window, width]
    risks: Floats  # after every step of the whole stay
    unchanged_risks: Floats  # the same, had every value in the window stayed at its earlier one
    known_logits: Tensor  # [2, step]: with the real values, and with the earlier ones
    gaps: Tensor
    codes: Tensor
    values: Tensor  # normalised
    earlier_values: Tensor  # the latest of the same code before the window, or 0

    def logits(self, values: Tensor) -> Tensor:
        """[batch, step] values -> the logit after each step, or with attention only the last: [batch, 1]."""
        if self.network.config.attention:
            return self.attend(values)[0]
        return self.network.logits(self._outputs(values))

    def attend(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The logit, and weights [batch, 1, 1, step of the whole stay]."""
        outputs = torch.cat([self.earlier_outputs.expand(len(values), -1, -1), self._outputs(values)], dim=1)
        return self.network.attend(outputs, self.codes.new_full((len(values), 1), outputs.shape[1] - 1))

    def score(self, values: Tensor, kind: str) -> Tensor:
        return score_of(self.logits(values), kind)

    def _outputs(self, values: Tensor) -> Tensor:
        return self.network.recur(self.network.features(self.gaps, self.codes, values), self.state)[0]


def score_of(logits: Tensor, kind: str) -> Tensor:
    """[batch, step] -> [batch, 1]"""
    if kind == "last":
        return logits[:, -1:]
    return logits.sum(dim=1, keepdim=True) / (logits.shape[1] if kind == "window_mean" else 1)


@torch.no_grad()
def run_windows(network: ObservationRNN, windows: Sequence[Window]) -> list[Pass]:
    """All the windows share their passes: one over what came before, and one over the real and the earlier values."""
    split, longest = max(one.first for one in windows), max(map(len, windows))
    # Earlier steps start at column 0 and every window at column `split`. The last column stands for "no value".
    grid = np.zeros((4, len(windows), split + longest + 1))
    grid[3] = split + longest
    for row, window in enumerate(windows):
        observed = np.stack([window.stay.gaps, window.stay.codes, window.stay.values])
        grid[:3, row, : window.first] = observed[:, : window.first]
        grid[:3, row, split : split + len(window)] = observed[:, window.first :]
        grid[3, row, : len(window)] = np.where(window.previous < 0, split + longest, window.previous)
    gaps, codes, raw, previous = torch.from_numpy(grid).to(network.output.weight)
    codes = codes.long()
    values = network.normaliser(codes, raw)
    values[:, -1] = 0
    earlier_values = values.gather(1, previous[:, :longest].long())
    before, state = _run_until(network, gaps, codes, values, [one.first for one in windows])
    gaps, codes, values = (grid[:, split:-1] for grid in (gaps, codes, values))
    both = before.new_zeros(2 * len(windows), 0, before.shape[-1])
    if longest:
        features = network.features(*map(torch.cat, ([gaps, gaps], [codes, codes], [values, earlier_values])))
        both, _ = network.recur(features, (torch.cat([state[0]] * 2, dim=1), torch.cat([state[1]] * 2, dim=1)))
    if not network.config.attention:
        logits_within = network.logits(both)
        risks_before, risks_within = _risks(network.logits(before)), _risks(logits_within)

    passes = []
    within = {"gaps": gaps, "codes": codes, "values": values, "earlier_values": earlier_values}
    for row, window in enumerate(windows):
        mine, first, count = slice(row, row + 1), window.first, len(window)
        earlier, pair = before[mine, :first], slice(row, None, len(windows))
        if network.config.attention:
            logits = network.logits(torch.cat([earlier.expand(2, -1, -1), both[pair, :count]], dim=1))
            risks, logits = _risks(logits), logits[:, first:]
        else:
            logits = logits_within[pair, :count]
            risks = np.hstack([risks_before[[row, row], :first], risks_within[pair, :count]])
        steps = {name: grid[mine, :count] for name, grid in within.items()}
        start = (state[0][:, mine], state[1][:, mine])
        passes.append(Pass(network, start, earlier, risks[0], risks[1], logits, **steps))
    return passes


def _run_until(
    network: ObservationRNN, gaps: Tensor, codes: Tensor, values: Tensor, ends: list[int]
) -> tuple[Tensor, State]:
    """Outputs, and each row's state at its own end. Rows drop out as they end: packed sequences are not fused."""
    if min(ends) == max(ends) > 0:
        return network.recur(network.features(*(grid[:, : ends[0]] for grid in (gaps, codes, values))))
    outputs = values.new_zeros(len(ends), max(ends), network.config.width)
    hidden, cell = values.new_zeros(2, 1, len(ends), network.config.width)
    for start, stop in pairwise(sorted({0, *ends})):
        rows = codes.new_tensor([row for row, end in enumerate(ends) if end >= stop])
        features = network.features(*(grid[rows, start:stop] for grid in (gaps, codes, values)))
        outputs[rows, start:stop], last = network.recur(features, (hidden[:, rows], cell[:, rows]))
        hidden[:, rows], cell[:, rows] = last
    return outputs, (hidden, cell)


def _risks(logits: Tensor) -> Floats:
    return logits.double().sigmoid().cpu().numpy()
