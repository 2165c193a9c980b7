"""The inputs of a user's own module in a batch."""

from typing import Any

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.batch.judges import FROM_1, IN_NAMES, ClassJudge, plain, truths_in
from heedmap.models.tasks.module.schema import ModuleDisplay


class ModuleJudge(ClassJudge):
    def input(self, result: Explanation) -> str:
        context = ModuleDisplay.of(result).context
        sizes = [f"{name}: {len(grid.times):,} × {len(grid.features):,}" for name, grid in context.grids.items()]
        return " | ".join([*context.texts.values(), *sizes])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Cells are pooled by their feature, and tokens by their exact spelling."""
        grid = ModuleDisplay.of(result).context.grids.get(unit.kind)
        return grid.features[unit.feature] if grid and "feature" in unit.details else unit.label

    def mark(self, result: Explanation, label: Any) -> Row:
        context, prediction = ModuleDisplay.of(result).context, result.prediction
        if label is None or context.values or len(context.probabilities) == context.classes:
            return super().mark(result, label)
        truths = truths_in(label)  # the result lists only the likeliest classes
        number = str(prediction["index"] + (self.numbering == FROM_1))
        is_right = prediction["label"] in truths or (self.numbering != IN_NAMES and number in map(plain, truths))
        return {"label": " | ".join(truths), "correct": is_right}


JUDGE = ModuleJudge()
