"""Text as a network reads it, and the units that get values, from tokens to lines. All are slices of the user's string.

Words come from the text and not from the tokenizer, so WordPiece, byte BPE and SentencePiece all merge the same way.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Self

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, Question, require_choice
from heedmap.attribution.maps import Axis
from heedmap.attribution.problem import Layout
from heedmap.attribution.units import Unit
from heedmap.models.text.spans import (
    OWN,
    Span,
    Splitter,
    character_spans,
    line_spans,
    own_spans,
    quoted,
    retyped,
    sentence_spans,
    trimmed,
    word_spans,
)

_LONGEST_CHARACTER = 32  # code points, as in an emoji of a family

Cuts = Mapping[str, Sequence[Span]]  # for each kind of text, in order
Level = str | Cuts  # what a unit is: "words" and the like, or the user's own spans


@dataclass(frozen=True)
class Token:
    """Where a model's input position came from. Special tokens and padding have no `Token`."""

    kind: str  # which text it is in
    start: int
    end: int
    unknown: bool = False  # the model's vocabulary has no entry for it
    continues: bool = False  # it is inside a word, for a model whose answers are whole words

    def unit(self, text: str) -> Unit:
        place = {"start": self.start, "end": self.end}
        return Unit(self.kind, text[self.start : self.end], place | {"unknown": True} if self.unknown else place)


@dataclass(frozen=True, eq=False)
class Tokenised:
    """One text or a pair as a network reads it, with each token's place in its text."""

    texts: Mapping[str, str]  # each kind of token's string, in reading order
    tokens: Sequence[Token | None]  # None for a token that stands for no words, such as a separator
    codes: Tensor  # [position, code]: the token's id, then whatever else the network takes for it
    warnings: Sequence[str] = ()
    literal: bool = False  # the name of a special token was read as plain text

    @classmethod
    def of(
        cls, kind: str, text: str, ids: Sequence[int], spans: Sequence[Span | None], unknown: int | None = None
    ) -> Self:
        """One text whose only codes are its ids. `unknown` is the id that stands for what the vocabulary lacks."""
        tokens = [span and Token(kind, *span, token == unknown) for token, span in zip(ids, spans, strict=True)]
        return cls({kind: text}, tokens, torch.tensor(ids, dtype=torch.long)[:, None])

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def ids(self) -> list[int]:
        return self.codes[:, 0].tolist()

    @property
    def text(self) -> str:
        (text,) = self.texts.values()
        return text

    @property
    def kinds(self) -> list[str | None]:
        """The text that each position is in."""
        return [token.kind if token else None for token in self.tokens]

    @property
    def pieces(self) -> list[tuple[str, int]]:
        """Each token's spelling and id, less the special ones."""
        return [(self.spelling(token), code) for token, code in zip(self.tokens, self.ids, strict=True) if token]

    @property
    def is_word(self) -> Tensor:
        return torch.tensor([token is not None for token in self.tokens], dtype=torch.bool)

    @property
    def unknown(self) -> list[str]:
        """The pieces that the vocabulary has no entry for."""
        return [self.spelling(token) for token in self.tokens if token and token.unknown]

    def spelling(self, token: Token) -> str:
        return self.texts[token.kind][token.start : token.end].strip() or "␣"

    def is_visible(self, position: int) -> bool:
        """Whether it holds something of the text other than white space."""
        token = self.tokens[position]
        return token is not None and bool(self.texts[token.kind][token.start : token.end].strip())

    def positions(self, kind: str, start: int, end: int) -> list[int]:
        """Those whose tokens touch a slice of that text."""
        return [
            position
            for position, token in enumerate(self.tokens)
            if token and token.kind == kind and token.start < end and start < token.end
        ]

    def covering(self, slices: Cuts) -> list[int]:
        """The positions whose tokens touch any of these slices."""
        return [at for kind, spans in slices.items() for span in spans for at in self.positions(kind, *span)]

    def ended(self, end: int) -> Self:
        """With an end token after the text."""
        return replace(self, tokens=[*self.tokens, None], codes=torch.cat([self.codes[:, :1], torch.tensor([[end]])]))

    def taking(self, positions: Sequence[int]) -> Self:
        """Only these positions. The texts stay whole."""
        return replace(
            self, tokens=[self.tokens[position] for position in positions], codes=self.codes[list(positions)]
        )


