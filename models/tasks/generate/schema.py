"""What a generated output's result holds."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from heedmap.attribution.schema import Record, require_length
from heedmap.models.display import TextDisplay, TextSettings


class Token(Record):
    label: str
    probability: float


class Alternative(Token):
    chosen: bool
    token: int | None = None  # its id


class Step(Token):
    step: int
    span: Sequence[int] | None = Field(min_length=2, max_length=2)  # in the output; an end token has none
    alternatives: Sequence[Alternative]


class Context(Record):
    tokens: Sequence[str]
    steps: Sequence[Step]  # one for each target
    noun: str  # token or symbol
    contrast: Token | None = None


class Output(Record):
    output: str
    forced: bool
    own_output: str | None = None
    log_probability: float | None = Field(None, le=0)  # of the whole output


class Seq2SeqDisplay(TextDisplay):
    settings: TextSettings
    prediction: Output
    context: Context
    targets: Sequence[Any]

    @model_validator(mode="after")
    def _has_a_step_for_each_target(self) -> Self:
        require_length("steps", len(self.targets), self.context.steps)
        return self


DISPLAY = Seq2SeqDisplay
