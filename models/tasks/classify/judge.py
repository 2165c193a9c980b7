"""Classified texts in a batch."""

from heedmap.models.batch.judges import ClassJudge


class TextJudge(ClassJudge):
    nouns = "words"


JUDGE = TextJudge()
