"""What a reader of documents returns, and the limit on its size."""

from collections.abc import Iterable
from dataclasses import dataclass

from heedmap.attribution.errors import InputError

MAX_CHARACTERS = 500_000


@dataclass(frozen=True)
class Document:
    text: str
    notes: tuple[str, ...] = ()  # what was in the file and is not in the text, for the user to see


def within_limit(pieces: Iterable[str], name: str) -> list[str]:
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        if (size := size + len(piece.strip())) > MAX_CHARACTERS:
            raise too_long(name)
    return kept


def too_long(name: str) -> InputError:
    return InputError(f"{name} has more than the limit of {MAX_CHARACTERS:,} characters. Split it.")
