"""Predictions as columns, and whether they agree with a label. A family's own `JUDGE` is in its module `judge`."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar

import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.batch.scoring import Scoring
from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.display import NO_LABEL, ClassPrediction
from heedmap.models.families import family_named
from heedmap.models.family import OPTIONS

LONGEST_INPUT = 200


class Judge(Scoring):
    """As it stands, it serves any wrapped model, by the `label` and `probability` of its prediction, if it has them."""

    fields: ClassVar[Mapping[str, pa.DataType]] = {}
    measures: ClassVar[Mapping[str, pa.DataType]] = {}
    predicted = "label"

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {**self.fields, **self.measures}

    def settings(self, task: str) -> Collection[str]:
        fields = family_named(task).inputs
        return [
            *OPTIONS,
            *(field.name for field in fields if (field.choices or field.choices_from) and not field.names_file),
        ]

    def describe(self, result: Explanation) -> Row:
        text = " ".join(self.input(result).split())
        return {
            **{name: result.prediction.get(name) for name in self.fields},
            "input": text if len(text) <= LONGEST_INPUT else text[: LONGEST_INPUT - 1] + "…",
            "prediction": self.prediction(result),
            "confidence": self.confidence(result),
            "features": [self.feature(result, unit) for unit in result.units],
        }

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None or self.predicted not in result.prediction:
            return {}
        return {"correct": plain(self.prediction(result)) in map(plain, truths_in(label))}

    def input(self, result: Explanation) -> str:
        """What stands for the whole input in a table: its texts, as far as they fit."""
        texts = [result.inputs.get(field.name) for field in family_named(result.task).texts]
        return " | ".join(filter(None, texts)) or ", ".join(map(str, result.inputs.values()))

    def prediction(self, result: Explanation) -> str:
        return str(result.prediction.get(self.predicted, result.targets[0].label))

    def confidence(self, result: Explanation) -> float | None:
        probability = result.prediction.get("probability")
        return float(probability) if isinstance(probability, Real) else None

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """The name under which a unit is pooled with its like in other inputs."""
        return unit.label.casefold() if "start" in unit.details else unit.label


class ClassJudge(Judge):
    """For one class, for independent labels and for a regression's value."""

    fields: ClassVar = {"index": pa.int64(), "probability": pa.float64(), "value": pa.float64()}
    measures: ClassVar = {"absolute_error": pa.float64()}
    subject = "the prediction"

    def classes(self, result: Explanation) -> list[str]:
        return list(result.context.get("probabilities", ()))

    def prediction(self, result: Explanation) -> str:
        return ClassPrediction.model_validate(result.prediction).text

    def confidence(self, result: Explanation) -> float | None:
        """Independent labels have no one probability."""
        return None if "labels" in result.prediction else super().confidence(result)

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None:
            return {}
        prediction, classes = ClassPrediction.model_validate(result.prediction), self.classes(result)
        if prediction.value is not None:
            return {"absolute_error": abs(prediction.value - _number(label))}
        if prediction.labels is None:
            truths = _classes_named(truths_in(label), classes)
            return {"label": " | ".join(truths), "correct": prediction.label in truths}
        names = truths_in(label)
        if len(names) == 1 and plain(names[0]) not in map(plain, classes):  # a table's cell holds them all
            names = [] if plain(names[0]) in ("", "none", plain(NO_LABEL)) else re.split(r"\s*[|;,]\s*", names[0])
        if _is_multi_hot(names, classes):
            names = [name for name, mark in zip(classes, names, strict=True) if plain(mark) == "1"]
        truths = sorted(set(_classes_named(names, classes)))
        return {"label": " | ".join(truths) or NO_LABEL, "correct": truths == sorted(prediction.labels)}


def judge_for(task: str) -> Judge:
    judge: Judge = family_named(task).part("judge", "JUDGE", Judge())
    return judge


def _is_multi_hot(marks: Sequence[str], classes: Sequence[str]) -> bool:
    """A 0 or 1 for each label. Of two labels, the whole numbers 0 and 1 are their indices instead."""
    return len(marks) == len(classes) and set(map(plain, marks)) <= {"0", "1"} and sorted(marks) != ["0", "1"]


def _classes_named(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """A label that is none of the classes is refused, since counting it as wrong would slander the model."""
    by_index = {str(index): name for index, name in enumerate(classes)}
    known = by_index | {plain(name): name for name in classes} | {name: name for name in classes}
    if unknown := [name for name in names if name not in known and plain(name) not in known]:
        raise InputError(
            f"The label {unknown[0][:40]!r} is none of the model's classes. "
            f"Use one of {', '.join(classes[:20])}, or its index."
        )
    return [known.get(name) or known[plain(name)] for name in names]


def _number(label: Any) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(label)):
            return number
    raise InputError(f"This model gives a value, and the label {str(label)[:40]!r} is not a number such as 3.5.")


def truths_in(label: Any) -> list[str]:
    truths = label if isinstance(label, list | tuple) else [label]
    if any(truth is None or isinstance(truth, Mapping | list | tuple) for truth in truths):
        raise InputError("A label must be text, a number, or a list of these.")
    return [str(truth) for truth in truths]


def plain(text: str) -> str:
    name = " ".join(text.casefold().replace("_", " ").split()).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(name, name)
