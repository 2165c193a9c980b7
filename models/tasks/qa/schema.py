"""What a question-answering result holds."""

from collections.abc import Sequence

from pydantic import Field

from heedmap.attribution.schema import Record
from heedmap.models.display import Span, TextDisplay, TextSettings


class ScoredAnswer(Record):
    answer: str  # empty for no answer
    start: int
    end: int
    probability: float


class Window(Span):
    """The part of the passage that was attributed."""

    number: int
    count: int


class Context(Record):
    explained: ScoredAnswer
    runners_up: Sequence[ScoredAnswer]
    window: Window


class Texts(Record):
    question: str
    passage: str


class QADisplay(TextDisplay):
    texts: Texts = Field(validation_alias="inputs")
    settings: TextSettings
    prediction: ScoredAnswer
    context: Context


DISPLAY = QADisplay
