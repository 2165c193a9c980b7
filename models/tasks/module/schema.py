"""What a user's own module takes, and what its result holds."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, WrapValidator, model_validator

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.attribution.schema import Record, require
from heedmap.models.core.schema import (
    Against,
    AnyInputs,
    Baseline,
    ClassPrediction,
    DateOrder,
    Display,
    Encoding,
    Label,
    Sheet,
)
from heedmap.models.data.files.reading import ReadOptions

NO_PADDING = math.nan  # which no position holds


def _check_each(value: object, check: Callable[[object], object]) -> object:
    return {name: check(one) for name, one in value.items()} if isinstance(value, Mapping) else check(value)


_BY_SEQUENCE = WrapValidator(_check_each)  # one value for all sequences, or a dict by argument


class ModuleInputs(AnyInputs):
    """What `explain` takes for a user's own module, beside the arguments of its `forward`."""

    position: Annotated[
        int | None,
        Argument(
            "Where an output for each position is read, from 0. Negative numbers count from the end.",
            label="Position to explain",
            placeholder="The last",
        ),
    ] = None
    label: Label = None
    against: Against = None
    over: Annotated[Literal["positions", "features", "cells"], Argument("What gets a value.", label="Values for")] = (
        "positions"
    )
    baseline: Baseline = None
    padding_value: Annotated[
        Any, _BY_SEQUENCE, Argument('The token id or the number that pads a sequence, or "none".')
    ] = None
    time_axis: Annotated[
        Literal["rows", "columns"] | None,
        _BY_SEQUENCE,
        Argument("Along which the steps of a table or a 2-D array run."),
    ] = None
    time_column: Annotated[
        str | None, _BY_SEQUENCE, Argument('The column by which the rows of a table are sorted, or "none".')
    ] = None
    row_order: Annotated[
        Literal["oldest_first", "newest_first", "by_time"] | None, _BY_SEQUENCE, Argument("How the steps are ordered.")
    ] = None
    date_order: Annotated[DateOrder, _BY_SEQUENCE] = None
    header: Annotated[bool | None, _BY_SEQUENCE, Argument("Whether the table's first row names its columns.")] = None
    sheet: Annotated[Sheet, _BY_SEQUENCE] = None
    encoding: Annotated[Encoding, _BY_SEQUENCE] = None

    @property
    def answers(self) -> dict[str, Any]:
        """What the user says about sequences that do not show it, such as how their steps are ordered."""
        names = (name for name, field in type(self).model_fields.items() if _BY_SEQUENCE in field.metadata)
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def about(self, sequence: str, sequences: Sequence[str]) -> Self:
        """With the answers for this one of a model's `sequences` in place of any dicts."""
        dicts = {name: value for name, value in self.answers.items() if isinstance(value, Mapping)}
        for name, value in dicts.items():
            if not set(value) <= set(sequences):
                raise InputError(f"As a dict, {name} goes by the model's sequences: {', '.join(sequences)}.")
        return self.model_copy(update={name: value.get(sequence) for name, value in dicts.items()})

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions.of(sheet=self.sheet, encoding=self.encoding, header=self.header)


def padding_of(value: Any) -> float | None:
    """From `padding_value=`, which a command gives as text."""
    if value is None:
        return None
    if isinstance(value, str) and value == "none":
        return NO_PADDING
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    raise InputError(f'padding_value must be a token id, a number or "none", not {value!r}.')


class Grid(Record):
    """The names along a sequence of numbers."""

    times: Sequence[str] = Field(min_length=1)
    features: Sequence[str] = Field(min_length=1)


class ModuleContext(Record):
    """The outputs and the input's sequences, as the view draws them."""

    probabilities: Mapping[str, float] = {}  # of the likeliest, where there are very many classes
    values: Mapping[str, float] = {}
    classes: int
    position: int | None  # where the output was read, if there is one for each position
    texts: Mapping[str, str]  # each sequence of tokens, spelled out
    grids: Mapping[str, Grid]
    maps_on_request: bool = False  # they are too large to have been made unasked


class _Place(Record):
    """A unit as it is saved, with its details."""

    kind: str
    details: Mapping[str, NonNegativeInt]


class ModuleDisplay(Display):
    """A result about a user's own module, checked so that a view can draw it."""

    prediction: ClassPrediction
    context: ModuleContext
    units: Sequence[_Place]
    parts: Sequence[_Place]

    @model_validator(mode="after")
    def _units_have_places(self) -> Self:
        for unit in (*self.units, *self.parts):
            if grid := self.context.grids.get(unit.kind):
                sizes = {"position": len(grid.times), "feature": len(grid.features)}
                is_placed = unit.details and all(at < sizes.get(axis, at + 1) for axis, at in unit.details.items())
            else:
                is_placed = unit.kind in self.context.texts and {"start", "end"} <= set(unit.details)
            require(is_placed, "a unit has no place in its input")
        return self
