"""What the text tasks need of a network: an `Encoder` reads a text at once, and a `Generator` writes one.

Heedmap's own networks and Hugging Face's implement these, so each task is written once for both.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.probe import Attention, Probe, Site
from heedmap.attribution.problem import PathPlan, by_shape, in_chunks
from heedmap.models.core.device import device_of
from heedmap.models.networks.layers import DECODER
from heedmap.models.text.spans import Span, quoted
from heedmap.models.text.tokens import Tokenised

DELETE = "delete"

ALTERNATIVES = 5  # listed for each step
LAST_STATES = Site("last_states", DECODER, -1)  # what enters the vocabulary layer, at the steps asked for


class Backbone(ABC):
    """A network that reads tokens, and takes other vectors in place of theirs."""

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
        return device_of(self.network)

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


class Encoder(Backbone):
    """A network that reads all of its input at once."""

    null_token: int | None = None  # the special token that stands for "no answer"
    longest_question: int  # in tokens
    lens_from = 0  # as in `Encoded`

    @abstractmethod
    def tokenise(self, texts: Mapping[str, str], *, literal: bool = False) -> Tokenised:
        """One text or a pair. In `literal` ones, the name of a special token stays text."""

    @abstractmethod
    def room_beside(self, others: int) -> int:
        """The most tokens of a passage that one window holds beside so many others."""

    @abstractmethod
    def can_run(self, text: Tokenised) -> bool:
        """Deletion may leave a network nothing to read, or split a word so that a full text no longer fits."""

    @abstractmethod
    def run(self, texts: Sequence[Tokenised], vectors: Tensor, probe: Probe | None = None) -> Tensor:
        """The output for `vectors` [batch, position, width], with a text for each row or one for them all.

        Shorter texts are padded at their end. Start and end logits come as [batch, position, 2].
        """

    @abstractmethod
    def attention(self, text: Tokenised, units: Sequence[int]) -> Attention | None:
        """`units` has each position's unit."""

    @abstractmethod
    def chunk(self, length: int) -> int:
        """How many rows of this length fit in one pass."""

    def read(self, text: Tokenised) -> Tensor:
        """One text's output, as a batch of one."""
        return self.run([text], self.embed(text))

    def run_each(
        self, texts: Sequence[Tokenised], vectors: Sequence[Tensor] = (), stage: str | None = None
    ) -> list[Tensor]:
        """Each text's output, as a batch of one. Only texts of one shape share a pass, as padding sways some models."""
        done = 0

        def run(rows: Tensor) -> Tensor:
            nonlocal done
            if stage:
                progress.report(stage, done, len(texts))
            embedded = [vectors[row] if vectors else self.embed(texts[row]) for row in rows.tolist()]
            output = self.run([texts[row] for row in rows.tolist()], torch.cat(embedded))
            done += len(rows)
            return output

        return by_shape(
            lambda rows: in_chunks(run, torch.tensor(rows), self.chunk(len(texts[rows[0]]))).split(1),
            (tuple(text.kinds) for text in texts),
        )

    def warnings_on(self, *texts: Tokenised) -> list[str]:
        """For a prediction and for its explanation."""
        unknown = [piece for text in texts for piece in text.unknown]
        lacking = f"The model's vocabulary lacks {quoted(unknown)}, so it cannot read what is written there."
        own = dict.fromkeys(warning for text in texts for warning in text.warnings)
        return [*self.warnings, *own, *([lacking] if unknown else [])]


class Generator(Backbone):
    """A network that writes an output one token at a time.

    A *step* is one output token. The *prefix* is the output before a step, without the start token, which is the
    generator's own business.
    """

    vocabulary_size: int  # of its outputs
    has_encoder = True
    has_maps = True
    symbols_are_units = False  # never merge tokens into words

    @abstractmethod
    def read_source(self, text: str) -> Tokenised:
        """A source or a prompt. One that the model cannot read is refused."""

    @abstractmethod
    def source_without(self, source: Tokenised, spans: Sequence[Span], following: int) -> Tokenised:
        """The source retyped without these characters, with room for so many tokens after it. It is never empty."""

    @abstractmethod
    def read_output(self, text: str, source: Tokenised, space: bool | None = None) -> Tokenised:
        """A forced output, with its end token where outputs have one. `space` is whether one is put before it."""

    @abstractmethod
    def read_contrast(self, text: str, source: Tokenised, output: Tokenised, step: int) -> Sequence[int]:
        """The tokens that would write `text` in place of the output's token at that step."""

    @abstractmethod
    def spelled(self, ids: Sequence[int]) -> Tokenised:
        """Output tokens as text."""

    @abstractmethod
    def label(self, token: int) -> str:
        """A token of the output's vocabulary, as a person reads it."""

    @abstractmethod
    def is_end(self, token: int) -> bool: ...

    @abstractmethod
    def is_unknown(self, token: int) -> bool: ...

    @abstractmethod
    def output_limits(self, source: Tokenised) -> tuple[int, int]:
        """How many tokens to write unless told, and the most that can be."""

    @abstractmethod
    def encode(self, source: Tokenised, vectors: Tensor, probe: Probe | None) -> Tensor:
        """What `decode` needs of the source's vectors. With no encoder, that is the vectors themselves."""

    @abstractmethod
    def decode(
        self,
        source: Tokenised,
        output: Tokenised,
        memory: Tensor,
        prefix: Tensor,
        probe: Probe | None,
        steps: Sequence[int],
    ) -> Tensor:
        """The logits [batch, step, token] at these steps, after the vectors `prefix` of the output's first tokens."""

    @abstractmethod
    def generate(self, ids: Tensor, vectors: Tensor, limit: int, probe: Probe | None = None) -> list[list[int]]:
        """Each row's output from a source's ids and vectors, with its end token if it reached one."""

    @abstractmethod
    def floats_per_row(self, positions: int) -> int:
        """Roughly how many activations one forward pass keeps."""

    @property
    def noun(self) -> str:
        return "symbol" if self.symbols_are_units else "token"

    @property
    def searches(self) -> bool:
        """Whether it chooses among whole outputs, as beam search does, and not one token at a time."""
        return False

    def is_cut_short(self, ids: Sequence[int], limit: int) -> bool:
        """Whether the limit stopped this output of its own."""
        return len(ids) == limit and not self.is_end(ids[-1])

    def adjusted(
        self, source: Tokenised, output: Tokenised, logits: Tensor, steps: Sequence[int], limit: int
    ) -> Tensor:
        """What writing chooses by at each step, after the output's earlier tokens: `logits` themselves, or others."""
        return logits

    def write(self, source: Tokenised, limit: int) -> Tokenised:
        """The model's own output, with no sampling."""
        return self.spelled(self.generate(source.codes[None, :, 0], self.embed(source), limit)[0])


def with_deletion(stand_ins: Mapping[str, str]) -> dict[str, str]:
    """A backbone's `baselines`, with deletion as the default. Its gradients start from the first stand-in."""
    return {DELETE: "the text retyped without the removed words", **stand_ins}
