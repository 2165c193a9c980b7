"""Records from tables: long ones (which PhysioNet 2012, MIMIC, MEDS, OMOP and eICU's labs are) and wide ones."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.options import NO_OPTIONS, ReadOptions
from heedmap.models.data.files.reading import PREVIEW_ROWS, Cells, Reading, listed
from heedmap.models.data.files.roles import ColumnRoles, match_roles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients import physionet
from heedmap.models.data.patients.clocks import words_of
from heedmap.models.data.patients.doubts import Doubts
from heedmap.models.data.patients.observations import (
    Observations,
    constants,
    described,
    fill_qualifiers,
    joined,
    long_observations,
    qualified,
    wide_observations,
)
from heedmap.models.data.patients.outcomes import labels_in
from heedmap.models.data.patients.record import (
    BIRTH,
    Identity,
    Indices,
    Reason,
    Record,
    Records,
    clock_time,
    time_in_words,
)
from heedmap.models.data.patients.roles import (
    ROLES,
    TIME_ROLES,
    has_ids,
    holds,
    holds_codes,
    holds_outcomes,
    holds_units,
    identities_in,
    require_ids,
    typical_texts,
    variable_named,
    variable_of,
)
from heedmap.models.data.patients.sheets import plain_table
from heedmap.models.data.patients.specimens import MEANINGS
from heedmap.models.data.patients.timing import TimeReader, Timing
from heedmap.models.data.patients.variables import icu_variables

MEDS_BIRTH = "MEDS_BIRTH"

_WARD = re.compile(r"(?i).*(icu|ccu|csru|hdu|itu|ward|care|\b(ed|er|north|south|east|west)\b).*|\d+ ?[a-z]{1,2}")


def records_from_table(table: Table, date_order: str | None = None, options: ReadOptions = NO_OPTIONS) -> Records:
    table, stated_units = plain_table(table, options.columns.get("time", ()))
    if not len(table):
        raise InputError(f"{table.name} has no rows under its header. Add some observations.")
    options, words = _specimen_words(options, table)
    columns = _named_columns(table, options)
    stays, identities = _identities(columns)
    time_reader = TimeReader(columns, stays, date_order, options.columns.keys())
    timing = time_reader.timing()
    if is_long := _fill_code_and_value(columns):
        _fill_unit(columns, options)
    fill_qualifiers(columns)
    fixed = constants(columns, stays, timing, date_order)
    if is_long:
        observations = described(long_observations(columns, stated_units), columns)
        columns.settle()
    else:
        observations = wide_observations(columns, stated_units)
    observations, left_out = _without_remarks(table, observations, stays, timing)
    require_ids(columns, observations.rows)
    observations = qualified(observations, columns, stays, timing, words)
    if _is_physionet(columns):
        observations = _without_physionet_marks(observations)
    if not len(observations.rows):
        raise InputError(f"{table.name} has no values in it. Add some observations.")
    fixed = [part.where(np.isin(stays[part.rows], stays[observations.rows])) for part in fixed]
    whole, rows = _record(table, observations, fixed, timing)
    doubts = Doubts.about(columns, whole, rows, stays)
    doubts.require_known_specimens(words)
    doubts.require_no_groups()
    doubts.require_one_birth()
    if has_ids(columns) or not any(identities[0]):  # PhysioNet's times, under a RecordID row, count from admission
        time_reader.require_one_day(timing)
    labels, label_notes = _labels(columns, options)
    reading = columns.settle([*left_out, *timing.notes, *label_notes])
    reading = replace(reading, parsed=_parsed(reading, timing))
    records = Records.grouped(replace(whole, notes=reading.notes, reading=reading), stays[rows], identities)
    return replace(records, labels={name: labels[who] for name, who in records.identities.items() if who in labels})


def _specimen_words(options: ReadOptions, table: Table) -> tuple[ReadOptions, dict[str, str]]:
    """The options without the entries such as "Harn=other" that follow the specimen's columns, and those entries."""
    given = options.columns.get("specimen", ())
    names = tuple(name for name in given if "=" not in name or name in table.cells)
    words = {word.strip(): said.strip() for word, _, said in (one.rpartition("=") for one in given if one not in names)}
    if unknown := [said for said in words.values() if said not in MEANINGS]:
        raise InputError(f"A specimen is one of {listed(list(MEANINGS))}, not {unknown[0][:40]!r}.")
    chosen = [(role, names if role == "specimen" else taken) for role, taken in options.chosen]
    return replace(options, chosen=tuple(one for one in chosen if one != ("specimen", ()) or not words)), words


def _without_remarks(
    table: Table, observations: Observations, stays: Indices, timing: Timing
) -> tuple[Observations, list[str]]:
    """A row with no value is no observation, unless it has a code and a time, and its patient has other values."""
    rows, kind, kinds, values = observations
    words = {word for variable in icu_variables().all for word in variable.words}
    has_value = ~np.isnan(values) | np.array([one.word in words for one in kinds], dtype=bool)[kind]
    has_code = np.array([bool(one.label) for one in kinds], dtype=bool)[kind]
    is_kept = has_value | (has_code & ~np.isnan(timing.seconds[rows]) & np.isin(stays[rows], stays[rows[has_value]]))
    if not is_kept.any() or not len(remarks := np.setdiff1d(rows[~is_kept], rows[is_kept])):
        return observations, []
    note = f"These {table.counts}s hold no observation: {listed([str(line) for line in table.lines[remarks]])}."
    return observations.where(~np.isin(rows, remarks)), [note]


def _named_columns(table: Table, options: ReadOptions) -> ColumnRoles:
    """The roles that the user gave, and those whose usual names settle them."""
    columns = match_roles(table, ROLES, options)
    for role in list(columns.filled):
        if role not in options.columns and _is_in_doubt(columns, role):
            del columns.filled[role]
    return columns


