"""Each task's predictions as columns, and whether they agree with a label."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.qa.metrics import exact_match, f1

LONGEST_INPUT = 200
RISK_THRESHOLD = 0.5
YES, NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


class Judge:
    """As it stands, it serves classifiers of text and any wrapped model."""

    fields: ClassVar[Mapping[str, pa.DataType]] = {"index": pa.int64(), "probability": pa.float64()}
    measures: ClassVar[Mapping[str, pa.DataType]] = {}
    shown = "text"  # the input that stands for the whole in a table
    predicted = "label"

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {**self.fields, **self.measures}

    def describe(self, result: Explanation) -> Row:
        text = " ".join(self.input(result).split())
        return {
            **{name: result.prediction.get(name) for name in self.fields},
            "input": text if len(text) <= LONGEST_INPUT else text[: LONGEST_INPUT - 1] + "…",
            "prediction": self.prediction(result),
            "confidence": self.confidence(result),
            "features": [self.feature(unit) for unit in result.units],
        }

    def mark(self, result: Explanation, label: Any) -> Row:
        """A class is named by its name, in any letter case, or by its index."""
        names = {_class_name(truth) for truth in _truths(label)}
        predicted = _class_name(self.prediction(result))
        by_index = not predicted.isdecimal() and str(result.prediction.get("index")) in names
        return {"correct": predicted in names or by_index}

    def input(self, result: Explanation) -> str:
        return str(result.inputs.get(self.shown, ", ".join(map(str, result.inputs.values()))))

    def prediction(self, result: Explanation) -> str:
        return str(result.prediction.get(self.predicted, result.targets[0].label))

    def confidence(self, result: Explanation) -> float | None:
        return result.prediction.get("probability")

    def feature(self, unit: Unit) -> str | None:
        """The name under which a unit is pooled with its like in other inputs."""
        return unit.label.casefold() if "start" in unit.details else unit.label


class AnswerJudge(Judge):
    fields: ClassVar = {"answer": pa.string(), "start": pa.int64(), "end": pa.int64(), "probability": pa.float64()}
    measures: ClassVar = {"f1": pa.float64()}
    shown, predicted = "question", "answer"

    def mark(self, result: Explanation, label: Any) -> Row:
        answer, truths = result.prediction["answer"] or "", _truths(label)
        return {"correct": bool(exact_match(answer, truths)), "f1": f1(answer, truths)}


class OutputJudge(Judge):
    fields: ClassVar = {"output": pa.string()}
    shown, predicted = "source", "output"

    def mark(self, result: Explanation, label: Any) -> Row:
        if result.inputs.get("output") is not None:
            return {}  # a forced output is not the model's own, so it is neither right nor wrong
        return {"correct": result.prediction["output"].split() in [truth.split() for truth in _truths(label)]}

    def confidence(self, result: Explanation) -> float | None:
        """The probability of the whole output."""
        scores = [target.score for target in result.targets]
        return math.prod(scores) if result.targets[0].score_kind == "probability" else math.exp(sum(scores))

    def feature(self, unit: Unit) -> str | None:
        return super().feature(unit) if unit.kind == "source" else None


class NodeJudge(Judge):
    def input(self, result: Explanation) -> str:
        return f"node {result.inputs.get('node')}"


class RiskJudge(Judge):
    fields: ClassVar = {"risk": pa.float64(), "risk_before": pa.float64()}
    measures: ClassVar = {"outcome": pa.bool_()}

    def mark(self, result: Explanation, label: Any) -> Row:
        word = str(label).strip().casefold()
        if word not in YES + NO:
            raise InputError(f"The label {str(label)[:40]!r} is not an outcome. Use 1 or 0.")
        return {"outcome": word in YES, "correct": (word in YES) == (result.prediction["risk"] >= RISK_THRESHOLD)}

    def input(self, result: Explanation) -> str:
        return f"{len(result.units):,} observations in the window"

    def prediction(self, result: Explanation) -> str:
        return str(int(result.prediction["risk"] >= RISK_THRESHOLD))

    def confidence(self, result: Explanation) -> float | None:
        return max(result.prediction["risk"], 1 - result.prediction["risk"])

    def feature(self, unit: Unit) -> str | None:
        return str(unit.details["code"])


def judge_for(task: str) -> Judge:
    return {"qa": AnswerJudge, "seq2seq": OutputJudge, "graph": NodeJudge, "risk": RiskJudge}.get(task, Judge)()


def _truths(label: Any) -> list[str]:
    truths = label if isinstance(label, list | tuple) else [label]
    if any(truth is None or isinstance(truth, Mapping | list | tuple) for truth in truths):
        raise InputError("A label must be text, a number, or a list of these.")
    return [str(truth) for truth in truths]


def _class_name(text: str) -> str:
    name = " ".join(text.casefold().replace("_", " ").split()).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(name, name)
