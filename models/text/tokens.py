"""Text as a network reads it, and what the text tasks need of a kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from heedmap.attribution.maps import Axis
from heedmap.attribution.problem import PathPlan
from heedmap.models.text.spans import Span
from heedmap.models.text.units import Token

DELETE = "delete"


@dataclass(frozen=True, eq=False)
class Tokenised:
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
    def is_word(self) -> Tensor:
        return torch.tensor([token is not None for token in self.tokens], dtype=torch.bool)

    @property
    def unknown(self) -> list[str]:
        """The pieces that the vocabulary has no entry for."""
        return [self.spelling(token) for token in self.tokens if token and token.unknown]

    def spelling(self, token: Token) -> str:
        return self.texts[token.kind][token.start : token.end].strip() or "␣"

    def positions(self, kind: str, start: int, end: int) -> list[int]:
        """Those whose tokens touch a slice of that text."""
        return [
            position
            for position, token in enumerate(self.tokens)
            if token and token.kind == kind and token.start < end and start < token.end
        ]

    def ended(self, end: int) -> Self:
        """With an end token after the text."""
        return replace(self, tokens=[*self.tokens, None], codes=torch.cat([self.codes[:, :1], torch.tensor([[end]])]))

    def taking(self, positions: Sequence[int]) -> Self:
        return replace(
            self, tokens=[self.tokens[position] for position in positions], codes=self.codes[list(positions)]
        )


class Backbone(ABC):
    """A network that reads tokens."""

    network: Any
    baselines: Mapping[str, str]  # each choice of `baseline=`, the default first, and what it is
    refusals: Mapping[str, str] = MappingProxyType({})  # method -> why it does not apply
    warnings: Sequence[str] = ()
    path = PathPlan()

    @abstractmethod
    def embed(self, text: Tokenised) -> Tensor:
        """[1, position, width]"""

    @abstractmethod
    def baseline_vector(self, baseline: str, text: Tokenised) -> Tensor:
        """[width]: what stands in for a word of this text."""

    def stand_in(self, baseline: str) -> str:
        """The baseline that gradients, patching and all else that needs every position use. Deletion borrows one."""
        return next(name for name in self.baselines if name != DELETE) if baseline == DELETE else baseline

    def baseline_token(self, baseline: str) -> int | None:
        """The token whose vector that is, if it is a token's."""
        return None

    def confirm(self, text: Tokenised) -> None:  # noqa: B027  # Heedmap's own networks are run by their own code
        """Refuse a model that this backbone would run otherwise than its owner does on this text."""

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def prepared(self) -> AbstractContextManager[object]:
        """Any change that the network needs while it is in use."""
        return nullcontext()

    def on(self, network: Any) -> Self:
        """The same on another network of the same shape."""
        twin = copy(self)
        twin.network = network
        return twin

    def baseline(self, baseline: str, text: Tokenised, vectors: Tensor) -> Tensor:
        """`vectors` with every word replaced. Special tokens are the model's own furniture, and stay."""
        return torch.where(text.is_word.to(vectors.device)[:, None], self.baseline_vector(baseline, text), vectors)


def with_deletion(stand_ins: Mapping[str, str]) -> dict[str, str]:
    """A backbone's `baselines`, with deletion as the default. Its gradients start from the first stand-in."""
    return {DELETE: "the text retyped without the removed words", **stand_ins}


def axis_of(name: str, text: Tokenised, units: Sequence[int], names: Sequence[str] = ()) -> Axis:
    """Tokens labelled with the user's own characters, or else with their entry in `names`."""
    return Axis(name, [text.spelling(token) if token else names[at] for at, token in enumerate(text.tokens)], units)


def quoted(pieces: Sequence[str], most: int = 8) -> str:
    """Distinct pieces of a user's text, for a message."""
    distinct = list(dict.fromkeys(pieces))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(f"“{piece[:30]}”" for piece in distinct[:most]) + more
