"""A question-answering result."""

from collections.abc import Mapping
from typing import Any

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.painted_text import Text
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.wording import percent

NO_ANSWER = "No answer"
UNSURE_BELOW = 0.2


def name_of(answer: Mapping[str, Any]) -> str:
    return " ".join(answer["answer"].split()) or NO_ANSWER


def chance_of(answer: Mapping[str, Any]) -> str:
    return percent(answer["probability"])


def explains_prediction(result: Explanation) -> bool:
    return bool(result.context["explained"] == result.prediction)


class QAView(View):
    title = "Question answering"
    first_hub_method = "gradient_attention"

    def headline(self, result: Explanation) -> Headline:
        answer = result.prediction
        doubt = ", so the model is unsure" if answer["probability"] < UNSURE_BELOW else ""
        return Headline("Answer", name_of(answer), f"Probability {chance_of(answer)}{doubt}")

    def nouns(self, result: Explanation) -> str:
        return str(result.settings["units"])

    def explained(self, result: Explanation, target: int) -> str:
        span = result.context["explained"]
        if not span["answer"]:
            return "the score of giving no answer"
        return f"the start and end logits of “{name_of(span)}”"

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        span = result.context["explained"]
        return {
            "question": Text("Question", result.inputs["question"]),
            "passage": Text("Passage", result.inputs["passage"], (span["start"], span["end"])),
        }

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        notes: list[Block] = []
        span, window = result.context["explained"], result.context["window"]
        if not explains_prediction(result):
            other = f"This explains “{name_of(span)}” (probability {chance_of(span)}), not the model's own answer."
            notes.append(Note(other, "remark"))
        if window["count"] > 1:
            part = (
                f"All {len(result.inputs['passage']):,} characters were read, in {window['count']} overlapping parts. "
                f"Only part {window['number']} is attributed: characters {window['start']:,} to {window['end']:,}."
            )
            notes.append(Note(part))
        return [*notes, *super().evidence(result, target, level)]

    def details(self, result: Explanation, target: int) -> list[Block]:
        answers = [result.prediction, *result.context["runners_up"]]
        rows = [
            [
                name_of(one),
                chance_of(one),
                f"{one['start']:,} to {one['end']:,}" if one["answer"] else None,
            ]
            for one in answers
        ]
        return [Heading("The answer and its runners-up"), Table(["Answer", "Probability", "Characters"], rows)]

    def holding(self, result: Explanation) -> tuple[str, str]:
        if explains_prediction(result):
            return "keeps the answer", "changes the answer"
        name = name_of(result.context["explained"])
        return f"makes “{name}” the answer", f"leaves “{name}” behind another answer"


VIEW = QAView()
