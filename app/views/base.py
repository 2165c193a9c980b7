"""What pages and reports need to know about a result. A task's own view overrides only what differs from these two."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from heedmap.app.figures.attention import At
from heedmap.app.figures.blocks import Block, Chart, Heading, Headline, Html, Note, Table, Tone, number
from heedmap.app.figures.charts import marked_bars
from heedmap.app.figures.text import Text, painted_result
from heedmap.app.figures.theme import legend, marks_of, one_line, strongest
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps, EdgeAttention
from heedmap.attribution.wording import percent
from heedmap.models.core.registry import display_of, task_named
from heedmap.models.core.schema import ClassPrediction
from heedmap.models.tasks.classify.schema import ClassContext

MOST_BARS, MOST_ROWS = 15, 8
LONGEST_NAME = 90


class View:
    """One result in words and pictures. It reads only the result, so that it works with no model.

    As it stands it serves any task: texts are painted, and other units are ranked in a bar chart.
    """

    # Hugging Face models are large, so this gives the prediction and a first look while the chosen method runs.
    quick_method = "gradient_attention"
    attention_on_request = False
    has_verdict = True  # its results can be checked

    def __init__(self, result: Explanation) -> None:
        self.result = result

    @cached_property
    def display(self) -> Any:
        """The result with the types of its task, which a task's view declares."""
        return display_of(self.result)

    def nouns(self) -> str:
        """What the units are called: "words", "edges"."""
        return str(self.result.settings.get("units", "words")) if self.texts() else "units"

    def input_name(self) -> str:
        """What was explained, in a few words: the title of a report's entry."""
        if texts := self.texts():
            title = next(iter(texts.values())).text
        else:
            plain = {name: value for name, value in self.result.inputs.items() if isinstance(value, str | int | float)}
            title = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in plain.items())
        return one_line(title, LONGEST_NAME) if title.strip() else self.headline().text

    def unit_name(self, unit: int) -> str:
        """A unit in words, for lists."""
        return self.result.units[unit].label

    def explained(self, target: int) -> str:
        """Completes "This shows ...": "the answer's start and end logits"."""
        found = self.result.targets[target]
        return f"the {found.score_kind.replace('_', ' ')} of “{found.label}”"

    def holding(self) -> tuple[str, str]:
        """What enough evidence does, and what its removal does."""
        return "keeps the prediction", "changes the prediction"

    def deletes(self) -> bool:
        """Whether a unit that is removed is really deleted, and not replaced."""
        return self.result.settings.get("baseline") == "delete"

    @staticmethod
    def tone(verdict: Tone, reason: str) -> Tone:
        """In which the challenge's verdict is drawn."""
        return verdict

    def texts(self) -> Mapping[str, Text]:
        """For text tasks, each kind of unit's string. It turns on painted text, here and in the attention view."""
        inputs = self.result.inputs
        fields = [field for field in task_named(self.result.task).texts if inputs.get(field.name)]
        return {field.name: Text(field.label, inputs[field.name]) for field in fields}

    def headline(self) -> Headline:
        if prediction := self.result.prediction:
            return Headline("Prediction", ", ".join(f"{name}: {_rounded(value)}" for name, value in prediction.items()))
        first = self.result.targets[0]
        return Headline("Explained", first.label, f"{first.score_kind} {first.score:.3g}")

    def marked_output(self, target: int) -> Html | None:
        """To stand in the headline's place. In a page, a click on an element with `data-target` chooses that target."""
        return None

    def findings(self, target: int) -> list[Note]:
        """What the values come to, in words, above the evidence and in a terminal."""
        return []

    def evidence(self, target: int, level: str = "words") -> list[Block]:
        """The values on the user's own input."""
        if texts := self.texts():
            return [painted_result(self.result, target, texts, level)]
        marks = marks_of(self.result, target)
        shown = {unit: marks[unit] for unit in strongest(marks, MOST_BARS)}
        figure = marked_bars([self.unit_name(unit) for unit in shown], [*shown.values()], signed=self.result.signed)
        count = f"{len(shown)} of {len(marks):,} {self.nouns()} are shown, the strongest first."
        rest = [Note(count + self.unmeasured_count(target))] if len(marks) > len(shown) else []
        return [Chart(figure, "Largest values"), *legend(shown.values()), *rest]

    def compared(self, target: int) -> list[Block]:
        """The part of the evidence that differs from one method or baseline to the next."""
        return self.evidence(target)

    def details(self, target: int) -> list[Block]:
        """Whatever else belongs under the evidence, in the page and the report."""
        return []

    def attention(self) -> list[Block] | None:
        """The task's own drawing of its attention. With None, its maps are drawn head by head."""
        return None

    def head_on_input(self, maps: AttentionMaps, at: At) -> list[Block]:
        """One head's attention on an input that is not text, above that head's map."""
        return []

    def head_on_edges(self, layer: EdgeAttention, head: int | None) -> list[Block]:
        """One head's attention on a graph, or with None the mean of the layer's heads."""
        return []

    def strongest_table(self, target: int, title: str, most: int = MOST_BARS) -> Table:
        marks, rows = marks_of(self.result, target), []
        for unit in strongest(marks, most):
            name = self.unit_name(unit) + " · evidence" * ("evidence" in marks[unit].states)
            rows.append([name, marks[unit].text(self.result.signed)])
        return Table([title, "Value"], rows)

    def unmeasured_count(self, target: int) -> str:
        """A sentence to follow another, where a list leaves units out that a reader would take for weak."""
        count = len(self.result.targets[target].unmeasured)
        verb = "was" if count == 1 else "were"
        return f" {count:,} of the {len(self.result.units):,} {self.nouns()} {verb} not measured." if count else ""


