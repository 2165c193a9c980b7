"""Text as a person reads it: its characters, words and sentences, and retyping it without some. It imports no torch."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

import regex

from heedmap.attribution.errors import InputError
from heedmap.models.text.sentences import sentence_breaks

Span = tuple[int, int]
Splitter = Callable[[str, int, int], list[Span]]  # text, start, end -> its words

LEVELS = ("words", "tokens", "sentences")  # that a result can be painted by
OWN = "spans"  # what a result's settings and sentences call units of the user's own

_CONTEXT = 8  # characters that show where a word ends: a letter, its accents and an apostrophe
_UNSPACED = r"[\p{Han}\p{Hiragana}]"
_LETTERS = rf"(?:(?!{_UNSPACED})[\w\p{{M}}])+"
# A run of letters or digits, with "don't", "3.14" and "1,000" whole; otherwise one visible character.
_WORD = regex.compile(rf"{_LETTERS}(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTERS})*|(?!\s)\X")
NEVER_SPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_ALPHANUMERICS = rf"(?:(?!{NEVER_SPACED})[\p{{L}}\p{{N}}]\p{{M}}*)+"
_SHORT_WORD = regex.compile(rf"{_ALPHANUMERICS}(?:(?<=\d)[.,](?=\d){_ALPHANUMERICS})*|\p{{scx=Katakana}}+|(?!\s)\X")
_WORD_AFTER_WORD = regex.compile(
    r"""
      (?<=\p{L}\p{M}*) \p{L}                # is|Paris
    | (?<=\p{Ll}\p{M}*) \d                  # in|1990, and not CO|2
    | (?<=\d) \p{L}{3}                      # 3|apples, and not 3|rd
    | (?<=[\w\p{M}][,;:!?]) \p{L}           # Hello,|world
    | (?<=\p{L}[,;:!?]) \d                  # Answer:|42, and not 1,|000
    | (?<=\w\w\.) (?<!www\.) \p{L}          # over.|Then, and not U.|S or www.|example
    """,
    regex.VERBOSE,
)
_CHARACTER = regex.compile(r"\X")

SPACE_MARKS = ("▁", "Ġ")  # how SentencePiece and byte BPE write the space before a word
JOINED = "·"  # before a piece that has no space before it

_SHOWN_SPACES = str.maketrans({" ": "␣", "\n": "↵", "\r": "␍", "\t": "⇥"})


def require_text(name: str, text: object, most: int) -> str:
    """`text` itself, if it is a string that can be read and has up to `most` characters."""
    if not isinstance(text, str):
        raise InputError(f"The {name} must be text, not {type(text).__name__}.")
    if len(text) > most:
        raise InputError(f"The {name} has {len(text):,} characters, and the limit is {most:,}. Shorten it.")
    if not text.strip():
        raise InputError(f"The {name} is empty. Type or upload one.")
    if broken := regex.search(r"\p{Cs}", text):
        raise InputError(f"The {name} has a broken character at position {broken.start():,}. Save it as UTF-8.")
    return text


def character_spans(text: str, start: int, end: int) -> list[Span]:
    """Characters as a reader sees them: a letter with its accents, an emoji with its modifiers."""
    return [match.span() for match in _CHARACTER.finditer(text, start, end)]


def word_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Runs of letters or digits, and every other visible character by itself."""
    return [match.span() for match in _WORD.finditer(text, start, end)]


def short_word_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Words cut wherever a name might begin or end: at an apostrophe, and anywhere in a script that has no spaces."""
    return [match.span() for match in _SHORT_WORD.finditer(text, start, end)]


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Sentences, and lines that stand alone, such as headings and list items. Every visible character is in one."""
    return _between(text, [start + at for at in sentence_breaks(text[start:end])])


