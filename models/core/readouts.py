"""Reading one row of outputs: a class among several, independent labels, or a value.

The row may be about a text, an image, a graph or any module's input, or be one position's row in a text, as for a
word's tag or the word behind a mask. `Outputs` says what its numbers are, and makes the prediction and the readout.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.errors import InputError, Question, require_choice
from heedmap.attribution.internals.network import Choices
from heedmap.attribution.probe import Probe, Trace
from heedmap.attribution.problem import Case, Problem
from heedmap.attribution.removal.search import MOST_OF_CHANGE
from heedmap.attribution.units import Outcome, Target
from heedmap.attribution.wording import percent
from heedmap.models.core.encoded import Encoded, Readout, build_problem
from heedmap.models.core.schema import ClassPrediction, Prediction

RETURNS = ("logits", "log_probabilities", "probabilities", "label_logits", "label_probabilities", "values")
# A raw logit misleads: removing every unit can raise it while the class grows less likely.
SCORES = ("log_odds", "logit", "log_probability", "probability")
_ROUNDING = 1e-5  # as a share of a value, which may be on any scale
_HALF_ROUNDING = 2e-2  # of a sum of probabilities in half precision
_WEIGHT_FACTORS = (-1.0, 4.0, -4.0)  # under which logits leave any range that they lay in by chance
_GONE = Outcome("no tag, as the word is gone", False, "the word is gone, and so is its tag")

Predicted_co = TypeVar("Predicted_co", bound=Prediction, covariant=True)


@dataclass(frozen=True, eq=False)
class Decoded(Generic[Predicted_co]):
    """What a task reads from a network's output on the real input.

    Args:
        prediction: What the model says.
        readout: What is explained, and how it is scored on any other input.
        inputs: What the result records of the input, if not its texts alone.
        context: Anything else that a view of the result needs.
        settings: Choices that shaped the readout.
    """

    prediction: Predicted_co
    readout: Readout
    inputs: Mapping[str, Any] | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def problem(self, first: Trace[Any], case: Case) -> Problem:
        """`first` is the pass that this was read from, and `case` describes its input."""
        whole = Case(
            inputs=self.inputs or case.inputs,
            prediction=self.prediction.to_dict(),
            context={**self.context, **case.context},
            settings={**self.settings, **case.settings},
            warnings=case.warnings,
        )
        return build_problem(first, self.readout, whole)


@dataclass(frozen=True)
class Place:
    """The position of a text at which a class is read, in an output shaped [batch, position, class]."""

    position: int
    about: Callable[[str], str]  # a class's name -> what a verdict calls it there
    anchors: Sequence[int]  # the units at that position, which are hidden and not deleted while it is scored


@dataclass(frozen=True)
class Outputs:
    """What the columns of a network's output are called, and what its numbers are.

    Args:
        names: One for each column. A single column for two classes has both their names.
        returns: One of `RETURNS`. Those that begin with "label_" are of independent labels.
    """

    names: Sequence[str]
    returns: str

    def __post_init__(self) -> None:
        require_choice("returns", self.returns, RETURNS)

    @property
    def compete(self) -> bool:
        """Whether the columns are classes of which one is chosen."""
        return not self.returns.startswith(("label_", "values"))

    def logits(self, output: Tensor) -> Tensor:
        """[batch, name]. Values stay as they are, and a single column for two classes is the second of them."""
        is_binary = output.shape[1] < len(self.names)
        if self.returns == "log_probabilities" and is_binary:
            output = output.exp()
        elif self.returns not in ("probabilities", "label_probabilities"):
            return functional.pad(output, (1, 0)) if is_binary else output
        tiny = torch.finfo(output.dtype).tiny
        for_it, against_it = output.clamp(min=tiny).log(), (1 - output).clamp(min=tiny).log()
        if is_binary:
            return torch.cat([against_it, for_it], dim=1)
        return for_it if self.compete else for_it - against_it

    def probabilities(self, output: Tensor) -> Tensor:
        logits = self.logits(output.detach().cpu().double())
        return logits.softmax(dim=1) if self.compete else logits.sigmoid()

    def prediction(self, output: Tensor, label: object = None) -> ClassPrediction:
        """From a batch of one. Of several values, `label` names the one to give."""
        if not output.isfinite().any() or output.isnan().any():
            raise InputError(
                "The model gives no finite output. Check its weights, and the size of the input's numbers."
            )
        if self.returns == "values":
            values, index = output[0].tolist(), 0 if label is None else self.index_of(label)
            named = dict(zip(self.names, values, strict=True))
            return ClassPrediction.model_construct(value=values[index], index=index, values=named)
        if self.returns.endswith("probabilities"):  # or other numbers would be bent into ones that it never gave
            shares = output.exp() if self.returns == "log_probabilities" else output
            if not (_sum_to_one(shares) if self.compete and output.shape[1] > 1 else _are_shares(shares)):
                raise InputError(
                    f"The model gives {_shown(output)}, which are not {self.returns}. Wrap it with another returns=."
                )
        probabilities = self.probabilities(output)[0].tolist()
        index = int(self.logits(output).argmax())
        named = dict(zip(self.names, probabilities, strict=True))
        found = {"label": self.names[index], "index": index, "probability": probabilities[index]}
        if not self.compete:
            labels = [name for name, probability in named.items() if probability > 0.5]
            found |= {"labels": labels, "label": found["label"] if labels else None}
        return ClassPrediction.model_construct(None, probabilities=named, **found)  # a vocabulary is slow to validate

    def decode(
        self,
        output: Tensor,
        label: object = None,
        against: object = None,
        score: str = "log_odds",
        place: Place | None = None,
    ) -> Decoded[ClassPrediction]:
        """The prediction in a batch of one, and the readout that explains it.

            Outputs(["bad", "good"], "logits").decode(logits, label="good")

        Args:
            output: [1, name], or with a `place` [1, position, name].
            label: The class or value to explain in place of the predicted one, by its name or its number.
            against: One class to set it against, in place of all the others.
            score: One of `SCORES`.
            place: Where in a text the class is read.
        """
        require_choice("score", score, SCORES)
        predicted = self.prediction(output if place is None else output[:, place.position], label)
        readout: Readout
        if predicted.value is None:
            index = predicted.index if label is None else self.index_of(label)
            other = None if against is None else self.index_of(against)
            readout = _ClassReadout(self, predicted, index, other, score, place)
        elif against is None and score == SCORES[0]:
            name = self.names[predicted.index]
            about = f"the value of “{name}”" if len(self.names) > 1 else "the predicted value"
            readout = ValueReadout(Target(name, "value", about), predicted.value, predicted.index)
        else:
            raise InputError("This model gives values, which are explained as they are. Leave out score and against.")
        return Decoded(predicted, readout, context=predicted.every_output, settings={"label": readout.targets[0].label})

    def index_of(self, choice: object) -> int:
        """A column by its name, in any letter case, or by its number."""
        numbers = [str(index) for index in range(len(self.names))]
        if isinstance(choice, str):
            for spellings in (list(self.names), [name.casefold() for name in self.names], numbers):
                for wanted in (choice.strip(), choice.strip().casefold()):
                    if wanted in spellings:
                        return spellings.index(wanted)
        elif hasattr(choice, "__index__") and f"{choice}" in numbers:
            return numbers.index(f"{choice}")
        raise InputError(f"The model has no label {choice!r}. Choose one of: {', '.join(self.names[:20])}.")


@dataclass(eq=False)
class _ClassReadout(Readout):
    """One class or label: against all the others, or against one. With a `place`, the input is an `EncodedText`."""

    outputs: Outputs
    predicted: ClassPrediction
    index: int
    against: int | None
    kind: str  # of score
    place: Place | None = None

    def __post_init__(self) -> None:
        if self.against == self.index:
            raise InputError("A class cannot be explained against itself. Choose another class for against.")
        if self.against is not None and self.kind != "log_odds":
            raise InputError("One class against another is scored by log_odds. Leave out score or against.")
        label = name = self.outputs.names[self.index]
        is_predicted = name == self.predicted.label or name in (self.predicted.labels or ())
        noun = "rival label" if self.outputs.compete and not is_predicted else "label"
        about = self.place.about(name) if self.place else f"the {noun} “{name}”"
        if self.against is not None:
            other = self.outputs.names[self.against]
            label, about = f"{name} against {other}", f"{about} (compared with “{other}”)"
        self.targets = [Target(label, self.kind, about, is_predicted)]
        self.protected = self.anchors = self.place.anchors if self.place else ()
        self.outcomes_of = None if self.outputs.compete else self._own_outcomes

    def score(self, output: Tensor) -> Tensor:
        logits = self.outputs.logits(self._rows(output))
        chosen = logits[:, self.index, None]
        if self.against is not None:
            return chosen - logits[:, self.against, None]
        # A single column is the second class's logit, and its negative is the first's.
        if self.outputs.compete and (self.kind != "logit" or output.shape[-1] == 1):
            chosen = chosen - self._others(logits).logsumexp(1, keepdim=True)
        if self.kind == "probability":
            return chosen.sigmoid()
        return functional.logsigmoid(chosen) if self.kind == "log_probability" else chosen

    def margins(self, output: Tensor) -> Tensor:
        logits = self.outputs.logits(self._rows(output))
        runner_up = self._others(logits).amax(dim=1, keepdim=True) if self.outputs.compete else 0
        return logits[:, self.index, None] - runner_up

    def after_removal(self, encoded: Any, keep: Tensor) -> Sequence[tuple["_ClassReadout", Tensor]]:
        if self.place is None or not encoded.deletes:
            return [(self, encoded.run_keeping(keep))]
        rows = [output[:, row.place(self.place.position)] for row, output in encoded.run_retyped(keep, self.anchors)]
        return [(replace(self, place=None), torch.cat(rows))]

    def outcomes(self, encoded: Any, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        if self.place is None or probe or not encoded.deletes:
            rows = self._rows(encoded.run_keeping(keep, probe)).cpu().split(1)
        else:
            rows = encoded.rows_following(self.place.position, keep, self.anchors)
        return [_GONE if row is None else self._outcome(self.outputs.prediction(row)) for row in rows]

    def choices(self, encoded: Encoded, target: int, probe: Probe) -> Choices:
        output = encoded.run(encoded.inputs, probe)
        rows = output[0] if self.place else output
        choices = Choices(self.outputs.probabilities(rows), self.outputs.names.__getitem__, [self.index] * len(rows))
        return replace(choices, place=self.place.position) if self.place else replace(choices, places=["Output"])

    def places(self, target: int) -> Sequence[int]:
        return (self.place.position,) if self.place else ()

    def _rows(self, output: Tensor) -> Tensor:
        return output[:, self.place.position] if self.place else output

    def _others(self, logits: Tensor) -> Tensor:
        return torch.cat([logits[:, : self.index], logits[:, self.index + 1 :]], dim=1)

    def _outcome(self, new: ClassPrediction) -> Outcome:
        old = self.predicted
        holds = new.label == old.label if self.outputs.compete else new.labels == old.labels
        return Outcome(str(new), holds, prediction=new)

    def _own_outcomes(self, encoded: Encoded, keep: Tensor, target: int) -> list[Outcome]:
        """Where labels are independent, a change in another is no evidence about this one."""
        name, was_given = self.outputs.names[self.index], self.targets[0].is_predicted
        rows = torch.cat([read._rows(output) for read, output in self.after_removal(encoded, keep)])
        outcomes = []
        for chance in self.outputs.probabilities(rows)[:, self.index].tolist():
            holds, text = (chance > 0.5) == was_given, f"“{name}” ({percent(chance, rough=True)})"
            if was_given:
                gives = "still gives" if holds else "no longer gives"
            else:
                gives = "still does not give" if holds else "now gives"
            outcomes.append(Outcome(text, holds, f"the model {gives} {text}"))
        return outcomes


class ValueReadout(Readout):
    """One column of the output, which is `real` on the real input."""

    two_sided = True
    called = "the value"  # in an outcome

    def __init__(self, target: Target, real: float, column: int = 0) -> None:
        self.targets, self.real, self._column = [target], real, column

    def score(self, output: Tensor) -> Tensor:
        return output[:, self._column, None]

    def outcomes(self, encoded: Encoded, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        start = self.score(encoded.run_keeping(torch.zeros_like(keep[:1]))).item()
        values = self.score(encoded.run_keeping(keep, probe))[:, 0].tolist()
        change = f"{self.called} goes from {self.real:.4g} to"
        return [
            Outcome(f"{new}", keeps_most(value, start, self.real), f"{change} {new}", new)
            for value in values
            for new in [ClassPrediction.model_construct(value=value, index=self._column)]
        ]


def keeps_most(value: float, start: float, real: float) -> bool:
    """Whether a number still stands: it keeps most of the change from `start`, with every unit removed, to `real`."""
    change, rounding = real - start, _ROUNDING * abs(real)
    return abs(value - real) <= rounding if abs(change) <= rounding else (value - start) / change > MOST_OF_CHANGE


def outputs_of(config: Any, name: str, returns: str | None = None) -> Outputs:
    """Those of a Hugging Face head. Unless `returns` says otherwise, they are what transformers trains them to be."""
    labels = config.id2label or {}  # PVT's config may have none
    names = distinct([str(labels.get(index, f"LABEL_{index}")) for index in range(config.num_labels)])
    if returns is None and config.problem_type == "multi_label_classification":
        returns = "label_logits"
    elif returns is None:
        returns = "values" if config.problem_type == "regression" or len(names) == 1 else "logits"
    outputs = Outputs(names, returns)
    if outputs.compete and len(names) == 1:
        raise InputError(f"{name} has one output, so it has no classes that compete. Use label_logits or values.")
    return outputs


def distinct(names: Sequence[str]) -> list[str]:
    """A name that several columns share gets each one's number."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def proven_outputs(
    name: str,
    output: Tensor,
    rescaled: Callable[[float], Tensor],
    *,
    returns: str | None = None,
    class_names: Sequence[str] | None = None,
    vocabulary_sizes: Collection[int] = (),
) -> Outputs:
    """What a network's outputs are, as stated or as they prove, or else a `Question` on `returns`.

    Args:
        name: The network's.
        output: [row, column], on any input. A row is a position, a node or a whole input.
        rescaled: The same with every weight multiplied by a factor. Logits may happen to look like probabilities, but
            only real ones do so whatever the weights are. It is called only to tell the two apart.
        returns: What the user or the config states.
        class_names: They state that the outputs are about classes. Without them, columns go by their numbers.
        vocabulary_sizes: Outputs as wide as one of these score tokens.
    """
    columns = output.shape[1]
    if class_names is not None and (isinstance(class_names, str) or not hasattr(class_names, "__len__")):
        raise InputError("class_names must list a name for each output.")
    if returns is None:
        are_classes = len(class_names) > 1 if class_names is not None else columns > 1 and columns in vocabulary_sizes
        returns = _proven_kind(output, rescaled, are_classes=are_classes)
    if returns is None:
        raise _what_it_returns(name, output)
    count = 2 if columns == 1 and Outputs((), returns).compete else columns
    names = [str(one) for one in (range(count) if class_names is None else class_names)]
    if not len(set(names)) == len(names) == count:
        raise InputError(f"The network has {count} outputs, so class_names must list {count} different names.")
    return Outputs(names, returns)


