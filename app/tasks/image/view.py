"""How an image classifier's result is shown."""

from collections.abc import Sequence

import numpy as np

from heedmap.app.figures.attention import At
from heedmap.app.figures.blocks import Block, Heading, Headline, Note
from heedmap.app.figures.marks import Mark, marks_of
from heedmap.app.figures.painted_image import painted_image, thumbnails
from heedmap.app.views.base import View
from heedmap.app.views.classes import class_headline, outputs_table, score_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps, Floats
from heedmap.attribution.wording import percent
from heedmap.models.tasks.image.schema import ImageDisplay, patch_name


class ImageView(View):
    def nouns(self, result: Explanation) -> str:
        return "patches"

    def input_name(self, result: Explanation) -> str:
        return str(result.inputs.get("image", "An image"))

    def headline(self, result: Explanation) -> Headline:
        display = ImageDisplay.of(result)
        return class_headline(display.prediction, display.context.probabilities, "Label")

    def explained(self, result: Explanation, target: int) -> str:
        return score_of(result.targets[target].score_kind, result.targets[target].label)

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        return self._painted(result, target, original=True)

    def compared(self, result: Explanation, target: int) -> list[Block]:
        return self._painted(result, target, original=False)

    def details(self, result: Explanation, target: int) -> list[Block]:
        context = ImageDisplay.of(result).context
        return outputs_table(context.probabilities, context.values, "Label", "labels")

    def on_input(self, result: Explanation, maps: AttentionMaps, at: At) -> list[Block]:
        context = ImageDisplay.of(result).context
        rows = [row for row in context.read_at if row < len(maps.query.labels)]
        if not rows:
            return []
        image = context.image.opened(), context.image.size, result.units
        weights, elsewhere = _attended(maps, at, rows)
        reader = "the class token gives" if rows == [0] else "the tokens that the classifier reads give, on average,"
        blocks: list[Block] = [
            painted_image(*image, [*map(Mark, weights.tolist())], signed=False),
            Note(f"The attention that {reader} to each patch. {percent(elsewhere, rough=True)} goes to no patch."),
        ]
        layer = {
            f"Head {head + 1}": _attended(maps, (at[0], head), rows)[0]
            for head in range(maps.head_count)
            if (at[0], head) in maps.heads
        }
        if len(layer) > 1:
            blocks += [Heading(f"{maps.layers[at[0]]}: each head, on its own scale"), thumbnails(*image, layer)]
        return blocks

    def unit_name(self, result: Explanation, unit: int) -> str:
        return patch_name(result.units[unit])

    def _painted(self, result: Explanation, target: int, *, original: bool) -> list[Block]:
        image, marks = ImageDisplay.of(result).context.image, marks_of(result, target)
        return [painted_image(image.opened(), image.size, result.units, marks, signed=result.signed, original=original)]


def _attended(maps: AttentionMaps, at: At, rows: Sequence[int]) -> tuple[Floats, float]:
    """The rows' mean attention to each patch, and the share that goes to the tokens before the patches."""
    totals = np.bincount(np.asarray(maps.key.units) + 1, maps.heads[at][list(rows)].mean(axis=0))
    return totals[1:].astype(float), float(totals[0])


VIEW = ImageView()
