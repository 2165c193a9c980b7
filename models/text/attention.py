"""How a transformer's attention maps chain: an encoder's, a decoder's, or both with the cross-attention between.

The chaining is attention rollout, from "Quantifying Attention Flow in Transformers" (Abnar and Zuidema, 2020).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.probe import Maps
from heedmap.models.networks.layers import CROSS, DECODER, ENCODER, SELF


@dataclass(frozen=True)
class TransformerAttention:
    """The output is read from the top stack, which is the decoder where there is one."""

    axes: Mapping[str, tuple[Axis, Axis]]  # each stack's queries and keys, in the order in which a result lists them
    positions: int  # in the problem's inputs
    decoder_from: int = 0  # beside an encoder, the first of those that the decoder reads, after its start token
    places: Sequence[int] = (0,)  # where the output is read, if the readout does not say
    all_layers: bool = False  # raw attention is the mean of the layers, and not the last one's

    @property
    def key_units(self) -> dict[str, Sequence[int]]:
        return {stack: keys.units for stack, (_, keys) in self.axes.items()}

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        def raw(stack: list[Tensor]) -> Tensor:
            layers = stack if self.all_layers else stack[-1:]
            return torch.stack([weights[list(places or self.places)] for weights in layers]).mean(dim=(0, 1))

        top, cross = stack_of(maps, SELF) or stack_of(maps, DECODER), stack_of(maps, CROSS)
        return self._by_position(raw(top), raw(cross) if cross else None)

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        top, cross = stack_of(maps, SELF) or stack_of(maps, DECODER), stack_of(maps, CROSS)
        flow = flow_from(places or self.places, top[0])
        if not cross:
            return self._by_position(rolled_back(flow, top), None)
        # Rows of gradient-weighted maps sum to far less than 1, so each layer halves the total. The source joins at
        # the decoder's total so far, or it would count for more the later it joined. With raw maps all totals are 1.
        encoder = stack_of(maps, ENCODER)
        source_total = rolled_back(torch.ones_like(encoder[0][0]), [weights.T for weights in reversed(encoder)])
        total, totals = torch.ones_like(flow), []
        for weights, across in zip(top, cross, strict=True):
            totals.append(rolled_back(total, [weights.T]))
            total = totals[-1] * (1 + across.sum(dim=1)) / 2
        source_flow = torch.zeros_like(source_total)
        for weights, across, total in zip(top[::-1], cross[::-1], totals[::-1], strict=True):
            source_flow = source_flow + (flow * total) @ across / (2 * source_total)
            flow = rolled_back(flow / 2, [weights])
        return self._by_position(flow, rolled_back(source_flow, encoder))

    def records(self, maps: Maps) -> list[AttentionMaps]:
        records = []
        for stack, (query, key) in self.axes.items():
            if layers := [f"Layer {site.layer + 1}" for site in maps if site.stack == stack]:
                records.append(AttentionMaps.of(stack, layers, query, key, [x.numpy() for x in stack_of(maps, stack)]))
        return records

    def _by_position(self, top: Tensor, source: Tensor | None) -> Tensor:
        """Whatever the top stack reads past the inputs' end, such as an output that is held fixed, is left out."""
        if source is None:
            return top[: self.positions]
        from_decoder = functional.pad(top[1:], (self.decoder_from, self.positions))[: self.positions]
        return from_decoder + functional.pad(source, (0, self.positions - len(source)))


def stack_of(maps: Maps, stack: str) -> list[Tensor]:
    """One stack's maps, from the first layer up."""
    return [weights for site, weights in maps.items() if site.stack == stack]


def flow_from(places: Sequence[int], weights: Tensor) -> Tensor:
    """[query]: a flow of 1 that starts evenly at these queries of a map."""
    flow = weights.new_zeros(len(weights))
    for place in places:
        flow[place] += 1 / len(places)
    return flow


def rolled_back(flow: Tensor, stack: Sequence[Tensor]) -> Tensor:
    """Attention rollout: `flow` [query] down through self-attention layers, each with its residual path."""
    for weights in reversed(stack):
        flow = (flow + flow @ weights) / 2
    return flow
