"""A question with one stretch of its passage, as a model reads it."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.text.units import Span, Token, trimmed

OVERLAP = 96  # tokens; over twice the longest answer, so that each answer is whole in the window that owns its start

_MARKS = regex.compile(r"\p{M}*")


@dataclass(frozen=True, eq=False)
class Window:
    """A model has one or more inputs. Its logits are on the last, and a *place* is a position within that one."""

    question: str
    passage: str  # all of it
    codes: tuple[Tensor, ...]  # for each input, [position, ...] whole numbers
    tokens: list[Token | None]  # through all inputs in order; None for a special token
    allowed: Tensor  # [place, 2]: where an answer may start, and where it may end
    null: int | None = None  # the place that means "no answer"

    @property
    def lead(self) -> int:
        """How many positions come before the last input."""
        return len(self.tokens) - len(self.allowed)

    def characters(self, first: int, last: int) -> Span:
        """The slice of the passage from one place to another, with any accents that the tokenizer dropped."""
        opening, closing = self.tokens[self.lead + first], self.tokens[self.lead + last]
        if opening is None or closing is None:
            return 0, 0
        marks = _MARKS.match(self.passage, closing.end)
        return trimmed(self.passage, (opening.start, marks.end() if marks else closing.end))

    def places(self, start: int, end: int) -> list[int]:
        """The places whose tokens touch a slice of the passage."""
        return [
            place
            for place, token in enumerate(self.tokens[self.lead :])
            if token and token.kind == "passage" and token.start < end and start < token.end
        ]

    def extent(self) -> Span:
        places = self.places(0, len(self.passage))
        return self.characters(places[0], places[-1])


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


def require_readable(question_tokens: int, passage_tokens: int, longest_question: int) -> None:
    for name, count in (("question", question_tokens), ("passage", passage_tokens)):
        if not count:
            raise InputError(f"The {name} has no characters that this model can read. Type or upload some words.")
    if question_tokens > longest_question:
        raise InputError(
            f"The question has {question_tokens} tokens, and this model reads up to {longest_question}. Shorten it."
        )
