"""How one word's tag is shown."""

from collections.abc import Mapping

from heedmap.app.figures.blocks import Block, Heading, Headline, Table
from heedmap.app.figures.painted_text import Text
from heedmap.app.views.base import View
from heedmap.app.views.classes import outputs_table, score_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.wording import percent
from heedmap.models.tasks.tag.schema import UNTAGGED, TagDisplay


class TagView(View):
    def headline(self, result: Explanation) -> Headline:
        word = TagDisplay.of(result).prediction
        return Headline(f"Tag of “{word.word}”", word.label, f"Probability {percent(word.probability)}")

    def explained(self, result: Explanation, target: int) -> str:
        found = result.targets[target]
        return f"{score_of(found.score_kind, found.label)} at “{TagDisplay.of(result).prediction.word}”"

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        word = TagDisplay.of(result).prediction
        return {"text": Text("Text", result.inputs["text"], (word.start, word.end))}

    def details(self, result: Explanation, target: int) -> list[Block]:
        context = TagDisplay.of(result).context
        rows: list[list[str | int]] = [
            [number, word.word, word.label, percent(word.probability)]
            for number, word in enumerate(context.words)
            if word.label != UNTAGGED
        ]
        tagged: list[Block] = [Heading("The tagged words"), Table(["Number", "Word", "Tag", "Probability"], rows)]
        return [*(tagged if rows else []), *outputs_table(context.probabilities, {}, "Tag", "tags for this word")]


VIEW = TagView()
