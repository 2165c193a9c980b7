"""What a result about the likeness of two texts, or about one text's vector, holds."""

from heedmap.attribution.schema import Record
from heedmap.models.display import TextDisplay

COSINE, LENGTH = "cosine", "length"  # the target's label, for two texts and for one


class Value(Record):
    value: float


class Settings(Record):
    pooling: str


class SimilarityDisplay(TextDisplay):
    prediction: Value
    settings: Settings


DISPLAY = SimilarityDisplay
