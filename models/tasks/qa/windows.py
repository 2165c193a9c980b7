"""Cutting a long passage into overlapping windows, each of which the network reads with the question."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import ceil

import regex
import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.base import Encoder
from heedmap.models.text.encoded import EncodedText, Retyped
from heedmap.models.text.spans import Span, outside, trimmed
from heedmap.models.text.tokens import Cuts, Level, Tokenised

OVERLAP = 96  # tokens; over twice the longest answer, so that each answer is whole in the window that owns its start
_SURROUNDINGS = 200  # characters; more than a tokenizer looks at to split a word

_MARKS = regex.compile(r"\p{M}*")


def windows_of(backbone: Encoder, text: Tokenised) -> list["Window"]:
    """Cut here and not by the tokenizer, which panics when a question leaves less room than the overlap."""
    first, count = text.kinds.index("passage"), text.kinds.count("passage")
    before, after = range(first), range(first + count, len(text))
    allowed, windows = answer_places(text), []
    for part, owned in stretches(count, backbone.room_beside(len(text) - count)):
        kept = [*before, *range(first + part.start, first + part.stop), *after]
        read, within = text.taking(kept), allowed[kept]
        within[first : first + len(owned), 0] &= owned
        nulls = (at for at, token in enumerate(read.ids) if token == backbone.null_token and not read.tokens[at])
        own = [token for token in compress(read.tokens[first:], owned.tolist()) if token]
        windows.append(Window(read, within, next(nulls, None), (own[0].start, own[-1].end)))
    return windows


@dataclass(frozen=True, eq=False)
class Window:
    """The question with as much of the passage as the network reads at once."""

    text: Tokenised  # its `texts` hold all of the passage
    allowed: Tensor  # [position, 2]: where an answer may start, and where it may end
    null: int | None  # the position that means "no answer"
    owned: Span  # the characters at which no other window's answer starts

    @property
    def passage(self) -> str:
        return self.text.texts["passage"]

    @cached_property
    def key(self) -> tuple[bytes, int]:
        """All that a network is given of it."""
        return self.text.codes.numpy().tobytes(), self.text.kinds.count("question")

    def characters(self, first: int, last: int) -> Span:
        """The slice of the passage from one position to another, with any accents that the tokenizer dropped."""
        opening, closing = self.text.tokens[first], self.text.tokens[last]
        if opening is None or closing is None:
            return 0, 0
        marks = _MARKS.match(self.passage, closing.end)
        return trimmed(self.passage, (opening.start, marks.end() if marks else closing.end))

    def text_of(self, first: int, last: int) -> str:
        return self.passage[slice(*self.characters(first, last))]

    def positions(self, start: int, end: int) -> list[int]:
        return self.text.positions("passage", start, end)

    def retyped(self, row: Retyped) -> "Window":
        """The same window after a deletion. An answer may start in the stretch where it could before."""
        if row.text is self.text:
            return self
        allowed = answer_places(row.text)
        allowed[row.covering({"passage": outside(self.passage, [self.owned])}), 0] = False
        return replace(self, text=row.text, allowed=allowed, null=None if self.null is None else row.place(self.null))

    def extent(self) -> Span:
        """The slice of the passage that it holds."""
        positions = self.positions(0, len(self.passage))
        return self.characters(positions[0], positions[-1])

    def within(self, level: Level) -> Level:
        """The user's own spans of the passage, cut to this window as a sentence is."""
        if isinstance(level, str):
            return level
        first, last = self.extent()
        cut = (trimmed(self.passage, (max(start, first), min(end, last))) for start, end in level.get("passage", ()))
        inside = {**level, "passage": [(start, end) for start, end in cut if start < end]}
        if not any(inside.values()):
            raise InputError(
                f"The passage is read in parts, and the answer is in characters {first:,} to {last:,}, where there is "
                "none of your spans. Give spans there, or a shorter passage."
            )
        return {kind: spans for kind, spans in inside.items() if spans}


class EncodedWindow(EncodedText):
    """One window of a passage. Deletion shortens it, and draws in nothing of the windows beside it."""

    def _retyped(self, cuts: Cuts) -> Retyped:
        """A window may open inside a word, so it is tokenised with some of what surrounds it, and then cut again."""
        passage, own = self.text.texts["passage"], cuts.get("passage", [])
        read = [token for token in self.text.tokens if token and token.kind == "passage"]
        opening, closing = read[0].start, read[-1].end
        start = min([opening, *(start for start, _ in own)]) - _SURROUNDINGS
        end = max([closing, *(end for _, end in own)]) + _SURROUNDINGS
        far_before = [(0, start)] if start > 0 else []
        far_after = [(end, len(passage))] if end < len(passage) else []
        row = super()._retyped({**cuts, "passage": [*far_before, *own, *far_after]})

        inside = row.positions("passage", opening, closing) or [len(row.text)]
        first = inside[0] if row.positions("passage", 0, opening) else 0
        last = inside[-1] if row.positions("passage", closing, len(passage)) else len(row.text)
        kept = [at for at, kind in enumerate(row.text.kinds) if kind != "passage" or first <= at <= last]
        return replace(row, text=row.text.taking(kept))


def stretches(count: int, room: int) -> Iterator[tuple[slice, Tensor]]:
    """Equal, overlapping slices of `count` tokens, and for each [token] booleans that say which tokens it owns.

    Each token is owned by one slice, the one that sees most around it, so no answer is counted twice.
    """
    overlap = min(OVERLAP, room // 2)
    windows = max(1, ceil((count - overlap) / (room - overlap)))
    starts = [at * (count - overlap) // windows for at in range(windows + 1)]
    borders = [0, *(start + overlap // 2 for start in starts[1:-1]), count]
    for at in range(windows):
        part = slice(starts[at], starts[at + 1] + overlap)
        position = torch.arange(part.start, part.stop)
        yield part, (position >= borders[at]) & (position < borders[at + 1])


def answer_places(text: Tokenised) -> Tensor:
    """[position, 2]: an answer starts and ends in the passage, and not on white space or inside a word."""
    visible = [kind == "passage" and text.is_visible(position) for position, kind in enumerate(text.kinds)]
    continues = [bool(token and token.continues) for token in text.tokens]
    return whole_words(torch.tensor(continues, dtype=torch.bool)) & torch.tensor(visible, dtype=torch.bool)[:, None]


def whole_words(continues: Tensor) -> Tensor:
    """[..., position, 2]: where a span may start and end without cutting a word."""
    return ~torch.stack([continues, functional.pad(continues[..., 1:], (0, 1))], dim=-1)
