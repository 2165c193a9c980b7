"""Which words decided the label or the value of a text, or of a pair of texts."""

from dataclasses import replace
from typing import Any

import torch

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.backbones.hugging_face.whole_text import checked_texts, read_whole
from heedmap.models.readouts import Classification, Outputs, Regression
from heedmap.models.tasks.classify.family import TEMPLATE
from heedmap.models.tasks.classify.pairs import ALONE, Pairing
from heedmap.models.tasks.classify.problem import class_problem
from heedmap.models.tasks.classify.zero_shot import EncodedCandidates, entailment_among, hypotheses
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.task import TextTask
from heedmap.models.text.tokens import Tokenised


class ClassifyTask(TextTask[Classification | Regression]):
    task = "classify"
    backbone: HubEncoder

    def __init__(self, name: str, backbone: HubEncoder, outputs: Outputs, pairing: Pairing) -> None:
        super().__init__(name, backbone)
        self.outputs, self.pairing = outputs, pairing
        self.labels = list(outputs.names)

    def _predict(
        self,
        *,
        text: str,
        text_pair: str | None = None,
        candidate_labels: list[str] | str | None = None,
        hypothesis_template: str = TEMPLATE,
    ) -> Classification | Regression:
        if candidate_labels is not None:
            outputs, pairs = self._candidates(text, text_pair, candidate_labels, hypothesis_template)
            predicted = self._likeliest(outputs, pairs)
            read = pairs[predicted.index]
        else:
            read = self._read(text, text_pair)
            predicted = self.outputs.prediction(self.backbone.run([read], self.backbone.embed(read)))
        return replace(predicted, warnings=EncodedText(self.backbone, read, "words", "mask").warnings)

    def _problem(
        self,
        *,
        text: str,
        text_pair: str | None = None,
        label: str | None = None,
        against: str | None = None,
        candidate_labels: list[str] | str | None = None,
        hypothesis_template: str = TEMPLATE,
        units: str = "words",
        baseline: str = "delete",
    ) -> Problem:
        context: dict[str, Any] = {}
        if candidate_labels is None:
            outputs, encoded = self.outputs, EncodedText(self.backbone, self._read(text, text_pair), units, baseline)
            inputs: dict[str, Any] = dict(encoded.text.texts) | ({"text_pair": ALONE} if text_pair == ALONE else {})
        else:
            outputs, pairs = self._candidates(text, text_pair, candidate_labels, hypothesis_template)
            chosen = self._likeliest(outputs, pairs).index if label is None else outputs.index_of(label)
            entailment = entailment_among(self.labels, self.name)
            encoded = EncodedCandidates(self.backbone, pairs, chosen, entailment, units, baseline)
            inputs = {"text": text, "candidate_labels": outputs.names, "hypothesis_template": hypothesis_template}
            context = {"hypothesis": encoded.text.texts["text_pair"]}
        settings = {"units": units, "baseline": baseline}
        case = Case(inputs=inputs, context=context, settings=settings, warnings=encoded.warnings)
        return class_problem(encoded, outputs, label, against, case)

    def _candidates(
        self, text: str, text_pair: str | None, labels: object, template: object
    ) -> tuple[Outputs, list[Tokenised]]:
        if text_pair is not None:
            raise InputError("Each of candidate_labels makes its own second text. Leave text_pair out.")
        second_texts = hypotheses(labels, template)
        return Outputs(list(second_texts), "logits"), [self._read(text, second) for second in second_texts.values()]

    @torch.no_grad()
    def _likeliest(self, outputs: Outputs, pairs: list[Tokenised]) -> Classification | Regression:
        entailment = entailment_among(self.labels, self.name)
        logits = [self.backbone.run([pair], self.backbone.embed(pair))[:, entailment] for pair in pairs]
        return outputs.prediction(torch.stack(logits, dim=1))

    def _read(self, text: str, text_pair: str | None) -> Tokenised:
        said_alone = isinstance(text_pair, str) and text_pair == ALONE
        texts = checked_texts(text, None if said_alone else text_pair)
        separators = {self.tokenizer.sep_token or "[SEP]", "[SEP]"}
        if "text_pair" not in texts:
            self.pairing.require_pair(text, separators, said_alone=said_alone)
        # A separator that a text merely mentions would cut it in two, with the token types of neither half.
        has_separator = any(separator in whole for separator in separators for whole in texts.values())
        return read_whole(self.backbone, texts, literal=has_separator and not said_alone)
