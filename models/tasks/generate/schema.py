"""What a generated output's result holds."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SkipValidation, model_validator

from heedmap.attribution.arguments import Argument
from heedmap.attribution.schema import Record, require_length
from heedmap.models.core.schema import (
    Baseline,
    Inputs,
    Prediction,
    TextDisplay,
    TextSettings,
    Units,
)


class Seq2SeqInputs(Inputs):
    source: Annotated[str, Argument("The source sequence or prompt.", label="Source", text=True)]
    output: Annotated[
        str | None,
        Argument(
            "Explain this output instead of the model's own.",
            label="Explain another output",
            placeholder="Leave empty for the model's own",
            holds_truth=True,
        ),
    ] = None
    against: Annotated[
        str | None,
        Argument(
            "Explain why the whole output, and not this one.", label="Rather than", placeholder="Another whole output"
        ),
    ] = None
    space: Annotated[
        bool | None,
        Argument("Whether a space goes before a given output. By default, only where a word follows a word."),
    ] = None
    token: Annotated[
        SkipValidation[str | int | None],
        Argument("Explain one output token alone: its text, or as an integer its place from 0."),
    ] = None
    contrast: Annotated[
        SkipValidation[str | int | None],
        Argument(
            "Set that token against this one: text, or as an integer a token id.",
            label="Why this, and not…",
            placeholder="Pick or type another",
        ),
    ] = None
    score: Annotated[
        Literal["log_probability", "probability"],
        Argument(
            "Which score is explained.", choices={"log_probability": "Log-probability"}, label="Score", expert=True
        ),
    ] = "log_probability"
    prefix: Annotated[
        Literal["attributed", "fixed"],
        Argument(
            "Whether the earlier output gets values too.",
            choices={"attributed": "Attributed, like the source", "fixed": "Held fixed"},
            label="Earlier output",
            expert=True,
        ),
    ] = "attributed"
    baseline: Baseline = None
    units: Units = "words"
    max_tokens: Annotated[
        int | None,
        Field(ge=1),
        Argument("The longest output.", label="Most tokens", placeholder="The model's", expert=True, link="tokens"),
    ] = None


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


class ScoredOutput(Record):
    output: str
    tokens: int
    log_probability: float = Field(le=0)


class Seq2SeqContext(Record):
    tokens: Sequence[str]
    steps: Sequence[Step]  # one for each target, unless that is a whole output
    noun: str  # token or symbol
    contrast: Token | None = None
    outputs: Sequence[ScoredOutput] | None = Field(None, min_length=2, max_length=2)  # the explained one, and `against`


class Generation(Prediction):
    """The text that a generator or a chat model writes. In a result, it may be one that was given instead."""

    output: str
    forced: bool  # it was given, and is not known to be the model's own
    own_output: str | None = None
    cut_short: bool = False  # the length limit stopped the model's own
    log_probability: float | None = Field(default=None, le=0)  # of the whole output
    tokens: Sequence[str] = Field(default=(), exclude=True)  # with the end token, if the model reached one


class Seq2SeqDisplay(TextDisplay):
    inputs: Seq2SeqInputs
    settings: TextSettings
    prediction: Generation
    context: Seq2SeqContext
    targets: Sequence[Any]

    @model_validator(mode="after")
    def _has_a_step_for_each_target(self) -> Self:
        require_length("steps", 0 if self.context.outputs else len(self.targets), self.context.steps)
        return self
