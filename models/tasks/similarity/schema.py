"""What a result about the likeness of two texts, or about one text's vector, holds."""

from collections.abc import Sequence

from heedmap.attribution.schema import Record
from heedmap.models.display import TextDisplay

COSINE, LENGTH = "cosine", "length"
# The target's label for two texts, under sentence-transformers' names, and its title. For one text it is LENGTH.
SIMILARITIES = {
    COSINE: "Cosine similarity",
    "dot": "Dot product",
    "euclidean": "Negative Euclidean distance",
    "manhattan": "Negative Manhattan distance",
}


class Value(Record):
    value: float


class Settings(Record):
    pooling: str


class Context(Record):
    prompts: Sequence[str] = ()  # what the model reads before each text


class SimilarityDisplay(TextDisplay):
    context: Context
    prediction: Value
    settings: Settings


DISPLAY = SimilarityDisplay
