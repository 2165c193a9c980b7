"""A result's prediction and context with their types, as views read them and as saved files must hold them.

A family's own `DISPLAY` is in its module `schema`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

from pydantic import AliasPath, Field, NonNegativeInt, model_validator

from heedmap.attribution.explanation import Explanation
from heedmap.attribution.schema import Record, require
from heedmap.models.families import family_named

NO_LABEL = "No label"

_typed: WeakKeyDictionary[Explanation, "Display"] = WeakKeyDictionary()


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
    """For a family whose units are spans of its texts."""

    task: str
    inputs: Mapping[str, Any]
    units: Sequence[Span]
    parts: Sequence[Span]

    @model_validator(mode="after")
    def _has_its_texts(self) -> Self:
        given = [self.inputs.get(field.name) for field in family_named(self.task).texts]
        require(any(given) and all(isinstance(text, str | None) for text in given), "its input is not text")
        return self


class TextSettings(Record):
    units: str


class ClassPrediction(Record):
    """One class, any number of independent `labels`, or a regression's `value`."""

    label: str | None = None
    probability: float | None = None
    labels: Sequence[str] | None = None
    value: float | None = None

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


def display_of(result: Explanation) -> Display:
    family = family_named(result.task)
    display: type[Display] = family.part("schema", "DISPLAY", TextDisplay if family.texts else Display)
    return display.of(result)
