"""A table's observations, long or wide, with what its other columns say of them: unit, status, specimen and label."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedmap.models.data.files.contents import is_saved_index
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.files.times import date_orders
from heedmap.models.data.patients.cells import Values, bound_named, is_result, kind_of, parse_cell, values_in
from heedmap.models.data.patients.clocks import words_of
from heedmap.models.data.patients.record import BIRTH, DAY, Floats, Indices, Kind, Reason, seconds_and_offsets
from heedmap.models.data.patients.roles import (
    BIRTH_COLUMN,
    holds,
    holds_dates,
    holds_results,
    holds_times,
    holds_units,
    is_remark,
    variable_named,
)
from heedmap.models.data.patients.sheets import HEADING, specimens_above
from heedmap.models.data.patients.specimens import (
    OXIMETER,
    OXIMETRY,
    SATURATION,
    SPECIMEN_CODE,
    SPECIMENS,
    specimen_mentioned,
    specimen_named,
)
from heedmap.models.data.patients.timing import Timing
from heedmap.models.data.patients.units import split_unit

# OMOP's ids for common units. Any other makes an unknown unit, so that its rows are left out and shown.
OMOP_UNITS = {
    **{"0": "", "8753": "mmol/L", "8749": "umol/L", "8840": "mg/dL", "8713": "g/dL", "8636": "g/L", "9557": "mEq/L"},
    **{"8842": "ng/mL", "8645": "U/L", "8848": "10^3/uL", "8876": "mmHg", "8554": "%", "8541": "/min", "9529": "kg"},
    **{"8582": "cm", "586323": "Cel", "9289": "degF", "8587": "mL", "": ""},
}
# What a table keeps as written beside the number that was made of it, in MIMIC, MEDS, OMOP and eICU.
WRITTEN_VALUE = ("value", "text value", "value source value", "labresulttext")
FEW_TEXTS = 20  # distinct ones, in a column of statuses or comparators
CENTURY = 36_525 * DAY

_WITHDRAWN = re.compile(r"(?i)cancell?ed|(entered.)?in.error|void(ed)?|deleted|rejected|retracted")
# For each role, how a cell of its column changes the observation beside it.
_MARKS: dict[str, Callable[[str], dict[str, object]]] = {
    "status": lambda text: {"problem": Reason.STATUS} if _WITHDRAWN.fullmatch(text) else {},
    "error": lambda text: {"problem": Reason.STATUS} if text == "1" else {},  # MIMIC-III's
    "comparator": lambda text: {"bound": sign} if not text[:1].isalpha() and (sign := bound_named(text)) else {},
}
# Of the results for one test at one time, those of a later stage replace the others.
_STAGES = {"preliminary": 1, "prelim": 1, "partial": 1, "final": 2, "corrected": 3, "amended": 3, "edited": 3}
_OF_A_SPECIMEN = {"specimen", "spec", "sample", "fluid", "material", "tube"}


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
        part = _column_observations(table, column, code, unit_index, units)
        parts.append(part._replace(kinds=[kind._replace(specimen=specimens.get(column, "")) for kind in part.kinds]))
    return joined(parts)


def _column_observations(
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


def fill_qualifiers(columns: ColumnRoles) -> None:
    """A specimen needs a header that says so, since its contents alone only raise a question."""
    table = columns.table
    if columns.is_open("specimen") and (named := [name for name in columns.unused if _holds_specimens(table, name)]):
        columns.fill("specimen", *named)
    for role in _MARKS:
        columns.fill(role, *(column for column in columns.unused if _is_marking(table, column, role)))


def _holds_specimens(table: Table, column: str) -> bool:
    words = words_of(column)
    if not words & _OF_A_SPECIMEN or variable_named(column) or is_remark(table, column):
        return False
    is_plain = words <= {*_OF_A_SPECIMEN, "type", "source", "kind"}
    is_wordy = holds(table, column, lambda text: not re.search(r"\d", text))  # and so no tube's number
    return holds(table, column, specimen_named, 0.01) or (is_plain and is_wordy)


def _is_marking(table: Table, column: str, role: str) -> bool:
    """Judged on every row, since one cancelled result in thousands is what the column is there for."""
    if len(pd.unique(table.cells[column][: 10 * FEW_TEXTS])) > FEW_TEXTS or variable_named(column):
        return False
    if role == "error":
        return key_of(column) == "error" and {*table.distinct(column)[1]} <= {"0", "1", ""}
    texts = table.distinct(column)[1]
    return any(map(_MARKS[role], texts)) and not any(is_result(text) and len(text) < 6 for text in texts)


def qualified(
    observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing, words: Mapping[str, str]
) -> Observations:
    """With their statuses, bounds and specimens. `words` says which specimens the user's own words stand for."""
    table = columns.table
    for role, mark in _MARKS.items():
        for column in columns.all(role):
            index, texts = table.distinct(column)
            observations = observations.amended(index[observations.rows], list(map(mark, texts)))
    observations = _with_latest_stages(observations, columns, stays, timing)
    observations = _with_oximetry(observations, columns)
    ranks = _specimens_by_rows(observations, columns, stays, timing)
    for column in columns.all("specimen"):
        index, texts = table.distinct(column)
        named = [SPECIMENS.index(words.get(text) or specimen_mentioned(text)) for text in texts]
        ranks = np.maximum(ranks, np.array(named)[index])
    own = np.array([SPECIMENS.index(kind.specimen) for kind in observations.kinds], dtype=np.int64)
    ranks = np.maximum(ranks[observations.rows], own[observations.kind])
    return observations.amended(ranks, [{"specimen": specimen} for specimen in SPECIMENS])


