"""Why this whole output, and not that one: the log-probability of one, less that of the other.

It is the contrastive explanation of Yin and Neubig 2022, "Interpreting Language Models with Contrastive Explanations",
summed over the tokens of two outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from heedmap.attribution.catalogue import METHODS
from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import PathPlan
from heedmap.attribution.units import Outcome, Target
from heedmap.models.core.encoded import Encoded, Readout
from heedmap.models.tasks.generate.encoded import EncodedGeneration
from heedmap.models.text.tokens import Tokenised

_LONGEST_NAME = 80  # characters of an output, in a sentence


class EncodedOutputs(Encoded):
    """One source with two outputs, which are held fixed. A pass gives their log-probabilities, [batch, 2].

    Each output has a pass of its own, so no one set of maps or heads accounts for the score, and none is offered.
    """

    reads_tokens = True

    def __init__(self, sides: Sequence[EncodedGeneration]) -> None:
        first, second = self.sides = sides
        self.network, self.deletes, self.chunk = (
            first.network,
            first.deletes,
            max(min(first.chunk, second.chunk) // 2, 1),
        )
        self.inputs, self.baselines, self.baseline_name = first.inputs, first.baselines, first.baseline_name
        self.layout = replace(
            first.layout, reaches=None, parts=first.layout.parts and replace(first.layout.parts, reaches=None)
        )
        on_maps = (name for name, method in METHODS.items() if method.needs == "attention")
        self.refusals = {**first.refusals, **dict.fromkeys(on_maps, "each of the two outputs has its own attention")}

    @classmethod
    def of(cls, encoded: EncodedGeneration, other: Tokenised) -> Self:
        generator, output = encoded.generator, encoded.output
        # What a language model is given to continue with has no end token, so its own output is scored without one too.
        is_ended = len(output) > 1 and generator.is_end(output.ids[-1])
        if is_ended and encoded.asked.output is None and not generator.is_end(other.ids[-1]):
            output = output.taking(range(len(output) - 1))
        if output.ids == other.ids or output.text == other.text:
            raise InputError(f"against is the very output that is explained, {_name(output)}. Give another.")
        limit = max(encoded.limit, len(output), len(other))  # so that a retyped source has the same room before both
        return cls([replace(encoded, output=one, limit=limit) for one in (output, other)])

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self._log_probabilities(lambda side: side.run(inputs, probe))

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        return self._log_probabilities(lambda side: side.run_keeping(keep, probe))

    def on(self, network: nn.Module) -> Self:
        return type(self)([side.on(network) for side in self.sides])

    def path(self, maps: Maps) -> PathPlan:
        return self.sides[0].path(maps)

    def _log_probabilities(self, logits_of: Callable[[EncodedGeneration], Tensor]) -> Tensor:
        columns = [logits_of(side).log_softmax(dim=-1)[:, side.steps, side.output.ids] for side in self.sides]
        return torch.stack([steps.sum(dim=1) for steps in columns], dim=1)


class PreferenceReadout(Readout):
    """One target. The prediction is which of the two outputs the model finds likelier, whatever it would write."""

    def __init__(self, encoded: EncodedOutputs, output: Tensor) -> None:
        self._names = first, second = [_name(side.output) for side in encoded.sides]
        self._prefers_first = self.score(output).item() >= 0
        label = f"{first[1:-1]} against {second[1:-1]}"
        self.targets = [Target(label, "log_odds", f"{first} rather than {second}", self._prefers_first)]

    def score(self, output: Tensor) -> Tensor:
        return output[:, :1] - output[:, 1:]

    def margins(self, output: Tensor) -> Tensor:
        return self.score(output)

    def outcomes(self, encoded: EncodedOutputs, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        return [self._outcome(lead) for lead in self.score(encoded.run_keeping(keep, probe))[:, 0].tolist()]

    def _outcome(self, lead: float) -> Outcome:
        liked, other = self._names if lead >= 0 else reversed(self._names)
        holds = (lead >= 0) == self._prefers_first
        clause = f"the model {'still ' * holds}prefers {liked}, by {abs(lead):.3g} in log-probability"
        return Outcome(f"{liked} rather than {other}", holds, clause)


def _name(output: Tokenised) -> str:
    text = " ".join(output.text.split()) or "(empty)"
    return f"“{text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + '…'}”"
