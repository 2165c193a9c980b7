"""Reading and changing values inside a network, with no hook on it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

ATTENTION = "attention"  # a layer's weights, [batch, head, ...]
RESIDUAL = "residual"  # the states between layers, [batch, position, width]

Edit = Callable[[Tensor], Tensor]


class Site(NamedTuple):
    """A named value inside a network."""

    kind: str
    stack: str  # the group of layers, under the name that a result gives to its maps
    layer: int  # the network's own number from 0, and not the order of calls


class Probe:
    """Made for one run in one thread, and passed with the call. It applies `edits`, or with none it records.

    Recorded values stay on the path to the output, so that gradients reach them.
    """

    def __init__(self, edits: Mapping[Site, Edit] | None = None) -> None:
        self.edits = edits
        self.values: dict[Site, Tensor] = {}

    def __call__(self, site: Site, value: Tensor) -> Tensor:
        if self.edits is not None:
            return self.edits[site](value) if site in self.edits else value
        self.values[site] = value.requires_grad_() if torch.is_grad_enabled() else value
        return value


def attention_at(probe: Probe | None, stack: str, layer: int = 0) -> Edit | None:
    """The probe as one attention layer calls it."""
    return partial(probe, Site(ATTENTION, stack, layer)) if probe else None
