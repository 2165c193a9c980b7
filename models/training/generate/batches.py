"""Pairs as padded tensors that stay on the training device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from heedmap.models.data.pairs import Pair
from heedmap.models.networks.transformer.trained import SymbolModel, numbered, padded

BATCHES_SORTED_TOGETHER = 16


class PairBatch(NamedTuple):
    source: Tensor  # [batch, source]
    source_keep: Tensor
    output: Tensor  # [batch, step + 1], from the start symbol to the end symbol
    output_keep: Tensor


class PairTensors:
    def __init__(self, pairs: Sequence[Pair], model: SymbolModel, device: torch.device) -> None:
        sources = [numbered(model.source, pair.source) for pair in pairs]
        outputs = [[model.output.start, *numbered(model.output, pair.output), model.output.end] for pair in pairs]
        self.device = device
        self.whole = PairBatch(
            *padded(sources, model.source.padding, device), *padded(outputs, model.output.padding, device)
        )
        # Lengths stay on the host, so that trimming a batch never waits for the GPU.
        self.lengths = torch.tensor([list(map(len, sources)), list(map(len, outputs))]).T

    def shuffled(self, size: int, seed: int) -> list[Tensor]:
        """The rows of each batch. Several batches at a time are sorted by length, which saves most of the padding."""
        generator = torch.Generator().manual_seed(seed)
        pools = torch.randperm(len(self.lengths), generator=generator).split(size * BATCHES_SORTED_TOGETHER)
        batches = torch.cat([pool[self.lengths[pool].sum(dim=1).argsort()] for pool in pools]).split(size)
        return [batches[index] for index in torch.randperm(len(batches), generator=generator).tolist()]

    def __getitem__(self, rows: Tensor) -> PairBatch:
        source, output = self.lengths[rows].amax(dim=0).tolist()
        rows, widths = rows.to(self.device, non_blocking=True), (source, source, output, output)
        return PairBatch(*(part[rows, :width] for part, width in zip(self.whole, widths, strict=True)))
