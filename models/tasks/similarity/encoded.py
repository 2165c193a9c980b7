"""Two texts that one encoder reads apart, as the similarity of their vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from heedmap.attribution.maps import AttentionRecord
from heedmap.attribution.probe import Probe, Site
from heedmap.attribution.problem import Outcome, PathPlan
from heedmap.models.encoded import Encoded, Maps, Wiring
from heedmap.models.networks.layers.attention import SELF
from heedmap.models.readouts import Regression, ValueReadout, keeps_most
from heedmap.models.tasks.similarity.pooling import Pooling
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.units import text_units

STACKS = ("first text", "second text")  # each text has its own maps and heads, as it has its own pass


SCORE, BOTH_CHANGED, EACH_CHANGED = 0, 1, slice(2, 4)  # the output's columns


class EncodedPair(Encoded):
    """Each text is compared with the other as it was written, and the score adds up the two changes in similarity.

    The similarity of two changed texts would mislead: with every word masked they are the same text, so each word
    would seem to make them less alike. Wherever at most one text is changed, the score is the model's own.
    """

    def __init__(self, sides: Sequence[EncodedText], poolings: Sequence[Pooling]) -> None:
        self.sides, self.poolings = sides, poolings
        first, second = sides
        self.network, self.refusals, self.baseline_name = first.network, first.refusals, first.baseline_name
        self.inputs, self.baselines = first.inputs + second.inputs, first.baselines + second.baselines
        self.chunk = first.backbone.chunk(len(first.text) + len(second.text))
        self.texts = {**first.text.texts, **second.text.texts}
        self.layout = text_units(self.texts, [*first.text.tokens, *second.text.tokens], first.level)
        owners = self.layout.owners.split([len(side.text) for side in sides])
        wirings = [side.backbone.wiring(side.text, units.tolist()) for side, units in zip(sides, owners, strict=True)]
        if wirings[0] and wirings[1]:
            pooled = [pooling.places(len(side.text)) for side, pooling in zip(sides, poolings, strict=True)]
            self.wiring = _PairWiring((wirings[0], wirings[1]), pooled)
        with torch.no_grad():
            self._written = self._vectors(self.inputs, None)
        self.similarity = poolings[0].compare(*self._written)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        """[batch, 4]: the score, the similarity of the two as given, and that of each with the other as written."""
        first, second = self._vectors(inputs, probe)
        compare, written = self.poolings[0].compare, self._written
        each = [compare(first, written[1]), compare(written[0], second)]
        return torch.stack([each[0] + each[1] - self.similarity, compare(first, second), *each], dim=1)

    def on(self, network: nn.Module) -> Self:
        return type(self)([side.on(network) for side in self.sides], self.poolings)

    def path(self, maps: Maps) -> PathPlan:
        return self.sides[0].path(maps)

    def _vectors(self, inputs: Sequence[Tensor], probe: Probe | None) -> list[Tensor]:
        return [
            pooling(side.run([vectors], _Renamed(probe, stack) if probe else None))
            for side, pooling, vectors, stack in zip(self.sides, self.poolings, inputs, STACKS, strict=True)
        ]


class SimilarityReadout(ValueReadout):
    def __init__(self, pair: EncodedPair) -> None:
        name, value = pair.poolings[0].similarity, pair.similarity.item()
        self.predicted = Regression(value, SCORE, {name: value})
        super().__init__(name, self.predicted)

    def outcomes(self, encoded: Encoded, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        """The likeness stands while each text keeps most of its likeness to the other as written."""
        starts = encoded.run_keeping(torch.zeros_like(keep[:1]))[0, EACH_CHANGED].tolist()
        stands = partial(keeps_most, real=self.predicted.value)
        return [
            Outcome(f"{row[BOTH_CHANGED]:.3f}", all(map(stands, row[EACH_CHANGED], starts)))
            for row in encoded.run_keeping(keep, probe).tolist()
        ]


class _Renamed(Probe):
    """A probe as one text's pass calls it."""

    def __init__(self, probe: Probe, stack: str) -> None:
        vars(self).update(vars(probe))
        self._probe, self._stack = probe, stack

    def __call__(self, site: Site, value: Tensor) -> Tensor:
        return self._probe(site._replace(stack=self._stack), value)

    def layer(self, site: Site, run: Callable[[], Any], rows: int) -> Any:
        return self._probe.layer(site._replace(stack=self._stack), run, rows)


@dataclass(frozen=True)
class _PairWiring:
    """Half of the attention starts in each text, at the places that are pooled."""

    wirings: Sequence[Wiring]
    pooled: Sequence[Sequence[int]]

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        return torch.cat([self.wirings[side].direct(_of(maps, side), self.pooled[side]) for side in (0, 1)]) / 2

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        return torch.cat([self.wirings[side].rollout(_of(maps, side), self.pooled[side]) for side in (0, 1)]) / 2

    def records(self, maps: Maps) -> Sequence[AttentionRecord]:
        return [
            replace(record, name=STACKS[side])
            for side in (0, 1)
            for record in self.wirings[side].records(_of(maps, side))
        ]


def _of(maps: Maps, side: int) -> Maps:
    return {site._replace(stack=SELF): weights for site, weights in maps.items() if site.stack == STACKS[side]}
