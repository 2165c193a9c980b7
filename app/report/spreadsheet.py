"""Results as CSV, in which a user's text is never a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from heedmap.app.views.registry import view_of
from heedmap.attribution.explanation import Explanation, target_columns

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def values_csv(results: Sequence[Explanation]) -> bytes:
    """One row per unit and target. `score` is the attribution, since a risk observation has a `value` of its own.

    It is empty where the unit was not measured. Only patching has estimates, whose units say `measured` themselves.
    """
    named = (name for result in results for unit in result.units for name in unit.details)
    details = [name for name in dict.fromkeys(named) if name != "measured"]
    several = ["result"] * (len(results) > 1)
    columns = [*several, "target_index", "target_label", "unit", "kind", "label", *details, "score", "standard_error"]
    of_targets = list(dict.fromkeys(name for result in results for name in target_columns(result, 0)))
    columns += ["measured", "evidence", *of_targets, "model", "method", "prediction", "explained", "warnings"]

    def rows() -> Iterator[list[Any]]:
        for number, result in enumerate(results):
            view = view_of(result)
            prediction = view.headline().text
            for index, target in enumerate(result.targets):
                origin = [result.model, result.method, prediction, view.explained(index), " ".join(result.warnings)]
                own = [*map(target_columns(result, index).get, of_targets)]
                measured, evidence = target.measured.tolist(), set(target.evidence_indices)
                for at, unit in enumerate(result.units):
                    about = [index, target.label, at, unit.kind, unit.label, *map(unit.details.get, details)]
                    numbers = (target.values, target.standard_error)
                    found = [float(one[at]) if one is not None and measured[at] else None for one in numbers]
                    flags = [unit.details.get("measured", measured[at]), at in evidence]
                    yield [*[number] * len(several), *about, *found, *flags, *own, *origin]

    return to_csv(columns, rows())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
