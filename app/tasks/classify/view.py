"""How a text classifier's result is shown."""

from collections.abc import Mapping

from heedmap.app.figures.blocks import Block, Heading, Headline, Table
from heedmap.app.figures.markup import percent
from heedmap.app.figures.painted_text import Text
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation

MOST_LABELS = 8


class ClassifyView(View):
    title = "Text classification"
    first_hub_method = "gradient_attention"

    def headline(self, result: Explanation) -> Headline:
        return Headline("Label", result.prediction["label"], f"Probability {percent(result.prediction['probability'])}")

    def explained(self, result: Explanation, target: int) -> str:
        return f"the log-odds of “{result.targets[target].label}”"

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        return {"text": Text("Text", result.inputs["text"])}

    def details(self, result: Explanation, target: int) -> list[Block]:
        ranked = sorted(result.context["probabilities"].items(), key=lambda item: -item[1])[:MOST_LABELS]
        rows = [[label, percent(probability)] for label, probability in ranked]
        return [Heading("The most likely labels"), Table(["Label", "Probability"], rows)]


VIEW = ClassifyView()
