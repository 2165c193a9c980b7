"""A network with its weights scrambled, for the randomisation check."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)

MOST_NOISE = 2**20  # numbers drawn afresh; past these, matrices are scrambled in the memory that they already have


def scrambled_copy(network: Network, seed: int) -> Network:
    """A twin in which each parameter keeps its mean and spread, and loses what it had learned.

    The smallest parameters become noise. The large matrices are read in another order from the network's own memory,
    so the twin of any network costs a few megabytes, and must not be written to.
    """
    generator = torch.Generator().manual_seed(seed)
    replacements: dict[int, Any] = {id(buffer): buffer for buffer in network.buffers()}
    drawn = 0
    for parameter in sorted(network.parameters(), key=Tensor.numel):
        weights = parameter.detach()
        drawn += weights.numel()
        if drawn > MOST_NOISE and weights.squeeze().dim() > 1:
            weights = _reordered(weights)
        elif weights.numel() > 1:
            weights = torch.randn(weights.shape, generator=generator).to(weights) * weights.std() + weights.mean()
        replacements[id(parameter)] = nn.Parameter(weights, parameter.requires_grad)
    return copy.deepcopy(network, replacements)


def _reordered(weights: Tensor) -> Tensor:
    """A view of the same shape, filled column by column with the numbers that were stored row by row."""
    return weights.reshape(weights.shape[::-1]).permute(*reversed(range(weights.dim())))
