"""A chat model's answers in a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.batch.judges import Judge, truths_in
from heedmap.models.tasks.chat.schema import citations, question_of
from heedmap.models.tasks.qa.metrics import f1, holds_answer

RESTING = "Sentences that rest on the documents"


class ChatJudge(Judge):
    fields: ClassVar = {"output": pa.string()}
    measures: ClassVar = {
        "f1": pa.float64(),
        "sentences": pa.int64(),
        "resting_sentences": pa.int64(),
        "top_source": pa.string(),
    }
    predicted, accuracy, nouns, subject = "output", "Holds the right answer", "sources", "the answer"
    remark = "An answer is right if the label's words are in it."
    has_classes = False
    shares = ("F1",)
    probabilities: ClassVar = {}
    listed: ClassVar = {"sentences": "Sentences", "resting_sentences": "From the documents"}

    def describe(self, result: Explanation) -> Row:
        reliance = [sentence["reliance"] for sentence in result.context["sentences"]]
        targets = sorted(range(len(reliance)), key=lambda target: -reliance[target])
        source = next((result.units[unit].label for target in targets for unit in citations(result, target)), None)
        return super().describe(result) | counted(result.context) | {"top_source": source}

    def mark(self, result: Explanation, label: Any) -> Row:
        return marked(result.prediction["output"], label)

    def input(self, result: Explanation) -> str:
        return question_of(result.inputs)

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """An answer that rests on no document leans on none, whatever small values they have."""
        is_source = not unit.details.get("question") and counted(result.context)["resting_sentences"]
        return " ".join(unit.label.split()) if is_source else None

    def metrics(self, marked: pd.DataFrame) -> dict[str, float]:
        return {"F1": marked["f1"].mean()}

    def unlabelled_shares(self, explained: pd.DataFrame) -> dict[str, float]:
        return {RESTING: explained["resting_sentences"].sum() / explained["sentences"].sum()}


def counted(context: Mapping[str, Any]) -> Row:
    resting = [sentence["rests_on_documents"] for sentence in context["sentences"]]
    return {"sentences": len(resting), "resting_sentences": sum(resting)}


def marked(answer: str, label: Any) -> Row:
    """A chat model has no one way to say that there is no answer, so a question that has none is not marked."""
    truths: Sequence[str] = () if label is None else truths_in(label)
    return {"correct": holds_answer(answer, truths), "f1": f1(answer, truths)} if truths else {}


JUDGE = ChatJudge()
