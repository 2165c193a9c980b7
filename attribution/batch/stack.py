"""Several problems that can share forward and backward passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from heedmap.attribution.problem import Problem


@dataclass(frozen=True, eq=False)
class Stack:
    """Problems with one target each, and one score for them all.

    `score(which, *inputs)` gives [row, 1]. Row r belongs to `problems[which[r]]`, and must get what that problem's own
    `score` gives it. `which` is [row], on the inputs' device. Each input is [row, position, ...], padded at the end
    with zeros to the longest among the problems in `which`.
    """

    problems: Sequence[Problem]
    score: Callable[..., Tensor]


@runtime_checkable
class Stacking(Protocol):
    def stack(self, many: Sequence[Mapping[str, Any]]) -> Stack | None:
        """The problem of each set of inputs, in order, with their predictions made in shared passes.

        Called inside `running()`. Gives None where these inputs cannot share, and raises if any of them is bad.
        """