def level_of(units: str | Sequence[Any], texts: Mapping[str, str], main: str | None = None) -> Level:
    """The user's `units`, with any spans of their own checked and sorted by text.

    Args:
        units: A level's name, or a list of `[start, end]` and `[text, start, end]`.
        texts: By the names of their arguments.
        main: The text that a span is of unless it names one. With none, there must be only one text.
    """
    if isinstance(units, str):
        return units

    def is_named(unit: Any) -> bool:
        return isinstance(unit, list) and len(unit) == 3 and isinstance(unit[0], str)

    def naming(kind: str) -> list[Any]:
        return [unit if is_named(unit) or not isinstance(unit, list) else [kind, *unit] for unit in units]

    if main is None and len(texts) > 1 and any(isinstance(unit, list) and len(unit) == 2 for unit in units):
        choices = {f"They are spans of {kind}": naming(kind) for kind in texts}
        raise Question("There are two texts, and the spans do not say which they are of.", "units", choices, "--set")
    main = main or next(iter(texts))
    given: dict[str, list[Any]] = {} if units else {main: []}
    for unit in units:
        kind, span = (unit[0], unit[1:]) if is_named(unit) else (main, unit)
        require_choice("text of a unit", kind, texts)
        given.setdefault(kind, []).append(span)
    return {kind: own_spans(texts[kind], spans, kind) for kind, spans in given.items()}


def name_of_level(level: Level) -> str:
    return level if isinstance(level, str) else OWN


def text_units(
    texts: Mapping[str, str],
    tokens: Sequence[Token | None],
    level: Level = "words",
    words: Splitter = word_spans,
) -> Layout:
    """The units of one model input, with its tokens as their parts.

    Args:
        texts: Each kind of token's string, in reading order.
        tokens: One for each position of the input.
        level: What a unit is: "words", "tokens", "sentences", "lines", or the user's own spans.
        words: What cuts a text into words.
    """
    if not isinstance(level, str):
        return _own_units(texts, tokens, level)
    parts = _whole_characters(texts, tokens)
    units = parts
    if level != "tokens":
        split = {"words": words, "sentences": sentence_spans, "lines": line_spans}[level]
        units = {
            kind: _widened(own, split(texts[kind], min(own)[0], max(end for _, end in own)))
            for kind, own in parts.items()
        }
    return replace(_layout(texts, tokens, units), parts=_layout(texts, tokens, parts), nouns=level)


def unit_spans(text: Tokenised, layout: Layout) -> list[list[Span]]:
    """The characters that go with each unit. A special token that is written inside a sentence is not among them."""
    assert layout.parts is not None
    spans: list[list[Span]] = [[] for _ in layout.units]
    previous = -1
    for position, (owner, part) in enumerate(zip(layout.owners.tolist(), layout.parts.owners.tolist(), strict=True)):
        if owner < 0:
            previous = -1
        elif text.is_visible(position):
            piece = layout.parts.units[part]
            # A span of the user's own may end inside a token, which then reaches into the next.
            for at in range(max(owner - 1, 0), min(owner + 2, len(spans))):
                unit = layout.units[at]
                start, end = max(piece.start, unit.start), min(piece.end, unit.end)
                if unit.kind == piece.kind and start < end:
                    spans[at].append((spans[at].pop()[0] if at == previous else start, end))
                    previous = at
    return spans


def axis_of(name: str, text: Tokenised, units: Sequence[int], names: Sequence[str] = ()) -> Axis:
    """Tokens labelled with the user's own characters, or else with their entry in `names`."""
    return Axis(name, [text.spelling(token) if token else names[at] for at, token in enumerate(text.tokens)], units)


