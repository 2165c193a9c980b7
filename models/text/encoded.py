"""Text on a network that reads all of it at once, as question answering and classification do."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from torch import Tensor, nn

from heedmap.attribution.errors import require_choice
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Group, PathPlan
from heedmap.models.encoded import Encoded, Layout, Maps, Wiring
from heedmap.models.text.spans import sentence_spans, word_spans
from heedmap.models.text.tokens import Backbone, Tokenised, quoted
from heedmap.models.text.units import text_units


class Encoder(Backbone):
    null_token: int | None = None  # the special token that stands for "no answer"
    lens_from = 0  # as in `Encoded`

    @abstractmethod
    def tokenise(self, texts: Mapping[str, str], *, literal: bool = False) -> Tokenised:
        """One text or a pair. In `literal` ones, the name of a special token stays text."""

    @abstractmethod
    def room_beside(self, others: int) -> tuple[int, int]:
        """The most tokens of a passage that one window holds beside so many others, and the longest question."""

    @abstractmethod
    def run(self, texts: Sequence[Tokenised], vectors: Tensor, probe: Probe | None = None) -> Tensor:
        """The output for `vectors` [batch, position, width], with a text for each row or one for them all.

        Shorter texts are padded at their end. Start and end logits come as [batch, position, 2].
        """

    @abstractmethod
    def wiring(self, text: Tokenised, units: Sequence[int]) -> Wiring | None:
        """`units` has each position's unit."""

    @abstractmethod
    def chunk(self, length: int) -> int:
        """How many rows of this length fit in one pass."""

    def warnings_on(self, *texts: Tokenised) -> list[str]:
        """For a prediction and for its explanation."""
        unknown = [piece for text in texts for piece in text.unknown]
        lacking = f"The model's vocabulary lacks {quoted(unknown)}, so it cannot read what is written there."
        own = dict.fromkeys(warning for text in texts for warning in text.warnings)
        return [*self.warnings, *own, *([lacking] if unknown else [])]


class EncodedText(Encoded):
    words = staticmethod(word_spans)

    def __init__(self, backbone: Encoder, text: Tokenised, level: str, baseline: str) -> None:
        require_choice("baseline", baseline, backbone.baselines)
        backbone.confirm(text)
        self.backbone, self.text, self.level, self.baseline = backbone, text, level, baseline
        self.network, self.refusals, self.chunk = backbone.network, backbone.refusals, backbone.chunk(len(text))
        self.layout = _with_sentences(text_units(text.texts, text.tokens, level, self.words), text.texts.get("passage"))
        self.inputs = (backbone.embed(text),)
        self.baselines = (backbone.baseline(baseline, text, self.inputs[0]),)
        self.baseline_name, self.lens_from = backbone.baselines[baseline], backbone.lens_from
        self.wiring = backbone.wiring(text, self.layout.owners.tolist())

    @property
    def warnings(self) -> list[str]:
        return self.backbone.warnings_on(self.text)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self.backbone.run([self.text], inputs[0], probe)

    def on(self, network: nn.Module) -> Self:
        return type(self)(self.backbone.on(network), self.text, self.level, self.baseline)

    def path(self, maps: Maps) -> PathPlan:
        return self.backbone.path


def _with_sentences(layout: Layout, passage: str | None) -> Layout:
    """Brief evidence from a passage is sought in whole sentences."""
    if passage is None:
        return layout
    read = [(index, unit) for index, unit in enumerate(layout.units) if unit.kind == "passage"]
    groups = [
        Group(passage[start:end], [index for index, unit in read if start <= unit.start < end])
        for start, end in sentence_spans(passage, read[0][1].start, read[-1][1].end)
    ]
    return replace(layout, groups=[group for group in groups if group.members])
