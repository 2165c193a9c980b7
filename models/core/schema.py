"""What tasks' inputs and results have in common. Each task's own are in its `schema.py`, and none imports torch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, cast
from weakref import WeakKeyDictionary

from pydantic import AliasPath, ConfigDict, Field, NonNegativeInt, SkipValidation, model_validator

from heedmap.attribution.arguments import Argument, Arguments
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.schema import Record, require
from heedmap.attribution.wording import percent
from heedmap.models.data.files.reading import Columns

NO_LABEL = "No label"

_typed: WeakKeyDictionary[Explanation, "Display"] = WeakKeyDictionary()


Baseline = Annotated[
    str | None, Argument("What the input is compared with.", label="Baseline", expert=True, choices_from="baselines")
]
OwnUnits = list[Any]  # [[start, end], ...]. Where there are several texts, each names its own: [text, start, end]
Units = Annotated[
    Literal["words", "tokens", "sentences", "lines"] | OwnUnits,
    Argument("What gets a value. A list holds spans of your own, as [[start, end], ...]; other text stays in place."),
]
Label = Annotated[
    SkipValidation[str | int | None],
    Argument(
        "Explain this class instead of the predicted one.",
        label="Label to explain",
        placeholder="The predicted one",
        choices_from="labels",
    ),
]
Against = Annotated[
    SkipValidation[str | int | None],
    Argument(
        "Explain why that class and not this one.",
        label="Rather than",
        placeholder="All the others",
        choices_from="labels",
    ),
]
ColumnRoles = Annotated[
    SkipValidation[Columns | None],
    Argument("Which column plays a role, as ROLE=NAME. None says that there is none.", flag="column"),
]
Sheet = Annotated[Any, Argument("The sheet of a workbook to read.", label="Sheet")]
Encoding = Annotated[Any, Argument("The file's encoding, such as cp1252.", label="Encoding")]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    Argument(
        "How to read a date such as 03/04/2024.",
        label="Order of dates",
        choices={"dmy": "Day first", "mdy": "Month first", "ymd": "Year first"},
    ),
]


class Inputs(Arguments):
    """What `explain` and `predict` take on a task's models. The first may be given without its name."""


class TextInputs(Inputs):
    """For a task that gives values to the words of its texts."""

    units: Units = "words"
    baseline: Baseline = None


class AnyInputs(Inputs):
    """For a model whose inputs are those of a function of the user's own."""

    model_config = ConfigDict(extra="allow")


class Prediction(Record):
    """What a model predicts. `predict` returns it, and a result stores those of its fields that are not excluded."""

    warnings: Sequence[str] = Field(default=(), exclude=True)

    def __repr__(self) -> str:
        """With the fields that say something, and the warnings last."""
        names = [name for name in type(self).model_fields if name in self.model_fields_set and name != "warnings"]
        shown = [f"{name}={getattr(self, name)!r}" for name in (*names, *(["warnings"] if self.warnings else []))]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __str__(self) -> str:
        return repr(self)

    def warned(self, warnings: Iterable[str]) -> Self:
        return self.model_copy(update={"warnings": tuple(warnings)})

    def to_dict(self) -> dict[str, Any]:
        """As a result stores it: the fields that it was given."""
        return self.model_dump(exclude_unset=True)


class Reading(Record):
    """How a user's file was read."""

    file: str
    sheet: str | None
    encoding: str | None
    roles: Mapping[str, Sequence[str]]
    unused: Sequence[str]
    parsed: Mapping[str, Sequence[str]]
    notes: Sequence[str]

    @model_validator(mode="after")
    def _has_whole_rows(self) -> Self:
        require(len(set(map(len, self.parsed.values()))) < 2, "its columns differ in length")
        return self


class Display(Record):
    """A result with its types, as views read it and as saved files must hold it."""

    reading: Reading | Sequence[Reading] | None = Field(None, validation_alias=AliasPath("context", "reading"))

    @classmethod
    def of(cls, result: Explanation) -> Self:
        """Raises InputError for a result that lacks something."""
        if not isinstance(_typed.get(result), cls):
            _typed[result] = cls.checked(result)
        return cast(Self, _typed[result])


class Span(Record):
    start: NonNegativeInt
    end: NonNegativeInt


class TextDisplay(Display):
    """For a task whose units are spans of its texts."""

    units: Sequence[Span]
    parts: Sequence[Span]


class TextSettings(Record):
    units: str


class ClassPrediction(Prediction):
    """One class, any number of independent `labels`, or a regression's `value`."""

    label: str | None = None  # also None where labels are independent, and none of them is likelier than not
    value: float | None = None
    index: int = 0  # of the likeliest class, or of the output that `value` is
    probability: float | None = None
    labels: Sequence[str] | None = None  # where labels are independent, all those that are likelier than not
    probabilities: Mapping[str, float] = Field(default={}, exclude=True)  # of every class
    values: Mapping[str, float] = Field(default={}, exclude=True)  # or every output of a regression

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        is_class = self.label is not None and self.probability is not None
        require(is_class or self.labels is not None or self.value is not None, "it has no label and no value")
        return self

    @property
    def text(self) -> str:
        if self.value is not None:
            return f"{self.value:.4g}"
        return (self.label if self.labels is None else " | ".join(sorted(self.labels))) or NO_LABEL

    @property
    def every_output(self) -> dict[str, Any]:
        """As a result's context holds them."""
        return {"probabilities": self.probabilities} if self.value is None else {"values": self.values}

    def __str__(self) -> str:
        if self.value is not None:
            return self.text
        if self.labels is None:
            return f"{self.label} ({percent(self.probability or 0, rough=True)})"
        chances = {name: f" ({percent(chance, rough=True)})" for name, chance in self.probabilities.items()}
        return ", ".join(name + chances.get(name, "") for name in self.labels) or "no label"
