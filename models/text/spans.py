"""Where a text's characters, words and sentences begin and end."""

import regex

Span = tuple[int, int]

LEVELS = ("words", "tokens", "sentences")

_UNSPACED = r"[\p{Han}\p{Hiragana}]"
_LETTERS = rf"(?:(?!{_UNSPACED})[\w\p{{M}}])+"
# A run of letters or digits, with "don't", "3.14" and "1,000" whole; otherwise one visible character.
_WORD = regex.compile(rf"{_LETTERS}(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTERS})*|(?!\s)\X")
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


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    end = len(text) if end is None else end
    stops = [match.end() for match in _SENTENCE_END.finditer(text, start, end)]
    spans = [trimmed(text, span) for span in zip([start, *stops], [*stops, end], strict=True)]
    return [(first, last) for first, last in spans if first < last]


def trimmed(text: str, span: Span) -> Span:
    piece = text[span[0] : span[1]]
    first = span[0] + len(piece) - len(piece.lstrip())
    return first, first + len(piece.strip())
