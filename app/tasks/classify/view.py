"""How a text classifier's result is shown."""

from collections.abc import Mapping

from heedmap.app.figures.blocks import Block, Headline
from heedmap.app.figures.painted_text import Text
from heedmap.app.views.base import View
from heedmap.app.views.classes import class_headline, outputs_table, score_of
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.classify.schema import ClassifyDisplay


class ClassifyView(View):
    def headline(self, result: Explanation) -> Headline:
        display = ClassifyDisplay.of(result)
        return class_headline(display.prediction, display.context.probabilities, "Label")

    def explained(self, result: Explanation, target: int) -> str:
        return score_of(result.targets[target].score_kind, result.targets[target].label)

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        texts, hypothesis = super().texts(result), ClassifyDisplay.of(result).context.hypothesis
        return texts if hypothesis is None else {**texts, "text_pair": Text("Hypothesis", hypothesis)}

    def details(self, result: Explanation, target: int) -> list[Block]:
        context = ClassifyDisplay.of(result).context
        return outputs_table(context.probabilities, context.values, "Label", "labels")


VIEW = ClassifyView()
