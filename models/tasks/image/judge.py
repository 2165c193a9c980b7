"""Classified images in a batch."""

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.explanation import Explanation
from heedmap.models.batch.judges import ClassJudge
from heedmap.models.tasks.image.labels import in_full


class ImageJudge(ClassJudge):
    nouns = "patches"

    def mark(self, result: Explanation, label: object) -> Row:
        return super().mark(result, in_full(label, self.classes(result)))


JUDGE = ImageJudge()