class ClassView(View):
    """A class, independent labels or a value, whatever the input is."""

    noun, plural = "Label", "labels"  # of what the model chooses among

    @cached_property
    def prediction(self) -> ClassPrediction:
        return ClassPrediction.checked(self.result.prediction)

    @cached_property
    def outputs(self) -> ClassContext:
        """Each class's probability, or each of a regression's values."""
        return ClassContext.checked(self.result.context)

    def title(self) -> str:
        """What stands above a predicted class."""
        return self.noun

    def explained(self, target: int) -> str:
        found = self.result.targets[target]
        return score_of(found.score_kind, found.label)

    def headline(self) -> Headline:
        prediction, probabilities = self.prediction, self.outputs.probabilities
        if prediction.value is not None:
            return Headline("Value", prediction.text)
        if prediction.labels is None:
            return Headline(self.title(), prediction.text, f"Probability {percent(prediction.probability or 0)}")
        likeliest = self._likeliest(max(len(prediction.labels), 1))
        chances = ", ".join(f"{label} {percent(probabilities[label])}" for label in likeliest)
        return Headline("Labels", prediction.text, chances if prediction.labels else f"The likeliest is {chances}")

    def details(self, target: int) -> list[Block]:
        if len(self.outputs.values) > 1:
            return [Heading("Every output"), Table(["Output", "Value"], list(self.outputs.values.items()))]
        return self.probability_table(self._likeliest(MOST_ROWS))

    def probability_table(self, labels: list[str]) -> list[Block]:
        rows = [[label, percent(self.outputs.probabilities[label])] for label in labels]
        return [Heading(f"The most likely {self.plural}"), Table([self.noun, "Probability"], rows)] if rows else []

    def _likeliest(self, most: int) -> list[str]:
        probabilities = self.outputs.probabilities
        return sorted(probabilities, key=lambda label: -probabilities[label])[:most]


def score_of(score_kind: str, label: str) -> str:
    """In words: "the log-odds of “positive”"."""
    if score_kind == "value" and label in ("value", "LABEL_0"):  # transformers' name for an output that has none
        return "the model's value"
    return f"the {score_kind.replace('_', '-')} of “{label}”"


def _rounded(value: object) -> str:
    """A field of a prediction, with its floats at three significant digits."""
    if isinstance(value, Mapping):
        return f"({', '.join(f'{name}: {_rounded(item)}' for name, item in value.items())})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_rounded, value))}]"
    return number(value) if isinstance(value, float) else str(value)