def _with_latest_stages(
    observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing
) -> Observations:
    """An export may keep a preliminary result beside the final or corrected one."""
    table, rows = columns.table, observations.rows
    for column in (*columns.all("status"), *columns.unused):
        if not re.search("status|state", key_of(column)):
            continue
        index, texts = table.distinct(column)
        stages = np.array([_STAGES.get(text.casefold().removesuffix(" result"), np.nan) for text in texts])
        if len(set(stages[stages > 0])) > 1:
            columns.fill("status", *dict.fromkeys([*columns.all("status"), column]))
            tests = pd.factorize(np.array([kind.label for kind in observations.kinds]))[0][observations.kind]
            stage = pd.Series(stages[index][rows])
            is_replaced = stage < stage.groupby([stays[rows], timing.seconds[rows], tests]).transform("max")
            return observations.amended(is_replaced.to_numpy(np.int64), [{}, {"problem": Reason.SUPERSEDED}])
    return observations


def _with_oximetry(observations: Observations, columns: ColumnRoles) -> Observations:
    """A table that was made from FHIR has the category or the text in a column."""
    is_saturation = np.array([kind.code == SATURATION for kind in observations.kinds], dtype=bool)[observations.kind]
    if not is_saturation.any():
        return observations
    is_said = np.zeros(len(columns.table), dtype=bool)
    for index, texts in map(columns.table.distinct, (*columns.unused, *columns.all("description"))):
        is_said |= np.array([bool(OXIMETER.search(text)) for text in texts])[index]
    is_oximetry = (is_saturation & is_said[observations.rows]).astype(np.int64)
    return observations.amended(is_oximetry, [{}, {"names": ((OXIMETRY, "%"),), "label": OXIMETRY}])


def _specimens_by_rows(observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing) -> Indices:
    """MIMIC and blood-gas analysers name the specimen in a row of its own, which shares its results' id or time."""
    table, ranks = columns.table, np.zeros(len(stays), dtype=np.int64)
    is_naming = [any(SPECIMEN_CODE.fullmatch(name) for name, _ in kind.names) for kind in observations.kinds]
    rows = observations.rows[np.array(is_naming, dtype=bool)[observations.kind]]
    if not len(rows) or not (column := columns.get("value as written") or columns.get("value")):
        return ranks
    ranks[rows] = [SPECIMENS.index(specimen_named(text)) for text in table.rows(rows).text(column)]
    groups = [stays, timing.seconds]
    if (specimen := table.find("specimen id")) and (table.text(specimen)[rows] != "").all():
        columns.fill("specimen id", specimen)
        groups = [table.distinct(specimen)[0]]
    return np.asarray(pd.Series(ranks).groupby(groups, dropna=False).transform("max"), dtype=np.int64)


def described(observations: Observations, columns: ColumnRoles) -> Observations:
    """With each code's label, where an unused column has one wording for each code."""
    table, code = columns.table, columns.require("code")
    for column in columns.unused:
        is_label = re.search("name|label|desc|display|title|test|analyte", key_of(column))
        if is_label and not holds(table, column, is_result):
            pairs = pd.DataFrame({"code": table.cells[code], "label": table.cells[column]}).drop_duplicates()
            if pairs["code"].is_unique and 2 * pairs["label"].nunique() > max(len(pairs), 2):
                columns.fill("description", column)
                index, texts = table.distinct(column)
                changes = [{"description": text[:200]} for text in texts]
                observations = observations.amended(index[observations.rows], changes)
                return observations._replace(kinds=list(map(_with_described_unit, observations.kinds)))
    return observations


def _with_described_unit(kind: Kind) -> Kind:
    """A label such as `Glucose (mmol/L)` gives the unit to rows that state none."""
    if any(unit for _, unit in kind.names) or not (unit := split_unit(kind.description)[1]):
        return kind
    return kind._replace(names=tuple((code, unit) for code, _ in kind.names))


def constants(columns: ColumnRoles, stays: Indices, timing: Timing, date_order: str | None) -> list[Observations]:
    """What has a column of its own and is repeated down it, such as sex, birth or weight: once for each change."""
    table, parts = columns.table, []
    for column in columns.unused:
        variable = variable_named(column) if columns.get("code") else None
        if variable and (variable.fixed or holds_results(table, column)):
            columns.fill("variables", *columns.all("variables"), column)
            parts.append(_column_observations(table, column, column))
        elif timing.clock and BIRTH_COLUMN.search(key_of(column)) and holds_dates(table, column):
            columns.fill("birth", *columns.all("birth"), column)
            index, dates = table.times(column, date_order or _order_shown(columns))
            born = seconds_and_offsets(dates)[0][index]
            rows = np.flatnonzero(~np.isnan(born))
            # A two-digit year cannot put a birth after the record.
            born -= CENTURY * (born > np.nanmax(timing.seconds, initial=-np.inf))
            parts.append(Observations(rows, np.zeros_like(rows), [BIRTH], born[rows]))
    return [_changes(part, stays, timing) for part in parts]


def _changes(part: Observations, stays: Indices, timing: Timing) -> Observations:
    part = part.where(np.lexsort((timing.seconds[part.rows], stays[part.rows])))
    cells = np.stack([stays[part.rows], part.kind, np.nan_to_num(part.values)])
    return part.where((np.diff(cells, prepend=-1) != 0).any(axis=0))


def _order_shown(columns: ColumnRoles) -> str | None:
    """A date of birth is written as the table's other dates are, and one alone seldom shows how that is."""
    orders = date_orders(text for column in columns.all("time") for text in columns.table.distinct(column)[1])
    return min(orders) if len(orders) == 1 else None
