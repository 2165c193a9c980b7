"""What a table's other columns and rows say about its observations: specimen, status, description, age and sex."""

import re

import numpy as np
import pandas as pd

from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.files.times import date_orders
from heedmap.models.data.patients.cells import is_result
from heedmap.models.data.patients.layouts import Observations, column_observations, joined
from heedmap.models.data.patients.record import BIRTH, DAY, Indices, Kind, Reason, seconds_and_offsets
from heedmap.models.data.patients.roles import holds, holds_dates, holds_specimens, variable_named
from heedmap.models.data.patients.specimens import SPECIMEN_CODE, specimen_named
from heedmap.models.data.patients.timing import Timing
from heedmap.models.data.patients.units import split_unit

FEW_TEXTS = 20  # distinct ones, in a column of statuses or comparators
CENTURY = 36_525 * DAY

_MARKS = {
    "status": (re.compile(r"(?i)cancell?ed|(entered.)?in.error|void(ed)?|deleted|rejected|retracted"), Reason.STATUS),
    "comparator": (re.compile(r"[<>]=?|[≤≥]|417175[456]|4172704"), Reason.BOUND),  # the numbers are OMOP's for them
}
# Of the results for one test at one time, those of a later stage replace the others.
_STAGES = {"preliminary": 1, "prelim": 1, "partial": 1, "final": 2, "corrected": 3, "amended": 3, "edited": 3}
_BIRTH_COLUMN = re.compile(r"birth(date|day|datetime)|dateofbirth|^(patient)?dob$|^born$")


def fill_qualifiers(columns: ColumnRoles) -> None:
    """A specimen needs a header that says so, since its contents alone only raise a question."""
    table = columns.table
    named = [column for column in columns.unused if re.search("specimen|sample|fluid", key_of(column))]
    if columns.is_open("specimen") and (fitting := [column for column in named if holds_specimens(table, column)]):
        columns.fill("specimen", fitting[0])
    # MIMIC-III marks results that were entered in error with a 1.
    if (errors := table.find("error") or "") in columns.unused and {*table.distinct(errors)[1]} <= {"0", "1", ""}:
        columns.fill("error", errors)
    for role, (pattern, _) in _MARKS.items():
        columns.fill(role, *(column for column in columns.unused if _is_marking(table, column, pattern)))


def qualified(observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing) -> Observations:
    table = columns.table
    for role, (pattern, reason) in _MARKS.items():
        for column in columns.all(role):
            index, texts = table.distinct(column)
            changes = [{"problem": reason} if pattern.fullmatch(text) else {} for text in texts]
            observations = observations.amended(index[observations.rows], changes)
    if errors := columns.get("error"):
        is_error = (table.text(errors) == "1")[observations.rows]
        observations = observations.amended(is_error.astype(np.int64), [{}, {"problem": Reason.STATUS}])
    observations = _with_latest_stages(observations, columns, stays, timing)
    if specimens := columns.get("specimen"):
        index, texts = table.distinct(specimens)
        return observations.amended(index[observations.rows], [{"specimen": specimen_named(text)} for text in texts])
    return _with_specimen_rows(observations, columns, stays, timing)


def described(observations: Observations, columns: ColumnRoles) -> Observations:
    """With each code's label, where an unused column has one wording for each code."""
    table, code = columns.table, columns.require("code")
    for column in columns.unused:
        if re.search("name|label|desc|display|title|test|analyte", key_of(column)) and not holds(
            table, column, is_result
        ):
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
    """What holds for a whole stay and has a column of its own, such as sex or a date of birth, once for each stay."""
    table, parts = columns.table, []
    for column in columns.unused:
        variable = variable_named(column) if columns.get("code") else None
        if variable and variable.fixed:
            columns.fill("variables", *columns.all("variables"), column)
            parts.append(column_observations(table, column, column))
        elif timing.clock and _BIRTH_COLUMN.search(key_of(column)) and holds_dates(table, column):
            columns.fill("birth", *columns.all("birth"), column)
            index, dates = table.times(column, date_order or _order_shown(columns))
            born = seconds_and_offsets(dates)[0][index]
            rows = np.flatnonzero(~np.isnan(born))
            # A two-digit year cannot put a birth after the record.
            born -= CENTURY * (born > np.nanmax(timing.seconds, initial=-np.inf))
            parts.append(Observations(rows, np.zeros_like(rows), [BIRTH], born[rows]))
    if not parts:
        return []
    every = joined(parts)
    is_repeat = pd.DataFrame({"stay": stays[every.rows], "kind": every.kind, "value": every.values}).duplicated()
    return [every.where(~is_repeat.to_numpy())]


def _order_shown(columns: ColumnRoles) -> str | None:
    """A date of birth is written as the table's other dates are, and one alone seldom shows how that is."""
    orders = date_orders(text for column in columns.all("time") for text in columns.table.distinct(column)[1])
    return min(orders) if len(orders) == 1 else None


def _is_marking(table: Table, column: str, pattern: re.Pattern[str]) -> bool:
    """Judged on every row, since one cancelled result in thousands is what the column is there for."""
    if len(pd.unique(table.cells[column][: 10 * FEW_TEXTS])) > FEW_TEXTS or variable_named(column):
        return False
    texts = table.distinct(column)[1]
    return any(map(pattern.fullmatch, texts)) and not any(is_result(text) and len(text) < 6 for text in texts)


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


def _with_specimen_rows(
    observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing
) -> Observations:
    """MIMIC and blood-gas analysers name the specimen in a row of its own, which shares its results' id or time."""
    table = columns.table
    is_naming = [any(SPECIMEN_CODE.fullmatch(name) for name, _ in kind.names) for kind in observations.kinds]
    rows = observations.rows[np.array(is_naming, dtype=bool)[observations.kind]]
    if not len(rows) or not (column := columns.get("value as written") or columns.get("value")):
        return observations
    venous = rows[[specimen_named(text) == "venous" for text in table.rows(rows).text(column)]]
    if (specimen := table.find("specimen id")) and (table.text(specimen)[rows] != "").all():
        columns.fill("specimen id", specimen)
        groups = table.distinct(specimen)[0]
    else:
        moments = pd.DataFrame({"stay": stays, "time": timing.seconds})
        groups = moments.groupby(["stay", "time"], dropna=False).ngroup().to_numpy()
    is_venous = np.isin(groups, groups[venous])[observations.rows]
    return observations.amended(is_venous.astype(np.int64), [{}, {"specimen": "venous"}])
