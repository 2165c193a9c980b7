"""Pairs of texts in a batch. A label is the similarity that was expected."""

from heedmap.models.tasks.classify.judge import TextJudge

JUDGE = TextJudge()
