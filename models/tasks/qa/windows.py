"""A question with one stretch of its passage, as a model reads it."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.tasks.qa.spans import whole_words
from heedmap.models.text.encoded import Encoder
from heedmap.models.text.spans import Span, trimmed
from heedmap.models.text.tokens import Tokenised

OVERLAP = 96  # tokens; over twice the longest answer, so that each answer is whole in the window that owns its start

_MARKS = regex.compile(r"\p{M}*")


@dataclass(frozen=True, eq=False)
class Window:
    text: Tokenised  # its `texts` hold all of the passage
    allowed: Tensor  # [position, 2]: where an answer may start, and where it may end
    null: int | None = None  # the position that means "no answer"

    @property
    def passage(self) -> str:
        return self.text.texts["passage"]

    def characters(self, first: int, last: int) -> Span:
        """The slice of the passage from one position to another, with any accents that the tokenizer dropped."""
        opening, closing = self.text.tokens[first], self.text.tokens[last]
        if opening is None or closing is None:
            return 0, 0
        marks = _MARKS.match(self.passage, closing.end)
        return trimmed(self.passage, (opening.start, marks.end() if marks else closing.end))

    def positions(self, start: int, end: int, kind: str = "passage") -> list[int]:
        """Those whose tokens touch a slice of the passage, or of the question."""
        return [
            position
            for position, token in enumerate(self.text.tokens)
            if token and token.kind == kind and token.start < end and start < token.end
        ]

    def extent(self) -> Span:
        positions = self.positions(0, len(self.passage))
        return self.characters(positions[0], positions[-1])


def windows_of(backbone: Encoder, question: str, passage: str) -> list[Window]:
    """Cut here and not by the tokenizer, which panics when a question leaves less room than the overlap."""
    text = backbone.tokenise({"question": question, "passage": passage}, literal=True)
    kinds = [token and token.kind for token in text.tokens]
    if unread := [kind for kind in text.texts if kind not in kinds]:
        raise InputError(f"The {unread[0]} has no characters that this model can read. Type or upload some words.")
    first, count, asked = kinds.index("passage"), kinds.count("passage"), kinds.count("question")
    room, longest = backbone.room_beside(len(text) - count)
    if asked > longest:
        raise InputError(f"The question has {asked} tokens, and this model reads up to {longest}. Shorten it.")
    allowed = whole_words(torch.tensor([bool(token and token.continues) for token in text.tokens]))
    allowed &= torch.tensor(
        [bool(token and token.kind == "passage" and passage[token.start : token.end].strip()) for token in text.tokens]
    )[:, None]
    windows = []
    for part, owned in stretches(count, room):
        kept = [*range(first), *range(first + part.start, first + part.stop), *range(first + count, len(text))]
        read, within = text.taking(kept), allowed[kept]
        within[first : first + len(owned), 0] &= owned
        nulls = (at for at, token in enumerate(read.ids) if token == backbone.null_token and not read.tokens[at])
        windows.append(Window(read, within, next(nulls, None)))
    return windows


def stretches(count: int, room: int) -> Iterator[tuple[slice, Tensor]]:
    """Equal, overlapping slices of `count` tokens, and for each [token] booleans that say which tokens it owns.

    Each token is owned by one slice, the one that sees most around it, so no answer is counted twice.
    """
    overlap = min(OVERLAP, room // 2)
    windows = max(1, -(-(count - overlap) // (room - overlap)))
    starts = [at * (count - overlap) // windows for at in range(windows + 1)]
    borders = [0, *(start + overlap // 2 for start in starts[1:-1]), count]
    for at in range(windows):
        part = slice(starts[at], starts[at + 1] + overlap)
        position = torch.arange(part.start, part.stop)
        yield part, (position >= borders[at]) & (position < borders[at + 1])
