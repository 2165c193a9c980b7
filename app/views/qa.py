"""The view of an answer that was found in a passage."""

from collections.abc import Mapping

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.text import Text
from heedmap.app.views.base import View
from heedmap.attribution.wording import percent
from heedmap.models.tasks.qa.schema import Answer, QADisplay

SCORES = {"span_logit": "start and end logits"}
NO_ANSWER = "No answer"
UNSURE_BELOW = 0.2


def name_of(answer: Answer) -> str:
    return " ".join(answer.answer.split()) or NO_ANSWER


class QAView(View):
    display: QADisplay

    def explained(self, target: int) -> str:
        span, score_kind = self.display.context.explained, self.result.targets[target].score_kind
        score = SCORES.get(score_kind, score_kind.replace("_", "-"))
        return f"the {score} of “{name_of(span)}”" if span.answer else "the score of giving no answer"

    def holding(self) -> tuple[str, str]:
        answer = self.display.prediction
        is_own = self.display.context.explained == answer
        what = "the answer" if is_own else f"the model's own answer, “{name_of(answer)}”"
        return f"keeps {what}", f"changes {what}"

    def texts(self) -> Mapping[str, Text]:
        texts, span = self.display.inputs, self.display.context.explained
        return {
            "question": Text("Question", texts.question),
            "passage": Text("Passage", texts.passage, (span.start, span.end)),
        }

    def headline(self) -> Headline:
        answer = self.display.prediction
        doubt = ", so the model is unsure" if answer.probability < UNSURE_BELOW else ""
        return Headline("Answer", name_of(answer), f"Probability {percent(answer.probability)}{doubt}")

    def evidence(self, target: int, level: str = "words") -> list[Block]:
        notes: list[Block] = []
        span, window = self.display.context.explained, self.display.context.window
        if span != self.display.prediction:
            other = f"“{name_of(span)}” (probability {percent(span.probability)})"
            notes.append(Note(f"This explains {other}, not the model's own answer.", "remark"))
        if window.count > 1:
            part = (
                f"All {len(self.display.inputs.passage):,} characters were read, in {window.count} overlapping parts. "
                f"Only part {window.number} is attributed: characters {window.start:,} to {window.end:,}."
            )
            notes.append(Note(part))
        return [*notes, *super().evidence(target, level)]

    def details(self, target: int) -> list[Block]:
        rows = [
            [
                name_of(answer),
                percent(answer.probability),
                f"{answer.start:,} to {answer.end:,}" if answer.answer else None,
            ]
            for answer in (self.display.prediction, *self.display.context.runners_up)
        ]
        return [Heading("The answer and its runners-up"), Table(["Answer", "Probability", "Characters"], rows)]
