"""What the result of a user's own module holds."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from heedmap.attribution.schema import Record, require
from heedmap.models.display import ClassPrediction, Display


class Grid(Record):
    """The names along a sequence of numbers."""

    times: Sequence[str] = Field(min_length=1)
    features: Sequence[str] = Field(min_length=1)


class Context(Record):
    probabilities: Mapping[str, float] = {}  # of the likeliest, where there are very many classes
    values: Mapping[str, float] = {}
    classes: int
    position: int | None  # where the output was read, if there is one for each position
    texts: Mapping[str, str]  # each sequence of tokens, spelled out
    grids: Mapping[str, Grid]


class Place(Record):
    """A unit as it is saved, with its details."""

    kind: str
    details: Mapping[str, NonNegativeInt]


class ModuleDisplay(Display):
    prediction: ClassPrediction
    context: Context
    units: Sequence[Place]
    parts: Sequence[Place]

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


DISPLAY = ModuleDisplay
