"""How one word's vector moves through a model's layers, in several contexts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.models.embeddings.vectors import Vectors, unit_length


@dataclass(frozen=True, eq=False)
class Journey:
    word: str
    texts: Sequence[str]
    layers: Sequence[str]
    vectors: Sequence[Vectors]  # for each layer, [text, width]; a word of several tokens is their mean

    def likeness_to_first_text(self) -> Vectors:
        """[layer, text]: the cosine between the word in each text and the word in the first."""
        return np.array([unit_length(layer) @ unit_length(layer[0]) for layer in self.vectors])

    def comparable_layers(self) -> list[int]:
        """Those as wide as the last, which can be drawn in one space."""
        return [at for at, layer in enumerate(self.vectors) if layer.shape == self.vectors[-1].shape]


def positions_of(word: str, text: str, pieces: Sequence[str]) -> list[int]:
    """The positions that hold the word's first occurrence. Where a model reads letters, a word can be a letter."""
    letters = all(len(piece.strip()) <= 1 for piece in pieces)
    pattern = re.escape(word.strip())
    found = re.search(rf"(?<!\w){pattern}(?!\w)", text, re.IGNORECASE)
    found = found or (re.search(pattern, text, re.IGNORECASE) if letters else None)
    positions = []
    reached = 0
    for at, piece in enumerate(pieces):
        if piece.strip() and (place := re.compile(re.escape(piece.strip()), re.IGNORECASE).search(text, reached)):
            # The bytes of one character all name that character, so a piece is only looked for right here.
            if text[reached : place.start()].strip() and at and piece == pieces[at - 1]:
                continue
            reached = place.end()
            if found and place.start() < found.end() and found.start() < place.end():
                positions.append(at)
    if not positions:
        raise InputError(f"{word.strip()[:40]!r} is not a word of {text[:60]!r}. Use it in every line.")
    return positions
