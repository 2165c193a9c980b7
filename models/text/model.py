"""What models of text tasks share, and all that a task on a Hugging Face encoder gets without writing it."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Problem
from heedmap.models.backbones.base import Backbone
from heedmap.models.core.model import Given, Model, Predicted
from heedmap.models.core.readouts import Decoded
from heedmap.models.core.registry import task_named
from heedmap.models.core.schema import Prediction, TextInputs
from heedmap.models.data.documents import SUFFIXES
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.spans import require_text
from heedmap.models.text.tokens import Level, Tokenised, level_of

if TYPE_CHECKING:
    from heedmap.models.backbones.hugging_face.encoder import HubEncoder

Texts = TypeVar("Texts", bound=TextInputs)

_MAX_CHARACTERS = 100_000
# One word, or a line that starts as a path does. The disk is never asked, since the text may be a visitor's.
_FILE_NAME = re.compile(r"\S+|(?:[~.]{0,2}[/\\]|[A-Za-z]:[/\\]|[\w.-]+[/\\]).*")
_LONGEST_PATH = 260


class TextModel(Model[Given, Predicted]):
    """A model whose network a `Backbone` runs."""

    def __init__(self, name: str, backbone: Backbone) -> None:
        super().__init__(name, backbone.network)
        self.backbone = backbone
        self.baselines = backbone.baselines

    @property
    def tokenizer(self) -> Any:
        """Only a Hugging Face model has one."""
        return self.backbone.tokenizer  # type: ignore[attr-defined]

    def _prepared(self) -> AbstractContextManager[object]:
        return self.backbone.prepared()


class EncoderModel(TextModel[Texts, Predicted]):
    """A Hugging Face network that reads one text or a pair at once. One that is too long is refused, and never cut.

    A subclass names its `task`, and says in `_decode` what the network's output means. The texts are those arguments of
    its `TextInputs` that have `text=True`. Deletion, attention, heads, patching and the verdict follow from that.
    `examples/next_sentence.py` is a whole task.
    """

    backbone: "HubEncoder"

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> Self:
        # Imported here, so that loading one of Heedmap's own networks does not import transformers.
        from heedmap.models.backbones.hugging_face.encoder import HubEncoder

        return cls(name, HubEncoder(network, tokenizer, name))

    @abstractmethod
    def _decode(self, inputs: Texts, encoded: Any, output: Tensor) -> Decoded[Prediction]:
        """What is predicted and what is explained, from the real input's output.

        Args:
            inputs: The user's arguments.
            encoded: What `_encode` made of them.
            output: [1, ...]. A head's logits, or the last states of an encoder that has no head. The readout gets
                outputs of this very shape, so do not slice or reshape it here.
        """

    def _encode(self, inputs: Texts) -> Any:
        """The input ready to run: an `Encoded` that has a `case`."""
        return EncodedText(self.backbone, self._tokenise(self._texts(inputs)), *self._removal(inputs))

    def _predict(self, inputs: Texts) -> Predicted:
        encoded = self._encode(inputs)
        known = encoded.known_outputs().get(1.0)
        decoded = self._decode(inputs, encoded, encoded.run(encoded.inputs) if known is None else known)
        return cast(Predicted, decoded.prediction.warned(encoded.case.warnings))

    def _problem(self, inputs: Texts) -> Problem:
        encoded = self._encode(inputs)
        first = encoded.trace()
        case = encoded.case
        if task_named(self.task).display is None:  # so its `Inputs` are its stored schema, and a result can be rerun
            case = replace(case, inputs={**inputs.stated(), **case.inputs})
        return self._decode(inputs, encoded, first.output).problem(first, case)

    def _removal(self, inputs: Texts) -> tuple[Level, str]:
        """What is removed, and how: the units and the baseline."""
        given = {one: getattr(inputs, one.name) for one in task_named(self.task).texts}
        texts = {one.name: self._checked(one.name, text) for one, text in given.items() if text or one.required}
        return level_of(inputs.units, texts), self._baseline(inputs.baseline)

    def _counterpart(self, encoded: Any, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Trace[Any]:
        """Only its activations are used, and the user's own spans need not fit its text."""
        return super()._counterpart(encoded, {**inputs, "units": "tokens"}, changes)

    def _texts(self, inputs: Texts) -> dict[str, str]:
        """Those that were given, by the names of their arguments."""
        given = {one.name: getattr(inputs, one.name) for one in task_named(self.task).texts}
        return {kind: self._checked(kind, text) for kind, text in given.items() if text is not None}

    def _checked(self, kind: str, text: str) -> str:
        return require_text(self._title(kind), text, _MAX_CHARACTERS)

    def _tokenise(self, texts: Mapping[str, str], *, literal: bool = False) -> Tokenised:
        return self._readable(self.backbone.tokenise(texts, literal=literal), self.backbone.limit)

    def _readable(self, read: Tokenised, limit: int) -> Tokenised:
        """`read` itself, if it fits and the tokenizer found something in each of its texts."""
        if len(read) > limit:
            subject = "The two texts have" if len(read.texts) > 1 else f"The {self._title(*read.texts)} has"
            raise InputError(f"{subject} {len(read):,} tokens, and {self.name} reads at most {limit:,}. Shorten it.")
        if unread := set(read.texts).difference(read.kinds):
            title = self._title(min(unread))
            raise InputError(f"The {title} has no characters that {self.name} can read. Type some words.")
        return read

    def _title(self, kind: str) -> str:
        return task_named(self.task).arguments[kind].label.lower() or kind


def is_file_name(text: str) -> bool:
    """Whether a document's name seems to have been given in place of its text."""
    text = text.strip()
    return len(text) <= _LONGEST_PATH and text.lower().endswith(SUFFIXES) and bool(_FILE_NAME.fullmatch(text))
