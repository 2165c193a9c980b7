"""How an encoder's tokens become one vector, and how two vectors are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.models.tasks.similarity.schema import COSINE

# [batch, position, width] -> [batch, width], under sentence-transformers' names.
MODES: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(dim=1),
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.amax(dim=1),
    "lasttoken": lambda states: states[:, -1],
}


@dataclass(frozen=True, eq=False)
class Pooling:
    """For an encoder that has no sentence-transformers files."""

    modes: Sequence[str] = ("mean",)
    prompt: str = ""  # which goes before the text
    first_pooled: int = 0  # a prompt may be left out of the pooling
    similarity: str = COSINE

    def __call__(self, states: Tensor) -> Tensor:
        """[batch, position, width] -> [batch, width]"""
        return torch.cat([MODES[mode](states) for mode in self.modes], dim=1)

    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        """[batch]: the similarity of each row's two vectors."""
        return functional.cosine_similarity(first, second)

    def by(self, mode: str) -> Self:
        """With this mode in place of each of its own, so that the vector stays as wide."""
        return replace(self, modes=[mode] * len(self.modes))

    def unscaled(self) -> Self:
        """Without a last step that gives every vector the length 1."""
        return self

    def places(self, length: int) -> Sequence[int]:
        """The positions that are read."""
        single = {"cls": self.first_pooled, "lasttoken": length - 1}
        if set(self.modes) <= set(single):
            return sorted({single[mode] for mode in self.modes})
        return range(self.first_pooled, length)