def _is_in_doubt(columns: ColumnRoles, role: str) -> bool:
    """Whether a column's usual name is too little to go by."""
    table, column, is_long = columns.table, columns.require(role), bool(columns.get("value"))
    match role:
        case "stay":  # MIMIC's laboratory results outside any admission have none
            return bool(columns.get("patient")) and "" in table.distinct(column)[1]
        case "label":  # MIMIC's word for a test's name
            return is_long and key_of(column) == "label" and not holds_outcomes(table, column)
        case "patient" if key_of(column) == "id":  # it may number the rows
            return bool(columns.get("stay")) or (is_long and pd.Series(table.cells[column]).is_unique)
        case "code" if key_of(column) == "name":  # it may be the patient's
            return not is_long or bool(columns.candidates("code") and not holds_codes(table, column))
        case "patient":
            return not typical_texts(table, column)
        case "unit":  # beside a column for each variable, it is the ward's or only one variable's
            return not is_long and not columns.get("code")
    return role in (*TIME_ROLES, "specimen")  # these may need a second column


def _identities(columns: ColumnRoles) -> tuple[Indices, list[Identity]]:
    """In PhysioNet's layout, a RecordID row names the patient of the rows that follow."""
    table, code, value = columns.table, columns.get("code"), columns.get("value")
    if code and value and _is_physionet(columns) and not has_ids(columns):
        index, codes = table.distinct(code)
        is_id = np.array([key_of(text) == key_of(physionet.ID_CODE) for text in codes])[index]
        if is_id.any():
            return np.maximum(is_id.cumsum() - 1, 0), [Identity(text) for text in table.text(value)[is_id]]
    return identities_in(columns)


def _fill_code_and_value(columns: ColumnRoles) -> bool:
    """Whether the table is long."""
    if not columns.get("code") and (not columns.is_open("code") or (not columns.get("value") and _looks_wide(columns))):
        columns.fill("code")
        columns.fill("value")
        return False
    columns.require("code")
    columns.require("value")
    return True


def _looks_wide(columns: ColumnRoles) -> bool:
    has_variables = any(variable and not variable.fixed for variable in map(variable_named, columns.unused))
    return has_variables or not columns.candidates("code")


def _fill_unit(columns: ColumnRoles, options: ReadOptions) -> None:
    """`Unit` may be the ward's. Another header needs both the word and the contents."""
    table, column = columns.table, columns.get("unit")
    if column and "unit" not in options.columns and not holds_units(table, column):
        is_ward = holds(table, column, _WARD.fullmatch, 0.5)
        if is_ward or not typical_texts(table, column) or columns.candidates("unit"):
            del columns.filled["unit"]
    if columns.is_open("unit"):
        named = [column for column in columns.candidates("unit") if words_of(column) & {"unit", "units", "uom"}]
        if len(named) == 1:
            columns.fill("unit", *named)
        elif not named and (concepts := table.find("unit concept id")):
            columns.fill("unit", concepts)


def _is_physionet(columns: ColumnRoles) -> bool:
    return key_of(columns.get("code") or "") == "parameter"


def _without_physionet_marks(observations: Observations) -> Observations:
    """There, -1 means unknown, and a RecordID row is no observation."""
    is_id = np.array([key_of(kind.label) == key_of(physionet.ID_CODE) for kind in observations.kinds])
    is_unknown = (observations.values == physionet.UNKNOWN).astype(np.int64)
    return observations.amended(is_unknown, [{}, {"problem": Reason.MISSING}]).where(~is_id[observations.kind])


def _record(table: Table, timed: Observations, fixed: list[Observations], timing: Timing) -> tuple[Record, Indices]:
    """All the table's observations, and the row that each came from. A column's ages and the like have no time."""
    rows, kind, kinds, values = joined([timed, *fixed])
    can_change = np.array([bool(variable and not variable.fixed) for variable in map(variable_of, kinds)])[kind]
    seconds = np.where((np.arange(len(rows)) < len(timed.rows)) | can_change, timing.seconds[rows], np.nan)
    if any(is_birth := [entry.label == MEDS_BIRTH for entry in kinds]):
        kinds = [BIRTH if entry.label == MEDS_BIRTH else entry for entry in kinds]
        births = np.array(is_birth)[kind]
        values[births], seconds[births] = seconds[births], np.nan
    offsets = None if timing.utc_offsets is None else timing.utc_offsets[rows]
    return Record(table.name, seconds, kind, values, kinds, clock=timing.clock, utc_offsets=offsets), rows


def _parsed(reading: Reading, timing: Timing) -> Cells:
    """The first rows, with their times as they were understood."""
    seconds = timing.seconds[:PREVIEW_ROWS]
    offsets = [None] * len(seconds) if timing.utc_offsets is None else timing.utc_offsets[:PREVIEW_ROWS].tolist()
    times = [
        "" if np.isnan(moment) else time_in_words(moment, clock_time(moment, offset) if timing.clock else None)
        for moment, offset in zip(seconds.tolist(), offsets, strict=True)
    ]
    parsed = {"time": times} | {role: cells for role, cells in reading.parsed.items() if role not in TIME_ROLES}
    return parsed | {column: reading.written[column] for column in reading.roles.get("variables", ())}


def _labels(columns: ColumnRoles, options: ReadOptions) -> tuple[dict[Identity, int], list[str]]:
    """Explaining needs no outcomes, so a column that only has their name does not stop it."""
    if not columns.get("label") or not has_ids(columns):
        return {}, []
    try:
        return labels_in(columns), []
    except InputError as error:
        if "label" in options.columns:
            raise
        return {}, [f"No outcomes were read. {error}"]
