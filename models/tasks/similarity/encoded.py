"""Two texts that one encoder reads apart, as the cosine of their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.maps import AttentionRecord
from heedmap.attribution.probe import Probe, Site
from heedmap.attribution.problem import PathPlan
from heedmap.models.encoded import Encoded, Maps, Wiring
from heedmap.models.networks.layers.attention import SELF
from heedmap.models.tasks.similarity.pooling import Pooling
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.units import text_units

STACKS = ("first text", "second text")  # each text has its own maps and heads, as it has its own pass


class EncodedPair(Encoded):
    def __init__(self, sides: Sequence[EncodedText], pooling: Pooling) -> None:
        self.sides, self.pooling = sides, pooling
        first, second = sides
        self.network, self.refusals, self.baseline_name = first.network, first.refusals, first.baseline_name
        self.inputs, self.baselines = first.inputs + second.inputs, first.baselines + second.baselines
        self.chunk = first.backbone.chunk(len(first.text) + len(second.text))
        self.texts = {**first.text.texts, **second.text.texts}
        self.layout = text_units(self.texts, [*first.text.tokens, *second.text.tokens], first.level)
        owners = self.layout.owners.split([len(side.text) for side in sides])
        wirings = [side.backbone.wiring(side.text, units.tolist()) for side, units in zip(sides, owners, strict=True)]
        if wirings[0] and wirings[1]:
            self.wiring = _PairWiring((wirings[0], wirings[1]), [pooling.places(len(side.text)) for side in sides])

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        """[batch, 1]"""
        first, second = (
            self.pooling(side.run([vectors], _Renamed(probe, stack) if probe else None))
            for side, vectors, stack in zip(self.sides, inputs, STACKS, strict=True)
        )
        return functional.cosine_similarity(first, second)[:, None]

    def on(self, network: nn.Module) -> Self:
        return type(self)([side.on(network) for side in self.sides], self.pooling)

    def path(self, maps: Maps) -> PathPlan:
        return self.sides[0].path(maps)


class _Renamed(Probe):
    """A probe as one text's pass calls it."""

    def __init__(self, probe: Probe, stack: str) -> None:
        vars(self).update(vars(probe))
        self._probe, self._stack = probe, stack

    def __call__(self, site: Site, value: Tensor) -> Tensor:
        return self._probe(site._replace(stack=self._stack), value)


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
