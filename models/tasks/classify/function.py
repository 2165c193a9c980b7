"""Any function that scores texts, explained by really deleting words and calling it again."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from heedmap.attribution.catalogue import GRADIENT_METHODS
from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Case, Layout, Problem
from heedmap.models.backbones.base import with_deletion
from heedmap.models.core.encoded import Encoded
from heedmap.models.core.model import Model
from heedmap.models.core.readouts import proven_outputs
from heedmap.models.core.schema import ClassPrediction
from heedmap.models.tasks.classify.schema import ClassifyInputs
from heedmap.models.text.spans import quoted, require_text, retyped, word_spans
from heedmap.models.text.tokens import Token, level_of, name_of_level, text_units

TextFunction = Callable[[list[str]], Any]

TEXTS_AT_ONCE = 32
_MOST_CHARACTERS = 100_000
_SAMPLE = "The film was slow, but I liked it."
_ROUNDING = 1e-3  # of the largest score, by which a text's may differ from one call to the next
_NO_GRADIENTS = "a function of texts has no gradient"
_CERTAIN = (
    "The function gives a probability of exactly 0, whose log-odds have no bound, so the size of a value means "
    'nothing. Wrap it with returns="values" to explain the probability itself.'
)


class FunctionModel(Model[ClassifyInputs, ClassPrediction]):
    """A function from a list of texts to a score, or a row of scores, for each. `example` is a text to try it on."""

    task = "classify"
    baselines = MappingProxyType(with_deletion({}))

    def __init__(
        self, name: str, function: TextFunction, returns: str | None, class_names: Sequence[str] | None, example: Any
    ) -> None:
        super().__init__(name, nn.Module())  # which has no weights, and is there to be locked
        self._function, self._columns = function, 0
        text = example.get("text") if isinstance(example, Mapping) else _SAMPLE if example is None else example
        output = self._tested_on(require_text("example's text", text, _MOST_CHARACTERS))
        # A function has no weights to vary, so rows that sum to 1 are the only proof. `prediction` checks each one.
        returns = proven_outputs(name, output, lambda _: output, returns=returns).returns
        classes = getattr(getattr(function, "__self__", None), "classes_", ())  # as scikit-learn names them
        if class_names is None and len(classes) == (max(self._columns, 2) if returns != "values" else self._columns):
            class_names = classes
        self.outputs = proven_outputs(name, output, lambda _: output, returns=returns, class_names=class_names)
        self.labels = list(self.outputs.names)

    def scores(self, texts: Sequence[str]) -> Tensor:
        """[text, column], from as few calls as the limit on a batch allows."""
        starts = range(0, len(texts), TEXTS_AT_ONCE)
        return torch.cat([self._called(texts[start : start + TEXTS_AT_ONCE]) for start in starts])

    def _predict(self, inputs: ClassifyInputs) -> ClassPrediction:
        return self.outputs.prediction(self.scores([self._text(inputs)]), inputs.label)

    def _problem(self, inputs: ClassifyInputs) -> Problem:
        text = self._text(inputs)
        level = level_of(inputs.units, {"text": text})
        tokens = [Token("text", *span) for span in (word_spans(text) if isinstance(level, str) else level["text"])]
        output = self._tested_on(text)
        first = _EncodedCalls(self, text, text_units({"text": text}, tokens, level), output[:1]).trace()
        is_certain = self.outputs.returns in ("probabilities", "label_probabilities") and not output.all()
        settings = {"units": name_of_level(level), "baseline": self._baseline(inputs.baseline)}
        case = Case({"text": text}, settings=settings, warnings=[_CERTAIN] if is_certain else [])
        problem = self.outputs.decode(first.output, inputs.label, inputs.against).problem(first, case)
        return replace(problem, scrambled=None, network=None)

    def _text(self, inputs: ClassifyInputs) -> str:
        if inputs.text_pair or inputs.candidate_labels is not None:
            raise InputError(f"{self.name} is a function of one text. Leave out text_pair and candidate_labels.")
        return require_text("text", inputs.text, _MOST_CHARACTERS)

    def _tested_on(self, text: str) -> Tensor:
        """The scores of this text and of a shorter one, once they are seen to depend on nothing else."""
        texts = [text, retyped(text, word_spans(text)[:1]).strip() or _SAMPLE]
        alone, together = torch.cat([self.scores([one]) for one in texts]), self.scores(texts)
        rounding = _ROUNDING * alone.abs().max().item()
        if not torch.allclose(together, alone, rtol=0, atol=rounding):
            if torch.allclose(self.scores(texts), together, rtol=0, atol=rounding):
                raise InputError(f"{self.name} gives a text other scores in a batch than alone. Score each by itself.")
            raise InputError(f"{self.name} gives other scores for the same text each time. Take the randomness out.")
        return alone

    @torch.no_grad()
    def _called(self, texts: Sequence[str]) -> Tensor:
        # The text with every unit deleted is what values are measured from, and few functions expect it.
        on = f"the empty text, which it must score too, among {len(texts)}" if "" in texts else quoted(texts, 2)
        try:
            given = self._function(list(texts))
        except Exception as error:  # the user's own code raises every kind
            raise InputError(f"{self.name} raised {type(error).__name__} on {on}: {error}") from error
        try:
            rows = np.array(given.tolist() if isinstance(given, Tensor) else given, dtype=float)
        except (TypeError, ValueError):
            rows = None
        if rows is None or rows.ndim not in (1, 2) or len(rows) != len(texts) or not rows.size:
            shown = reprlib.repr(given) if rows is None or not rows.ndim else f"numbers shaped {list(rows.shape)}"
            raise InputError(
                f"{self.name} must give a number or a row of numbers for each text. For {len(texts)}, it gave {shown}."
            )
        rows = rows.reshape(len(texts), -1)
        self._columns = self._columns or rows.shape[1]
        if self._columns != rows.shape[1]:
            raise InputError(f"{self.name} gave {self._columns} scores for one text, and {rows.shape[1]} for another.")
        for text in compress(texts, ~np.isfinite(rows).all(axis=1)):
            where = quoted([text]) if text else "the empty text, which it must score too"
            raise InputError(f"{self.name} gave NaN, None or an infinite score for {where}.")
        return torch.from_numpy(rows)


@dataclass(eq=False)
class _EncodedCalls(Encoded):
    """A text whose input is a switch for each of its words."""

    model: FunctionModel
    text: str
    layout: Layout
    output: Tensor  # for the whole text

    baseline_name = "the text with every unit deleted"
    chunk, deletes = TEXTS_AT_ONCE, True
    refusals = MappingProxyType(dict.fromkeys(GRADIENT_METHODS, _NO_GRADIENTS))

    def __post_init__(self) -> None:
        self.network = self.model.network
        self.inputs = (torch.ones(1, len(self.layout.owners), dtype=self.output.dtype),)
        self.baselines = (torch.zeros_like(self.inputs[0]),)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        gone = ([self.layout[at] for at in self.layout.owners[row < 0.5].unique().tolist()] for row in inputs[0])
        return self.model.scores([retyped(self.text, [(unit.start, unit.end) for unit in units]) for units in gone])

    def known_outputs(self) -> dict[float, Tensor]:
        return {1.0: self.output}

    def on(self, network: nn.Module) -> Self:
        return self  # a function has no weights to exchange
