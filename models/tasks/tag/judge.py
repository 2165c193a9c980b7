"""Tagged words in a batch: each input is one word of a text."""

from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.classify.judge import TextJudge


class TagJudge(TextJudge):
    def input(self, result: Explanation) -> str:
        return f"{result.prediction['word']} | {super().input(result)}"


JUDGE = TagJudge()
