"""What a text model shows of its embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The functions are called inside the task's `running()`, with no gradients."""

    tokens: Sequence[str]  # in index order
    vectors: Tensor  # [token, width]
    padding: int | None  # the index that fills out a short text
    encode: Callable[[str], Sequence[tuple[str, int]]]  # text -> each position's piece of the text, and its index
    # text -> layer's name -> [position, width], in order, at the positions of `encode`; widths may differ
    states: Callable[[str], Mapping[str, Tensor]] | None = None


@runtime_checkable
class HasLexicon(Protocol):
    """A task on a network of our own. Hugging Face models need only `network` and `tokenizer`."""

    def lexicon(self) -> Lexicon: ...
