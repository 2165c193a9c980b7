"""Masked words in a batch. A label is the word that was hidden."""

from typing import ClassVar

import pyarrow as pa

from heedmap.models.batch.judges import Judge


class WordJudge(Judge):
    fields: ClassVar = {"probability": pa.float64()}
    has_classes = False
    nouns = "words"
    subject = "the predicted word"


JUDGE = WordJudge()
