"""The view of a user's own module: tokens are painted, and numbers are laid out by time and feature."""

from collections.abc import Mapping

import numpy as np

from heedmap.app.figures.blocks import Block, Chart, Heading, Note
from heedmap.app.figures.charts import marked_bars, time_by_feature
from heedmap.app.figures.text import Text, painted_result
from heedmap.app.figures.theme import Mark, legend, marks_of
from heedmap.app.views.base import ClassView
from heedmap.attribution.catalogue import title_of
from heedmap.models.tasks.module.schema import Grid, ModuleDisplay

MOST_BARS = 24


class ModuleView(ClassView):
    display: ModuleDisplay
    noun, plural = "Class", "classes"

    @property
    def attention_on_request(self) -> bool:  # type: ignore[override]
        return self.display.context.maps_on_request

    def nouns(self) -> str:
        return str(self.result.settings.get("over", "positions")) if self.display.context.grids else "tokens"

    def input_name(self) -> str:
        grids = self.display.context.grids
        sizes = [f"{name}: {len(grid.times):,} × {len(grid.features):,}" for name, grid in grids.items()]
        return ", ".join(sizes) or super().input_name()

    def unit_name(self, unit: int) -> str:
        found = self.result.units[unit]
        return f"{found.label} in {found.kind}" if self._has_several_pictures() else found.label

    def title(self) -> str:
        position = self.display.context.position
        return "Prediction" if position is None else f"Prediction at position {position}"

    def explained(self, target: int) -> str:
        score, context = super().explained(target), self.display.context
        return f"{score} at position {context.position}" if context.values and context.position is not None else score

    def texts(self) -> Mapping[str, Text]:
        """Only where every unit is a token, since the explorer paints all of a map's keys."""
        return {} if self.display.context.grids else self._tokens()

    def evidence(self, target: int, level: str = "words") -> list[Block]:
        blocks: list[Block] = [painted_result(self.result, target, self._tokens())] if self._tokens() else []
        for name, grid in self.display.context.grids.items():
            if self._has_several_pictures():
                blocks.append(Heading(name))
            blocks += self._numbers(target, name, grid)
        return blocks

    def _has_several_pictures(self) -> bool:
        """All tokens share one."""
        return len(self.display.context.grids) + bool(self.display.context.texts) > 1

    def _tokens(self) -> dict[str, Text]:
        return {name: Text(name, text) for name, text in self.display.context.texts.items()}

    def _numbers(self, target: int, name: str, grid: Grid) -> list[Block]:
        """One argument's values by time and feature or, where the method saw only whole rows or columns, by those."""
        result, signed = self.result, self.result.signed
        units = [unit for unit in result.units if unit.kind == name]
        marks = [mark for unit, mark in zip(result.units, marks_of(result, target), strict=True) if unit.kind == name]
        if cells := self._cells(target, name, grid, marks):
            figure = time_by_feature(cells, grid.times, grid.features, signed=signed)
            return [Chart(figure, f"{name} by time and feature, with the total of each"), *legend(cells)]
        is_by_time = "position" in units[0].details
        if is_by_time and len(units) > MOST_BARS:
            figure = time_by_feature(marks, grid.times, ["All features"], signed=signed)
        else:
            figure = marked_bars([unit.label for unit in units], marks, signed=signed)
        note = Note(
            f"{title_of(result.method)} gave one value to each whole {'position' if is_by_time else 'feature'} here. "
            "For time by feature, use a gradient method, or values for cells."
        )
        return [Chart(figure, name), *legend(marks), *([note] if len(grid.features) > 1 else [])]

    def _cells(self, target: int, name: str, grid: Grid, marks: list[Mark]) -> list[Mark]:
        """Each number's mark, if the method saw single numbers. One that did not has shared a unit's value evenly."""
        shape, part_values = (len(grid.times), len(grid.features)), self.result.targets[target].part_values
        if 1 in shape:
            return []
        if len(marks) == shape[0] * shape[1]:
            return marks
        own = [index for index, part in enumerate(self.result.parts) if part.kind == name]
        if part_values is None or len(own) != shape[0] * shape[1]:
            return []
        values, parts = np.asarray(part_values)[own].reshape(shape), marks_of(self.result, target, of_parts=True)
        is_shared_evenly = (values == values[:1]).all() or (values == values[:, :1]).all()
        return [] if is_shared_evenly else [parts[index] for index in own]
