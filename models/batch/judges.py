"""Each task's predictions as columns, and whether they agree with a label."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.tasks.qa.metrics import exact_match, f1

LONGEST_INPUT = 200
RISK_THRESHOLD = 0.5
OUTCOMES = {"1": True, "yes": True, "0": False, "no": False}


class Judge:
    """As it stands, it serves any wrapped model, by the `label` and `probability` of its prediction, if it has them."""

    fields: ClassVar[Mapping[str, pa.DataType]] = {}
    measures: ClassVar[Mapping[str, pa.DataType]] = {}
    shown = "text"  # the input that stands for the whole in a table
    predicted = "label"

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {**self.fields, **self.measures}

    def describe(self, result: Explanation) -> Row:
        text = " ".join(self.input(result).split())
        return {
            **{name: result.prediction[name] for name in self.fields},
            "input": text if len(text) <= LONGEST_INPUT else text[: LONGEST_INPUT - 1] + "…",
            "prediction": self.prediction(result),
            "confidence": self.confidence(result),
            "features": [self.feature(result, unit) for unit in result.units],
        }

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None or self.predicted not in result.prediction:
            return {}
        return {"correct": _plain(self.prediction(result)) in map(_plain, _truths(label))}

    def input(self, result: Explanation) -> str:
        return str(result.inputs.get(self.shown, ", ".join(map(str, result.inputs.values()))))

    def prediction(self, result: Explanation) -> str:
        return str(result.prediction.get(self.predicted, result.targets[0].label))

    def confidence(self, result: Explanation) -> float | None:
        probability = result.prediction.get("probability")
        return float(probability) if isinstance(probability, Real) else None

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """The name under which a unit is pooled with its like in other inputs."""
        return unit.label.casefold() if "start" in unit.details else unit.label


class ClassJudge(Judge):
    fields: ClassVar = {"index": pa.int64(), "probability": pa.float64()}

    def classes(self, result: Explanation) -> list[str]:
        return list(result.context["probabilities"])

    def mark(self, result: Explanation, label: Any) -> Row:
        """A label that is none of the classes is refused, since counting it as wrong would slander the model."""
        if label is None:
            return {}
        classes = self.classes(result)
        by_index = {str(at): name for at, name in enumerate(classes)}
        known = by_index | {_plain(name): name for name in classes} | {name: name for name in classes}
        truths = [known.get(truth, known.get(_plain(truth))) for truth in _truths(label)]
        if None in truths:
            raise InputError(
                f"The label {str(label)[:40]!r} is none of the model's classes. "
                f"Use one of {', '.join(classes[:20])}, or its index."
            )
        return {"label": " | ".join(map(str, truths)), "correct": self.prediction(result) in truths}


class NodeJudge(ClassJudge):
    def classes(self, result: Explanation) -> list[str]:
        return list(result.context["classes"])

    def mark(self, result: Explanation, label: Any) -> Row:
        """An input with no label of its own takes its node's, where the graph has labels that the model knows."""
        own = result.context["nodes"]["label"][0]
        return super().mark(result, own if label is None and own in self.classes(result) else label)

    def input(self, result: Explanation) -> str:
        title = result.context["nodes"]["title"][0]
        return f"node {result.inputs['node']}" + (f": {title}" if title else "")

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Few edges reach two of the nodes explained, so an edge counts for the node that it comes from."""
        if unit.kind == "feature":
            return unit.label
        node = unit.details["source" if unit.kind == "edge" else "node"]
        return "the node itself" if node == result.inputs["node"] else f"node {node}"


class AnswerJudge(Judge):
    fields: ClassVar = {"answer": pa.string(), "start": pa.int64(), "end": pa.int64(), "probability": pa.float64()}
    measures: ClassVar = {"f1": pa.float64()}
    shown, predicted = "question", "answer"

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None:
            return {}
        answer, truths = result.prediction["answer"], _truths(label)
        return {"correct": bool(exact_match(answer, truths)), "f1": f1(answer, truths)}

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return unit.label.casefold() + " (question)" * (unit.kind == "question")


class OutputJudge(Judge):
    fields: ClassVar = {"output": pa.string()}
    shown, predicted = "source", "output"

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None or result.inputs.get("output") is not None:
            return {}  # a forced output is not the model's own, so it is neither right nor wrong
        # Spaces do not count, since our own models put one between all symbols: 0101 is written "0 1 0 1".
        output, *truths = ("".join(text.split()) for text in (result.prediction["output"], *_truths(label)))
        return {"correct": output in truths}

    def confidence(self, result: Explanation) -> float | None:
        """The probability of the whole output, where all of it was explained."""
        if result.inputs.get("token") is not None:
            return None
        scores = [target.score for target in result.targets]
        return math.prod(scores) if result.targets[0].score_kind == "probability" else math.exp(sum(scores))

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return super().feature(result, unit) if unit.kind == "source" else None


class RiskJudge(Judge):
    fields: ClassVar = {"risk": pa.float64(), "risk_before": pa.float64()}
    measures: ClassVar = {"outcome": pa.bool_()}

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None:
            return {}
        if (outcome := OUTCOMES.get(_plain(str(label)))) is None:
            raise InputError(f"The label {str(label)[:40]!r} is not an outcome. Use 1 or 0.")
        truth = str(int(outcome))
        return {"label": truth, "outcome": outcome, "correct": truth == self.prediction(result)}

    def input(self, result: Explanation) -> str:
        return f"{len(result.units):,} observations in the window"

    def prediction(self, result: Explanation) -> str:
        return str(int(result.prediction["risk"] >= RISK_THRESHOLD))

    def confidence(self, result: Explanation) -> float | None:
        return max(result.prediction["risk"], 1 - result.prediction["risk"])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return unit.details["code"]


JUDGES = {"qa": AnswerJudge, "classify": ClassJudge, "seq2seq": OutputJudge, "graph": NodeJudge, "risk": RiskJudge}


def judge_for(task: str) -> Judge:
    return JUDGES.get(task, Judge)()


def _truths(label: Any) -> list[str]:
    truths = label if isinstance(label, list | tuple) else [label]
    if any(truth is None or isinstance(truth, Mapping | list | tuple) for truth in truths):
        raise InputError("A label must be text, a number, or a list of these.")
    return [str(truth) for truth in truths]


def _plain(text: str) -> str:
    name = " ".join(text.casefold().replace("_", " ").split()).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(name, name)
