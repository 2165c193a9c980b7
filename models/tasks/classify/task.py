"""Which words decided the label or the value of a text, or of a pair of texts."""

from dataclasses import replace
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.build import build_problem
from heedmap.models.encoded import FirstPass
from heedmap.models.readouts import Classification, Outputs, Regression
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.task import TextTask
from heedmap.models.text.tokens import Tokenised
from heedmap.models.text.units import require_text

MAX_CHARACTERS = 100_000
USE_PAIR = "A typed separator does not make a pair of texts. Give the second one as text_pair."


class ClassifyTask(TextTask[Classification | Regression]):
    task = "classify"
    backbone: HubEncoder

    def __init__(self, name: str, backbone: HubEncoder, outputs: Outputs) -> None:
        super().__init__(name, backbone)
        self.outputs = outputs
        self.labels = list(outputs.names)

    def _predict(self, *, text: str, text_pair: str | None = None) -> Classification | Regression:
        read = self._read(text, text_pair)
        return self.outputs.prediction(self.backbone.run([read], self.backbone.embed(read)))

    def _problem(
        self,
        *,
        text: str,
        text_pair: str | None = None,
        label: str | None = None,
        units: str = "words",
        baseline: str = "mask",
    ) -> Problem:
        encoded = EncodedText(self.backbone, self._read(text, text_pair), units, baseline)
        first = FirstPass(encoded)
        predicted, readout = self.outputs.prediction(first.output, label), self.outputs.readout(first.output, label)
        context: dict[str, Any] = (
            {"values": predicted.values}
            if isinstance(predicted, Regression)
            else {"probabilities": predicted.probabilities}
        )
        case = Case(
            inputs=encoded.text.texts,
            prediction=predicted.to_dict(),
            context=context,
            settings={"label": readout.targets[0].label, "units": units, "baseline": baseline},
            warnings=encoded.warnings,
        )
        return build_problem(first, readout, case)

    def _read(self, text: str, text_pair: str | None) -> Tokenised:
        texts = {"text": require_text("text", text, MAX_CHARACTERS)}
        if text_pair is not None:
            texts["text_pair"] = require_text("second text", text_pair, MAX_CHARACTERS)
        # A separator that is typed lacks the token types of a real pair, so it would be a third thing, and neither.
        separators = {self.tokenizer.sep_token or "[SEP]", "[SEP]"}
        has_separator = any(separator in whole for separator in separators for whole in texts.values())
        read = self.backbone.tokenise(texts, literal=has_separator)
        if len(read) > (limit := self.backbone.limit):
            raise InputError(f"The text has {len(read):,} tokens, and {self.name} reads at most {limit:,}. Shorten it.")
        if not any(read.tokens):
            raise InputError(f"The text has no characters that {self.name} can read. Type some words.")
        return replace(read, warnings=[*read.warnings, USE_PAIR]) if has_separator and text_pair is None else read
