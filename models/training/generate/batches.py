"""Pairs as padded tensors that stay on the training device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from heedmap.models.data.pairs import Pair
from heedmap.models.networks.transformer.trained import SymbolModel, numbered, padded

BATCHES_SORTED_TOGETHER = 16


class Batch(NamedTuple):
    source: Tensor  # [batch, source]
    source_keep: Tensor
    output: Tensor  # [batch, step + 1], from the start symbol to the end symbol
    output_keep: Tensor


class Batches:
    def __init__(self, pairs: Sequence[Pair], model: SymbolModel, size: int, device: torch.device) -> None:
        sources = [numbered(model.source, pair.source) for pair in pairs]
        outputs = [[model.output.start, *numbered(model.output, pair.output), model.output.end] for pair in pairs]
        self.size = size
        self.device = device
        self.whole = Batch(
            *padded(sources, model.source.padding, device), *padded(outputs, model.output.padding, device)
        )
        # Lengths stay on the host, so that trimming a batch never waits for the GPU.
        self.lengths = torch.tensor([list(map(len, sources)), list(map(len, outputs))]).T

    def __len__(self) -> int:
        return -(-len(self.lengths) // self.size)

    def shuffled(self, seed: int) -> Iterator[Batch]:
        """One epoch. Several batches at a time are sorted by length, which saves most of the padding."""
        generator = torch.Generator().manual_seed(seed)
        pools = torch.randperm(len(self.lengths), generator=generator).split(self.size * BATCHES_SORTED_TOGETHER)
        order = torch.cat([pool[self.lengths[pool].sum(dim=1).argsort()] for pool in pools])
        on_host, on_device = order.split(self.size), order.to(self.device).split(self.size)
        for at in torch.randperm(len(on_host), generator=generator).tolist():
            source, output = self.lengths[on_host[at]].amax(dim=0).tolist()
            widths = (source, source, output, output)
            yield Batch(*(part[on_device[at], :width] for part, width in zip(self.whole, widths, strict=True)))
