"""Encoder, decoder and cross attention on one source and output, and how they chain."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.problem import Head, Trace
from heedmap.models.networks.layers.attention import Tap, through_residual

ENCODER, DECODER, CROSS = "Encoder self-attention", "Decoder self-attention", "Cross-attention"


@dataclass(frozen=True)
class Axes:
    source: Axis
    read: Axis  # what the decoder reads: its start token or the source, then the prefix
    written: Axis  # what it writes at each of those places


class StepAttention:
    """Maps come in call order: the encoder's, then each decoder layer's own and, with an encoder, its cross map."""

    head_axis = 1

    def __init__(self, trace: Trace, encoder_layers: int, places: Sequence[int], axes: Axes) -> None:
        """`places` says where in the decoder each target is written."""
        self._trace = trace
        self.places = places
        self.axes = axes
        decoder_maps = len(trace.maps) - encoder_layers
        decoder = [DECODER, CROSS] * (decoder_maps // 2) if encoder_layers else [DECODER] * decoder_maps
        self.kinds = [ENCODER] * encoder_layers + decoder
        self.encoder_heads = sum(weights.shape[1] for weights in trace.maps[:encoder_layers])

    def trace(self) -> Trace:
        return self._trace

    def head_names(self) -> list[Head]:
        return [
            Head(kind, self.kinds[:at].count(kind), head)
            for at, kind in enumerate(self.kinds)
            for head in range(self._trace.maps[at].shape[1])
        ]

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        """The mean over the layers: of cross-attention for the source, and of the decoder's own for the prefix."""
        own, cross = (self._of(kind, mixed) for kind in (DECODER, CROSS))
        rows = [
            torch.stack([weights[self.places[target]] for weights in maps]).mean(0) for maps in (own, cross) if maps
        ]
        return self._by_position(*rows)

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        encoder, own, cross = (self._of(kind, mixed) for kind in (ENCODER, DECODER, CROSS))
        flow = torch.zeros_like(own[0][0])
        flow[self.places[target]] = 1
        if not encoder:
            for weights in reversed(own):
                flow = through_residual(flow, weights)
            return self._by_position(flow)
        # Rows of gradient-weighted maps sum to far less than 1, so each layer halves the total. The source joins at
        # the decoder's total so far, or it would count for more the later it joined. With raw maps all totals are 1.
        source_total, total, totals = torch.ones_like(encoder[0][0]), torch.ones_like(flow), []
        for weights in encoder:
            source_total = through_residual(source_total, weights.T)
        for weights, across in zip(own, cross, strict=True):
            totals.append(through_residual(total, weights.T))
            total = totals[-1] * (1 + across.sum(dim=1)) / 2
        source_flow = torch.zeros_like(source_total)
        for weights, across, total in zip(own[::-1], cross[::-1], totals[::-1], strict=True):
            source_flow = source_flow + (flow * total) @ across / (2 * source_total)
            flow = through_residual(flow / 2, weights)
        for weights in reversed(encoder):
            source_flow = through_residual(source_flow, weights)
        return self._by_position(flow, source_flow)

    def records(self) -> list[AttentionMaps]:
        axes = self.axes
        sides = {
            CROSS: (axes.written, axes.source),
            ENCODER: (axes.source, axes.source),
            DECODER: (axes.written, axes.read),
        }
        records = []
        for kind, (query, key) in sides.items():
            if maps := [weights.detach().float().cpu().numpy() for weights in self._of(kind, self._trace.maps)]:
                layers = [f"Layer {layer + 1}" for layer in range(len(maps))]
                records.append(AttentionMaps.of(kind, layers, query, key, maps))
        return records

    def _of(self, kind: str, maps: Sequence[Tensor]) -> list[Tensor]:
        return [weights[0] for weights, its_kind in zip(maps, self.kinds, strict=True) if its_kind == kind]

    def _by_position(self, decoder: Tensor, source: Tensor | None = None) -> Tensor:
        """The decoder's start token is no input, and nor is a prefix that is held fixed."""
        whole = decoder if source is None else torch.cat([source, decoder[1:]])
        return whole[: sum(x.shape[1] for x in self._trace.inputs)]


class RepeatingTap(Tap):
    """Switches heads off while an output is written, when the decoder's maps come round again at every step."""

    def __init__(self, keep: Tensor, encoder_heads: int) -> None:
        super().__init__(keep)
        self._first_in_decoder = encoder_heads

    def __call__(self, weights: Tensor) -> Tensor:
        assert self.keep is not None
        if self._heads_seen == self.keep.shape[1]:
            self._heads_seen = self._first_in_decoder
        return super().__call__(weights)
