"""How the likeness of two texts, or one text's vector, is shown."""

from heedmap.app.figures.blocks import Block, Headline, Note
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.similarity.schema import COSINE, SIMILARITIES, SimilarityDisplay

POOLINGS = {"mean": "the mean of its tokens", "cls": "its first token", "lasttoken": "its last token"}


class SimilarityView(View):
    def headline(self, result: Explanation) -> Headline:
        display = SimilarityDisplay.of(result)
        pooled = POOLINGS.get(display.settings.pooling, f"its tokens, pooled by {display.settings.pooling}")
        if _is_pair(result):
            title = SIMILARITIES[result.targets[0].label]
            return Headline(title, f"{display.prediction.value:.3f}", f"Each text's vector is {pooled}")
        return Headline("Length of the text's vector", f"{display.prediction.value:.3g}", f"It is {pooled}")

    def explained(self, result: Explanation, target: int) -> str:
        if not _is_pair(result):
            return "the text's vector, along its own direction"
        return f"the {'cosine' if result.targets[0].label == COSINE else 'similarity'} (changing one text at a time)"

    def details(self, result: Explanation, target: int) -> list[Block]:
        if _is_pair(result):
            names, told = (
                ["first text", "second text"],
                "Each text's words are judged against the other text as you wrote it.",
            )
        else:
            names, told = (
                ["text"],
                "Nothing is predicted here, so the values say how much each word shapes the text's vector.",
            )
        prompts = zip(names, SimilarityDisplay.of(result).context.prompts, strict=False)
        before = " and ".join(f"“{prompt.strip()}” before the {name}" for name, prompt in prompts if prompt)
        return [Note(f"{told} The model reads {before}." if before else told)]

    def holding(self, result: Explanation) -> tuple[str, str]:
        return "keeps most of the value", "undoes most of the value"


def _is_pair(result: Explanation) -> bool:
    return result.targets[0].label in SIMILARITIES


VIEW = SimilarityView()
