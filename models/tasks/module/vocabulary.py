"""Token ids to their names, and typed text to ids, by whatever the user has."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.text.tokens import quoted

PADDING_NAMES = re.compile(r"(?i:[<\[_|]+(pad|padding|blank)[>\]_|]*)|PAD")


class Vocabulary:
    """From a list of tokens, a dict either way round, or a tokenizer. With none, tokens go by their ids."""

    def __init__(self, source: Any = None) -> None:
        self._tokenizer = source if hasattr(source, "encode") and not isinstance(source, str) else None
        self._names = {} if source is None or self._tokenizer else _names_in(source)
        self._ids = {name: token for token, name in self._names.items()}
        ordinary = [name for name in self._ids if not re.fullmatch(r"<.+>|\[.+]", name)]
        self.separator = "" if ordinary and all(len(name) == 1 for name in ordinary) and " " in ordinary else " "

    @property
    def size(self) -> int | None:
        if not self._tokenizer:
            return max(self._names, default=-1) + 1 or None
        for name in ("__len__", "get_vocab_size", "n_vocab", "vocab_size"):
            if size := getattr(self._tokenizer, name, None):
                return int(size() if callable(size) else size)
        return None

    @property
    def padding(self) -> int | None:
        named = (token for name, token in self._ids.items() if PADDING_NAMES.fullmatch(name))
        return getattr(self._tokenizer, "pad_token_id", None) if self._tokenizer else next(named, None)

    @property
    def frame(self) -> list[int]:
        """The ids that a tokenizer adds to any text, such as those of [CLS] and [SEP]."""
        return self.ids("") if self._tokenizer else []

    def name(self, token: int) -> str:
        if not self._tokenizer:
            return self._names.get(token, str(token))
        with suppress(LookupError, OverflowError):
            for method in ("convert_ids_to_tokens", "id_to_token", "id_to_piece"):
                if hasattr(self._tokenizer, method):
                    return str(getattr(self._tokenizer, method)(token) or token)
            return str(self._tokenizer.decode([token])) or str(token)
        return str(token)

    def is_word(self, token: int) -> bool:
        """As against a special token, or one with no name."""
        return (name := self.name(token)).isalpha() and name.lower() != "pad"

    def typed(self, ids: Sequence[int]) -> str:
        """Text that `ids` reads back as these very ids."""
        spellings = [self.separator.join(map(self.name, ids))]
        if self._tokenizer:
            spellings = [self._tokenizer.decode(list(inner)) for inner in (ids, ids[1:], ids[:-1], ids[1:-1])]
        for text in spellings:
            with suppress(InputError):
                if self.ids(text) == list(ids):
                    return text
        return json.dumps(list(ids))

    def ids(self, text: str | Sequence[str]) -> list[int]:
        """From a list of tokens, or from text. A JSON list of numbers is always ids."""
        if isinstance(text, str) and re.fullmatch(r"\s*\[[\d\s,\[\]]*]\s*", text) and text.strip() not in self._ids:
            return [int(number) for number in re.findall(r"\d+", text)]
        if self._tokenizer:
            if not isinstance(text, str):
                raise InputError("A tokenizer reads whole text or ids, and not a list of tokens.")
            encoded = self._tokenizer.encode(text)
            return list(getattr(encoded, "ids", encoded))
        if not self._names:
            numbers = " ".join([text] if isinstance(text, str) else text).replace(",", " ").split()
            if not all(number.isdecimal() for number in numbers):
                raise InputError("This model has no vocabulary. Give token ids, such as 5 12 7, or wrap it with one.")
            return list(map(int, numbers))
        tokens = text.split() if isinstance(text, str) and self.separator else list(text)
        if isinstance(text, str) and all(token in self._ids or set(token) <= set(self._ids) for token in tokens):
            is_letters = all(len(name) == 1 or not name.isalnum() for name in self._ids)
            tokens = [
                part for token in tokens for part in (token if is_letters and token not in self._ids else [token])
            ]
        if unknown := [token for token in tokens if token not in self._ids]:
            raise InputError(
                f"The vocabulary lacks {quoted(unknown)}. It has tokens such as {quoted(list(self._ids))}."
            )
        return [self._ids[token] for token in tokens]


def _names_in(source: Any) -> dict[int, str]:
    if hasattr(source, "get_itos"):  # torchtext's
        source = source.get_itos()
    if isinstance(source, Mapping):
        if all(isinstance(token, Integral) for token in source.values()):
            return {int(token): str(name) for name, token in source.items()}
        if all(isinstance(token, Integral) for token in source):
            return {int(token): str(name) for token, name in source.items()}
    elif isinstance(source, Sequence) or hasattr(source, "tolist"):
        return dict(enumerate(map(str, source)))
    raise InputError("A vocabulary is a list of tokens in the order of their ids, a dict of the two, or a tokenizer.")
