"""Generated outputs in a batch."""

import math
from typing import Any, ClassVar

import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.batch.judges import Judge, truths_in


class OutputJudge(Judge):
    fields: ClassVar = {"output": pa.string()}
    predicted, accuracy, nouns, subject = "output", "Exact match", "source words or symbols", "the output given"
    has_classes = False

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None or result.inputs.get("output") is not None:
            return {}  # a forced output is not the model's own, so it is neither right nor wrong
        # Spaces do not count, since our own models put one between all symbols: 0101 is written "0 1 0 1".
        output, *truths = ("".join(text.split()) for text in (result.prediction["output"], *truths_in(label)))
        return {"correct": output in truths}

    def confidence(self, result: Explanation) -> float | None:
        """The probability of the whole output, where all of it was explained."""
        if result.inputs.get("token") is not None:
            return None
        scores = [target.score for target in result.targets]
        return math.prod(scores) if result.targets[0].score_kind == "probability" else math.exp(sum(scores))

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return super().feature(result, unit) if unit.kind == "source" else None


JUDGE = OutputJudge()
