"""A table's observations, whether it is long (a row for each) or wide (a column for each variable)."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedmap.models.data.files.contents import is_saved_index
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients.cells import Values, kind_of, parse_cell, values_in
from heedmap.models.data.patients.record import Floats, Indices, Kind, Reason
from heedmap.models.data.patients.roles import holds_results, holds_times, holds_units, is_remark, variable_named
from heedmap.models.data.patients.sections import HEADING, specimens_above
from heedmap.models.data.patients.units import split_unit

# OMOP's ids for common units. Any other makes an unknown unit, so that its rows are left out and shown.
OMOP_UNITS = {
    **{"0": "", "8753": "mmol/L", "8749": "umol/L", "8840": "mg/dL", "8713": "g/dL", "8636": "g/L", "9557": "mEq/L"},
    **{"8842": "ng/mL", "8645": "U/L", "8848": "10^3/uL", "8876": "mmHg", "8554": "%", "8541": "/min", "9529": "kg"},
    **{"8582": "cm", "586323": "Cel", "9289": "degF", "8587": "mL", "": ""},
}
# What a table keeps as written beside the number that was made of it, in MIMIC, MEDS, OMOP and eICU.
WRITTEN_VALUE = ("value", "text value", "value source value", "labresulttext")


class Observations(NamedTuple):
    rows: Indices  # of the table
    kind: Indices
    kinds: list[Kind]
    values: Floats

    def where(self, chosen: np.ndarray) -> "Observations":
        return Observations(self.rows[chosen], self.kind[chosen], self.kinds, self.values[chosen])

    def amended(self, index: Indices, changes: Sequence[Mapping[str, object]]) -> "Observations":
        """With each observation's kind changed by `changes[index]`."""
        kind, keys = pd.factorize(self.kind * len(changes) + index)
        kinds = [self.kinds[key // len(changes)]._replace(**changes[key % len(changes)]) for key in keys.tolist()]
        return self._replace(kind=kind, kinds=kinds)


def joined(parts: Sequence[Observations]) -> Observations:
    starts = np.cumsum([0, *(len(part.kinds) for part in parts)])
    return Observations(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.kind + start for part, start in zip(parts, starts, strict=False)]),
        [kind for part in parts for kind in part.kinds],
        np.concatenate([part.values for part in parts]),
    )


def long_observations(columns: ColumnRoles, stated_units: Mapping[str, str]) -> Observations:
    table, value = columns.table, columns.require("value")
    values = values_in(table, value)
    if written := next((column for name in WRITTEN_VALUE if (column := table.find(name)) in columns.unused), None):
        columns.fill("value as written", written)
        values = _with_written(table, written, values)
    code_index, codes = table.distinct(columns.require("code"))
    unit_index, units = _units(table, columns.get("unit"))
    if "" in units and columns.get("unit") and (concepts := table.find("unit concept id") or "") in columns.unused:
        columns.fill("unit where blank", concepts)
        concept_index, meanings = _units(table, concepts)
        unit_index = np.where(unit_index == units.index(""), concept_index + len(units), unit_index)
        units = units + meanings
    headed = split_unit(value)[1] or stated_units.get(value, "")  # as in `Result (mmol/L)`
    return _observations(values, code_index, codes, unit_index, [unit or headed for unit in units])


def wide_observations(columns: ColumnRoles, stated_units: Mapping[str, str]) -> Observations:
    """`stated_units` are those of a row next to the header."""
    table = columns.table
    unit_of = _unit_columns(columns)
    names = [column for column in columns.unused if column not in unit_of.values() and _is_variable(table, column)]
    if not names:
        question = f"{table.name} has times but no values. It needs code and value columns, or one for each variable."
        raise columns.unclear(question, "value", columns.candidates("value"), optional=False)
    columns.fill("variables", *names)
    columns.fill("units of variables", *dict.fromkeys(unit_of.values()))
    parts, specimens = [], specimens_above(table)
    for column in names:
        unit_index, units = _units(table, unit_of.get(column) or columns.get("unit"))
        units = [unit or stated_units.get(column, "") for unit in units]
        # eICU's monitors report an oximeter's reading under this name.
        code = "sao2 (oximeter)" if column == "sao2" and table.find("observationoffset") else column
        part = column_observations(table, column, code, unit_index, units)
        parts.append(part._replace(kinds=[kind._replace(specimen=specimens.get(column, "")) for kind in part.kinds]))
    return joined(parts)


