"""What a text classifier's result holds."""

from collections.abc import Mapping

from heedmap.attribution.schema import Record
from heedmap.models.display import ClassPrediction, TextDisplay


class Context(Record):
    probabilities: Mapping[str, float] = {}  # a regression has none
    values: Mapping[str, float] = {}  # its outputs
    hypothesis: str | None = None  # of the explained label, where the labels are the user's own


class ClassifyDisplay(TextDisplay):
    prediction: ClassPrediction
    context: Context


DISPLAY = ClassifyDisplay