def _proven_kind(output: Tensor, rescaled: Callable[[float], Tensor], *, are_classes: bool) -> str | None:
    """The `returns` that these numbers prove under any weights, or None where they leave a doubt."""

    def always(holds: Callable[[Tensor], bool]) -> bool:
        others = (rescaled(factor) for factor in _WEIGHT_FACTORS)
        return holds(output) and all(holds(other[~other.isnan().any(dim=1)]) for other in others)

    is_single = output.shape[1] == 1
    if not is_single and always(_sum_to_one):
        return "probabilities"
    if not is_single and always(lambda rows: _sum_to_one(rows.exp())):
        return "log_probabilities"
    if not are_classes:
        return None
    if output.any() and always(_are_shares):
        return "probabilities" if is_single else "label_probabilities"
    # One number that is never positive may be a logit, such as a negative distance, or a log-probability.
    return None if is_single and output.any() and always(lambda rows: _are_shares(rows.exp())) else "logits"


def _are_shares(rows: Tensor) -> bool:
    return bool(((rows >= 0) & (rows <= 1 + _ROUNDING)).all())


def _sum_to_one(rows: Tensor) -> bool:
    return _are_shares(rows) and bool(((rows.sum(dim=1) - 1).abs() < _HALF_ROUNDING).all())


def _what_it_returns(name: str, output: Tensor) -> Question:
    """Only the kinds that these numbers could be are offered."""
    is_single = output.shape[1] == 1
    choices = {
        "A value, such as a forecast" if is_single else "Values, such as forecasts": "values",
        "The logit of the second of two classes" if is_single else "Logits of classes that compete": "logits",
    }
    if not is_single:
        choices["Logits of independent labels"] = "label_logits"
    if _are_shares(output) and is_single:
        choices["The probability of the second of two classes"] = "probabilities"
    elif _are_shares(output):
        choices["Probabilities of independent labels"] = "label_probabilities"
    elif is_single and _are_shares(output.exp()):
        choices["The log-probability of the second of two classes"] = "log_probabilities"
    return Question(
        f"{name} gives numbers such as {_shown(output)}, and wrap cannot tell what they are.",
        "returns",
        choices,
    )


def _shown(output: Tensor) -> str:
    numbers = [f"{number:.4g}" for number in output[-1, :5].tolist()]
    return f"[{', '.join(numbers)}{', …' if output.shape[1] > 5 else ''}]"
