"""What patching and the lens need of one input on one network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from heedmap.attribution.probe import HEAD_OUTPUT, MLP, RESIDUAL, Probe, Site

TASK = "inside"  # of these results, whose units are parts of the network and not of its input
OVER = {"heads": HEAD_OUTPUT, "mlps": MLP, "residual": RESIDUAL}


@dataclass(frozen=True, eq=False)
class Choices:
    """What an output chooses among, at each place where it can be read."""

    probabilities: Tensor  # [place, option]
    name: Callable[[int], str]  # of an option
    explained: Sequence[int]  # at each place, the option that the target is about
    place: int = 0  # the target's own
    places: Sequence[str] = ()  # their names, unless they are the top stack's positions


class Inside(Protocol):
    @property
    def positions(self) -> Mapping[str, Sequence[str]]:
        """By stack, the token at each position."""

    @property
    def lens_from(self) -> int:
        """The first layer of the top stack whose states are of the kind that the model's head reads."""

    def keeping(self, keep: Tensor) -> "Inside":
        """The same with units of the input removed. `keep` is [1, unit]."""

    def run(self, rows: int, probe: Probe) -> Tensor:
        """The network's output for the input, so many times over."""

    def score(self, output: Tensor) -> Tensor:
        """[row, target]"""

    def choices(self, target: int, probe: Probe) -> Choices | None:
        """None where the output is no choice, as in regression."""

    def layer_name(self, site: Site) -> str: ...

    def map_number(self, site: Site) -> int:
        """Which of its stack's attention maps is that layer's, as `Head.layer` counts them."""


@torch.no_grad()
def recorded(inside: Inside, kind: str) -> tuple[Probe, Tensor]:
    """One pass: the probe with its activations of this kind, and the output."""
    probe = Probe(kind=kind)
    return probe, inside.run(1, probe)


@torch.no_grad()
def on_offer(inside: Inside) -> list[str]:
    """Those of `OVER` that the network has sites for, and "lens" if it has one."""
    found = [over for over, kind in OVER.items() if recorded(inside, kind)[0].values]
    return [*found, "lens"] if "residual" in found and inside.choices(0, Probe({}, RESIDUAL)) else found
