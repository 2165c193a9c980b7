"""Where a text's characters, words and sentences begin and end."""

from collections.abc import Sequence

import regex

Span = tuple[int, int]

LEVELS = ("words", "tokens", "sentences")

_UNSPACED = r"[\p{Han}\p{Hiragana}]"
_LETTERS = rf"(?:(?!{_UNSPACED})[\w\p{{M}}])+"
# A run of letters or digits, with "don't", "3.14" and "1,000" whole; otherwise one visible character.
_WORD = regex.compile(rf"{_LETTERS}(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTERS})*|(?!\s)\X")
_NEVER_SPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_ALPHANUMERICS = rf"(?:(?!{_NEVER_SPACED})[\p{{L}}\p{{N}}]\p{{M}}*)+"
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
_ABBREVIATION = r"(?<!\b(?:\p{Lu}|Mr|Mrs|Ms|Dr|St|Prof|No|vs|e\.g|i\.e))"
_SENTENCE_END = regex.compile(
    rf"(?:{_ABBREVIATION}\.|[!?؟])[\"'”’)\]]*(?=\s+[^\s\p{{Ll}}])|[。！？]+[”」]?|(?<=\S)(?=[^\S\n]*\n[^\S\n]*\n)"
)


def character_spans(text: str, start: int, end: int) -> list[Span]:
    """Characters as a reader sees them: a letter with its accents, an emoji with its modifiers."""
    return [match.span() for match in _CHARACTER.finditer(text, start, end)]


def word_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    return [match.span() for match in _WORD.finditer(text, start, end)]


def short_word_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Words cut wherever a name might begin or end: at an apostrophe, and anywhere in a script that has no spaces."""
    return [match.span() for match in _SHORT_WORD.finditer(text, start, end)]


def word_follows_word(before: str, after: str) -> bool:
    """Whether the two texts plainly lack a space between them."""
    if regex.search(_NEVER_SPACED, before[-2:] + after[:1]):
        return False
    return bool(_WORD_AFTER_WORD.match(before + after, len(before)))


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    end = len(text) if end is None else end
    stops = [match.end() for match in _SENTENCE_END.finditer(text, start, end)]
    spans = [trimmed(text, span) for span in zip([start, *stops], [*stops, end], strict=True)]
    return [(first, last) for first, last in spans if first < last]


def trimmed(text: str, span: Span) -> Span:
    piece = text[span[0] : span[1]]
    first = span[0] + len(piece) - len(piece.lstrip())
    return first, first + len(piece.strip())


def retyped(text: str, spans: Sequence[Span]) -> str:
    """Of the white space on the two sides of a deletion the wider stays, and at either end of the text none does."""
    if not spans:
        return text
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    kept, gap = "", ""
    for piece in (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)):
        body = piece.strip()
        before, _, after = piece.partition(body) if body else (piece, "", "")
        gap = max(gap, before, key=lambda space: (space.count("\n"), len(space)))
        if body:
            kept, gap = f"{kept}{gap}{body}" if kept else body, after
    first, last = trimmed(text, (0, len(text)))
    return f"{text[:first]}{kept}{text[last:]}"
