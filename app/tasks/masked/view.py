"""How the word behind a mask is shown."""

from collections.abc import Mapping
from dataclasses import replace

from heedmap.app.figures.blocks import Block, Heading, Headline, Table
from heedmap.app.figures.painted_text import Text
from heedmap.app.tasks.similarity.view import VIEW as UNMASKED
from heedmap.app.views.base import View
from heedmap.app.views.classes import score_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.wording import percent
from heedmap.models.tasks.masked.schema import Gap, MaskedDisplay


class MaskedView(View):
    def headline(self, result: Explanation) -> Headline:
        if gap := _gap(result):
            return Headline("Word", gap.label, f"Probability {percent(gap.probability)}")
        return replace(UNMASKED.headline(result), detail="The text has no [MASK]")

    def explained(self, result: Explanation, target: int) -> str:
        found = result.targets[target]
        if not _gap(result):
            return UNMASKED.explained(result, target)
        return score_of(found.score_kind, found.label.replace(" against ", "” rather than “"))

    def texts(self, result: Explanation) -> Mapping[str, Text]:
        gap = _gap(result)
        return {"text": Text("Text", result.inputs["text"], (gap.start, gap.end) if gap else None)}

    def details(self, result: Explanation, target: int) -> list[Block]:
        if not _gap(result):
            return UNMASKED.details(result, target)
        rows = [[word, percent(chance)] for word, chance in MaskedDisplay.of(result).context.probabilities.items()]
        return [Heading("The most likely words"), Table(["Word", "Probability"], rows)]


def _gap(result: Explanation) -> Gap | None:
    prediction = MaskedDisplay.of(result).prediction
    return prediction if isinstance(prediction, Gap) else None


VIEW = MaskedView()
