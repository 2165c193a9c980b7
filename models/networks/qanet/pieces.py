"""Text as QANet reads it: lower-case word pieces, each with its spelling as it was written."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

from heedmap.models.networks.layers.embedding import PADDING, UNKNOWN

HIDDEN = "<hidden>"  # stands for a word that training, a baseline or a removal test has taken away
RESERVED = (PADDING, UNKNOWN, HIDDEN)

LONGEST_QUESTION = 64  # pieces
ALPHABET = 256  # Latin-1, with some control codes put to other uses
SPELLING_LENGTH = 12
_BEGIN, _OTHER, _HIDDEN_CHARACTER = 1, 2, 3

PADDING_PIECE = [0] * (1 + SPELLING_LENGTH)
HIDDEN_PIECE = [RESERVED.index(HIDDEN)] + [_HIDDEN_CHARACTER] * SPELLING_LENGTH


@dataclass(frozen=True, eq=False)
class Pieces:
    codes: Tensor  # [piece, 1 + character]: the piece's index, then its characters'
    offsets: Tensor  # [piece, 2]: its slice of the text
    continues: Tensor  # [piece]: it is not the first of its word


class PieceSplitter:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self.vocabulary = list(vocabulary)
        index = {piece: at for at, piece in enumerate(vocabulary)}
        self._tokenizer = Tokenizer(models.WordPiece(index, unk_token=UNKNOWN))
        self._tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()

    def split(self, text: str) -> Pieces:
        found = self._tokenizer.encode(text)
        offsets = found.offsets
        spellings = b"".join(_spelling(text[start:end][: SPELLING_LENGTH - 1]) for start, end in offsets)
        characters = np.frombuffer(spellings, np.uint8).reshape(-1, SPELLING_LENGTH)
        return Pieces(
            torch.from_numpy(np.column_stack([np.array(found.ids, np.int64), characters])),
            torch.from_numpy(np.array(offsets, np.int64).reshape(-1, 2)),
            torch.tensor([piece.startswith("##") for piece in found.tokens], dtype=torch.bool),
        )


@lru_cache(maxsize=2**14)
def _spelling(piece: str) -> bytes:
    codes = [code if ord(" ") < code < ALPHABET else _OTHER for code in map(ord, piece)]
    return bytes([_BEGIN, *codes]).ljust(SPELLING_LENGTH, b"\0")