def column_observations(
    table: Table, column: str, code: str, unit_index: Indices | None = None, units: Sequence[str] = ("",)
) -> Observations:
    """An empty cell here is a test that was not done, not a result that went missing."""
    zeros = np.zeros(len(table), dtype=np.int64)
    every = _observations(values_in(table, column), zeros, [code], zeros if unit_index is None else unit_index, units)
    return every.where(np.array([kind.problem is not Reason.MISSING for kind in every.kinds])[every.kind])


def _observations(
    values: Values, code_index: Indices, codes: Sequence[str], unit_index: Indices, units: Sequence[str]
) -> Observations:
    shape = (len(codes), len(units), len(values.cells))
    places = np.ravel_multi_index((code_index[values.rows], unit_index[values.rows], values.cell_index), shape)
    kind, keys = pd.factorize(places)
    combinations = zip(*np.unravel_index(keys, shape), strict=True)
    kinds = [kind_of(codes[code], units[unit], values.cells[cell]) for code, unit, cell in combinations]
    return Observations(values.rows, kind, kinds, values.numbers)


def _units(table: Table, column: str | None) -> tuple[Indices, list[str]]:
    if column is None:
        return np.zeros(len(table), dtype=np.int64), [""]
    index, units = table.distinct(column)
    if key_of(column) == "unitconceptid":
        return index, [OMOP_UNITS.get(unit, f"unit concept {unit}") for unit in units]
    return index, units


def _with_written(table: Table, column: str, values: Values) -> Values:
    """The text counts where it is a bound, of which the number is only the limit, and where there is no number."""
    index, texts = table.distinct(column)
    is_bound = np.array([not text[:1].isdigit() and bool(parse_cell(text)[0][1].bound) for text in texts])[index]
    is_missing = np.zeros(len(table), dtype=bool)
    is_missing[values.rows] = np.array([cell.problem is Reason.MISSING for cell in values.cells])[values.cell_index]
    if not len(rows := np.flatnonzero(is_bound | is_missing)):
        return values
    try:
        written = values_in(table.rows(rows), column)
    except ValueError:  # free text may hold a number with an unclear comma, and the file has no number for it
        if not len(rows := np.flatnonzero(is_bound)):
            return values
        written = values_in(table.rows(rows), column)
    kept = ~np.isin(values.rows, rows)
    rows = np.concatenate([values.rows[kept], rows[written.rows]])
    order = rows.argsort(kind="stable")
    return Values(
        rows[order],
        np.concatenate([values.numbers[kept], written.numbers])[order],
        np.concatenate([values.cell_index[kept], written.cell_index + len(values.cells)])[order],
        values.cells + written.cells,
    )


def _unit_columns(columns: ColumnRoles) -> dict[str, str]:
    """Each variable's column of units, which is named after it."""
    table, unused = columns.table, columns.unused
    by_key = {key_of(column): column for column in unused}
    unit_of = {}
    for column in unused:
        stem = re.sub(r"^(units?|uom)(of)?|(units?|uom)$", "", key_of(column))
        if stem != key_of(column) and stem in by_key:
            unit_of[by_key[stem]] = column
    others = [column for column in unused if column not in unit_of.values() and not variable_named(column)]
    if columns.is_open("unit") and (loose := [column for column in others if holds_units(table, column)]):
        question = (
            f"In {table.name}, {listed(loose)} could hold units, but of which variable is unclear. Name each after its "
            "variable, as in 'Glucose unit', or choose one for them all."
        )
        raise columns.unclear(question, "unit", loose)
    return unit_of


def _is_variable(table: Table, column: str) -> bool:
    """Any column may be a variable of the user's own, but for those that are plainly something else."""
    if variable_named(column):
        return True
    if column == HEADING or is_saved_index(table, column) or holds_times(table, column):
        return False
    return holds_results(table, column) or not is_remark(table, column)
