"""What the task needs from any model that writes an output one token at a time.

A *step* is one output token. The *prefix* is the output without its last token, and without the start token, which
is the writer's own business.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from heedmap.models.networks.layers.attention import Tap
from heedmap.models.text.spans import Span


@dataclass(frozen=True)
class Tokenised:
    text: str
    ids: Sequence[int]
    spans: Sequence[Span | None]  # None for a token that stands for no text, such as the end token
    unknown: Sequence[int] = ()  # positions that the vocabulary has no entry for
    warnings: Sequence[str] = ()


class Writer(ABC):
    network: nn.Module
    has_encoder = True
    symbols_are_units = False  # never merge tokens into words

    @abstractmethod
    def read_source(self, text: str) -> Tokenised: ...

    @abstractmethod
    def read_output(self, text: str, source: Tokenised) -> Tokenised:
        """A forced output, with its end token where outputs have one."""

    @abstractmethod
    def read_rival(self, text: str, output: Tokenised, step: int) -> Sequence[int]:
        """The tokens that would write `text` at this step."""

    @abstractmethod
    def spelled(self, ids: Sequence[int]) -> Tokenised:
        """Output tokens as text."""

    @abstractmethod
    def label(self, token: int, *, source: bool = False) -> str: ...

    @abstractmethod
    def is_end(self, token: int) -> bool: ...

    @abstractmethod
    def is_unknown(self, token: int) -> bool: ...

    @abstractmethod
    def output_limits(self, source: Tokenised) -> tuple[int, int]:
        """How many tokens to write unless told, and the most that can be."""

    @abstractmethod
    def embed(self, ids: Sequence[int], *, source: bool) -> Tensor:
        """[1, position, width]"""

    @abstractmethod
    def baseline_vector(self, baseline: str, *, source: bool) -> Tensor:
        """[width]"""

    @abstractmethod
    def encode(self, source: Tensor, tap: Tap | None) -> Tensor:
        """What `decode` needs of the source. With no encoder, that is the source itself."""

    @abstractmethod
    def decode(self, memory: Tensor, prefix: Tensor, tap: Tap | None, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        """At these steps: the states that enter the vocabulary layer, and the logits [batch, step, token]."""

    @abstractmethod
    def generate(self, source: Tensor, limit: int, tap: Tap | None = None) -> list[list[int]]:
        """Each row's greedy output from the source's vectors, with its end token if it reached one."""

    def write(self, source: Tokenised, limit: int) -> list[int]:
        """The model's own greedy output."""
        return self.generate(self.embed(source.ids, source=True), limit)[0]

    @abstractmethod
    def floats_per_row(self, source: int, steps: int) -> int:
        """Roughly how many activations one forward pass keeps."""

    @abstractmethod
    def on(self, network: nn.Module) -> "Writer":
        """The same writer on another network of the same shape."""


def quoted(pieces: Sequence[str], most: int = 8) -> str:
    """Distinct pieces of a user's text, for a message."""
    distinct = list(dict.fromkeys(pieces))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(f"“{piece[:30]}”" for piece in distinct[:most]) + more
