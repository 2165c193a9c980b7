"""What a tagger's result holds."""

from collections.abc import Mapping, Sequence

from heedmap.attribution.schema import Record
from heedmap.models.display import Span, TextDisplay

UNTAGGED = "O"  # for "outside", in the usual schemes for entities


class Word(Span):
    word: str
    label: str
    probability: float


class Context(Record):
    probabilities: Mapping[str, float]
    words: Sequence[Word]


class TagDisplay(TextDisplay):
    prediction: Word
    context: Context


DISPLAY = TagDisplay
