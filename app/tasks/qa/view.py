"""A question-answering result."""

from collections.abc import Mapping

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.painted_text import Text
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.wording import percent
from heedmap.models.tasks.qa.schema import QADisplay, ScoredAnswer

SCORES = {"span_logit": "start and end logits"}
NO_ANSWER = "No answer"
UNSURE_BELOW = 0.2


def name_of(answer: ScoredAnswer) -> str:
    return " ".join(answer.answer.split()) or NO_ANSWER


def chance_of(answer: ScoredAnswer) -> str:
    return percent(answer.probability)


def explains_prediction(result: Explanation) -> bool:
    display = QADisplay.of(result)
    return display.context.explained == display.prediction


class QAView(View):
    def headline(self, result: Explanation) -> Headline:
        answer = QADisplay.of(result).prediction
        doubt = ", so the model is unsure" if answer.probability < UNSURE_BELOW else ""
        return Headline("Answer", name_of(answer), f"Probability {chance_of(answer)}{doubt}")

    def nouns(self, result: Explanation) -> str:
        return QADisplay.of(result).settings.units

    def explained(self, result: Explanation, target: int) -> str:
        span, score_kind = QADisplay.of(result).context.explained, result.targets[target].score_kind
        score = SCORES.get(score_kind, score_kind.replace("_", "-"))
        return f"the {score} of “{name_of(span)}”" if span.answer else "the score of giving no answer"

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        display = QADisplay.of(result)
        texts, span = display.texts, display.context.explained
        return {
            "question": Text("Question", texts.question),
            "passage": Text("Passage", texts.passage, (span.start, span.end)),
        }

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        notes: list[Block] = []
        display = QADisplay.of(result)
        span, window = display.context.explained, display.context.window
        if not explains_prediction(result):
            other = f"This explains “{name_of(span)}” (probability {chance_of(span)}), not the model's own answer."
            notes.append(Note(other, "remark"))
        if window.count > 1:
            part = (
                f"All {len(display.texts.passage):,} characters were read, in {window.count} overlapping parts. "
                f"Only part {window.number} is attributed: characters {window.start:,} to {window.end:,}."
            )
            notes.append(Note(part))
        return [*notes, *super().evidence(result, target, level)]

    def details(self, result: Explanation, target: int) -> list[Block]:
        display = QADisplay.of(result)
        rows = [
            [name_of(answer), chance_of(answer), f"{answer.start:,} to {answer.end:,}" if answer.answer else None]
            for answer in (display.prediction, *display.context.runners_up)
        ]
        return [Heading("The answer and its runners-up"), Table(["Answer", "Probability", "Characters"], rows)]

    def holding(self, result: Explanation) -> tuple[str, str]:
        if explains_prediction(result):
            return "keeps the answer", "changes the answer"
        own = f"the model's own answer, “{name_of(QADisplay.of(result).prediction)}”"
        return f"keeps {own}", f"changes {own}"


VIEW = QAView()