def _own_units(texts: Mapping[str, str], tokens: Sequence[Token | None], own: Cuts) -> Layout:
    """Each span is one unit, to the character. A token goes with the span that holds most of it, if any does."""
    inside = [
        token if token and _touched(own.get(token.kind, ()), (token.start, token.end)) else None for token in tokens
    ]
    parts, units = _whole_characters(texts, inside), {}
    for kind in filter(own.__contains__, texts):
        pieces = _widened(parts.get(kind, []), _merged(parts.get(kind, [])))
        units[kind] = [max(_touched(own[kind], piece) or own[kind], key=partial(_overlap, piece)) for piece in pieces]
        if unread := sorted(set(own[kind]).difference(units[kind])):
            raise InputError(
                f"The unit {list(unread[0])}, {quoted([texts[kind][slice(*unread[0])]])}, has no token of its own: the "
                "model skips it, or reads it as a special token or as part of the unit beside it. Widen it."
            )
    left = [kind for kind, text in texts.items() if retyped(text, own.get(kind, ())).strip()]
    return replace(_layout(texts, inside, units), parts=_layout(texts, inside, parts), nouns=OWN, partly_covered=left)


def _whole_characters(texts: Mapping[str, str], tokens: Sequence[Token | None]) -> dict[str, list[Span]]:
    """For each text, its tokens' spans. A token may end inside a character: an emoji's bytes, a letter's accent."""
    parts = {}
    for kind, text in texts.items():
        if spans := [(token.start, token.end) for token in tokens if token and token.kind == kind]:
            spans = _without_space(text, spans)
            first, last = min(spans)[0], max(end for _, end in spans)
            parts[kind] = _widened(spans, character_spans(text, first, min(last + _LONGEST_CHARACTER, len(text))))
    return parts


def _layout(texts: Mapping[str, str], tokens: Sequence[Token | None], spans: Mapping[str, list[Span]]) -> Layout:
    """`spans` has one for each token of each text. Tokens whose spans overlap make one unit."""
    units: list[Unit] = []
    owners = [-1] * len(tokens)
    for kind, own in spans.items():
        merged = _merged(own)
        starts, unknown = [start for start, _ in merged], set()
        placed = [(position, token) for position, token in enumerate(tokens) if token and token.kind == kind]
        for (position, token), (start, _) in zip(placed, own, strict=True):
            number = bisect_right(starts, start) - 1
            owners[position] = len(units) + number
            if token.unknown:
                unknown.add(number)
        units += [Token(kind, *span, number in unknown).unit(texts[kind]) for number, span in enumerate(merged)]
    return Layout(units, torch.tensor(owners))


def _without_space(text: str, spans: list[Span]) -> list[Span]:
    """Spans without their white space. A token that is only white space joins the next token, or else the last."""
    tight = [trimmed(text, span) for span in spans]
    seen = [span for span in tight if span[0] < span[1]]
    if not seen:
        return [(min(start, len(text) - 1), max(end, min(start + 1, len(text)))) for start, end in spans]
    following = seen[-1]
    for at in reversed(range(len(tight))):
        following = tight[at] = tight[at] if tight[at][0] < tight[at][1] else following
    return tight


def _widened(spans: list[Span], blocks: list[Span]) -> list[Span]:
    """Each span grown to cover the blocks that it touches."""
    touched = [_touched(blocks, span) for span in spans]
    return [
        (min(start, some[0][0]), max(end, some[-1][1])) if some else (start, end)
        for (start, end), some in zip(spans, touched, strict=True)
    ]


def _touched(blocks: Sequence[Span], span: Span) -> Sequence[Span]:
    """Those that share a character with it. They are in order."""
    return blocks[bisect_right(blocks, span[0], key=itemgetter(1)) : bisect_left(blocks, span[1], key=itemgetter(0))]


def _overlap(first: Span, second: Span) -> int:
    return min(first[1], second[1]) - max(first[0], second[0])


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
