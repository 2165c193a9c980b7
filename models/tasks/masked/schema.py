"""What a masked language model's result holds."""

from heedmap.models.display import Span, TextDisplay
from heedmap.models.tasks.classify.schema import Context
from heedmap.models.tasks.similarity.schema import Value


class Gap(Span):
    """The mask's place in the text, and the likeliest word for it."""

    label: str
    probability: float


class MaskedDisplay(TextDisplay):
    prediction: Gap | Value  # a text with no mask has only its vector's length
    context: Context


DISPLAY = MaskedDisplay