def line_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Each line that is not blank."""
    return _between(text, accumulate(map(len, text[start:end].splitlines(keepends=True)), initial=start))


def own_spans(text: str, spans: Iterable[Any], name: str = "text") -> list[Span]:
    """A user's `[[start, end], ...]`, checked against the text that messages call `name`, trimmed and put in order."""
    found = []
    for given in spans:
        pair = list(given) if isinstance(given, Iterable) else [given]
        if len(pair) != 2 or not all(isinstance(edge, Integral) and not isinstance(edge, bool) for edge in pair):
            raise InputError(f"Each unit must be [start, end], two whole numbers, not {reprlib.repr(given)}.")
        start, end = map(int, pair)
        if start >= end:
            raise InputError(f"The unit [{start}, {end}] must end after it starts.")
        if start < 0 or end > len(text):
            raise InputError(
                f"The unit [{start}, {end}] is outside the {name}, whose characters run from 0 to {len(text):,}."
            )
        if text[start:end].isspace():
            raise InputError(f"The unit [{start}, {end}] holds only white space of the {name}.")
        found.append((start, end))
    if not found:
        raise InputError("The list of units is empty. Give at least one [start, end].")
    found.sort(key=lambda span: trimmed(text, span))
    for first, second in pairwise(found):
        if trimmed(text, first)[1] > trimmed(text, second)[0]:
            raise InputError(f"The units {list(first)} and {list(second)} overlap. A character can be in only one.")
    return [trimmed(text, span) for span in found]


def trimmed(text: str, span: Span) -> Span:
    """The span without the white space at its ends."""
    piece = text[span[0] : span[1]]
    first = span[0] + len(piece) - len(piece.lstrip())
    return first, first + len(piece.strip())


def outside(text: str, spans: Sequence[Span]) -> list[Span]:
    """The stretches before, between and after these spans."""
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return list(zip(edges[::2], edges[1::2], strict=True))


def retyped(text: str, spans: Sequence[Span], words: Splitter | None = word_spans) -> str:
    """The text without these spans, which are in order, as a person would type it.

    Of the white space on the two sides of a deletion the wider stays, and at either end of the text none does. Two
    `words` never become one: "well-known" less its hyphen is "well known". A string of symbols has no words.
    """
    if not spans:
        return text
    kept, gap, kept_to = "", "", 0
    for piece in outside(text, spans):
        start, end = trimmed(text, piece)
        gap = max(gap, text[piece[0] : start], key=lambda space: (space.count("\n"), len(space)))
        if start < end:
            if words and not gap and _would_fuse(text, (kept_to, start), kept, text[start:end], words):
                gap = " "
            kept += (gap if kept else "") + text[start:end]
            gap, kept_to = text[end : piece[1]], end
    first, last = trimmed(text, (0, len(text)))
    return f"{text[:first]}{kept}{text[last:]}"


def word_follows_word(before: str, after: str) -> bool:
    """Whether the two texts plainly lack a space between them."""
    return _takes_spaces(before, after) and bool(_WORD_AFTER_WORD.match(before + after, len(before)))


def readable(tokenizer: Any, piece: str) -> str:
    """For a vocabulary that marks spaces: "Ġqueen" is "queen", "ing" is "·ing", "ĠcafÃ©" is "café" and "Ġ," is "␣,"."""
    text = tokenizer.convert_tokens_to_string([piece])
    spaced = piece.startswith(SPACE_MARKS)
    text = text.removeprefix(" ") if spaced else text
    if text[:1].isalnum():
        return text if spaced else JOINED + text
    return (f" {text}" if spaced else text).translate(_SHOWN_SPACES) or piece


def quoted(pieces: Sequence[str], most: int = 8) -> str:
    """Distinct pieces of a user's text, for a message."""
    distinct = list(dict.fromkeys(pieces))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(f"“{piece[:30]}”" for piece in distinct[:most]) + more


def _between(text: str, breaks: Iterable[int]) -> list[Span]:
    spans = (trimmed(text, span) for span in pairwise(breaks))
    return [(start, end) for start, end in spans if start < end]


def _would_fuse(text: str, cut: Span, before: str, after: str, words: Splitter) -> bool:
    """Whether `before` and `after` would run into one word, which they were not with `cut` between them."""

    def is_inside_word(whole: str, start: int, end: int) -> bool:
        nearby = words(whole, max(start - _CONTEXT, 0), end + _CONTEXT)
        return any(first < start and end < last for first, last in nearby)

    is_one_word = _takes_spaces(before, after) and is_inside_word(before + after, len(before), len(before))
    return is_one_word and not is_inside_word(text, *cut)


def _takes_spaces(before: str, after: str) -> bool:
    """Whether the two texts meet in scripts that put spaces between their words."""
    return not regex.search(NEVER_SPACED, before[-2:] + after[:1])
