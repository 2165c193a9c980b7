"""Records from tables: long ones (which PhysioNet files, MIMIC's labevents and MEDS are) and wide ones."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients import physionet
from heedmap.models.data.patients.record import Floats, Indices, Kind, Reason, Record, Records
from heedmap.models.data.patients.timing import TIME_COLUMNS, timing_of

PATIENT = ("patient", "patient id", "subject id", "subject", "record id", "mrn", "pid", "stay id", "icustay id")
CODE = ("code", "itemid", "loinc", "loinc code", "parameter", "variable", "test", "measurement", "item", "name")
VALUE = ("valuenum", "numeric value", "value", "result")
UNIT = ("unit", "units", "valueuom", "uom")
LABEL = ("outcome", "in-hospital death", "hospital expire flag", "died", "death", "label")
COLUMN_NAMES = (*PATIENT, *CODE, *VALUE, *UNIT, *TIME_COLUMNS)

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—", ".", "?", "___"}
_BOUND = re.compile(r"[<>≤≥]=? ?[+-]?[\d.,]")
_WITH_UNIT = re.compile(r"([+-]?\d[\d.,]*) ?([^\W\d_].*|[%°/].*)")
_UNIT_IN_NAME = re.compile(r"(.+?) ?[(\[](.+)[)\]]")
_TRUTH = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


class _Cell(NamedTuple):
    """What a value cell says besides its number."""

    problem: Reason | None = None
    word: str = ""
    unit: str = ""


def records_from_table(table: Table, date_order: str | None = None) -> Records:
    if not len(table):
        raise InputError(f"{table.name} has no rows under its header. Add some observations.")
    timing = timing_of(table, date_order)
    code, value = table.find(*CODE), table.find(*VALUE)
    owner = patient_column(table, long=bool(value))
    ids = _patient_ids(table, owner)
    label = table.find(*LABEL)
    if value or table.find(*CODE[:-1]):
        code, value = code or table.require("code"), value or table.require("value")
        rows, kind, kinds, values = _long(table, code, value)
        if table.find("parameter") == code:
            # In PhysioNet's layout, -1 means unknown, and a RecordID row names the patient of the rows that follow.
            is_id = np.array([key_of(one.label) == key_of(physionet.ID_CODE) for one in kinds])[kind]
            if owner is None and is_id.any():
                ids = (np.maximum(is_id.cumsum() - 1, 0), list(table.text(value)[is_id]))
            kind = kind + len(kinds) * (values == physionet.UNKNOWN)
            kinds += [one._replace(problem=Reason.MISSING) for one in kinds]
            rows, kind, values = rows[~is_id], kind[~is_id], values[~is_id]
    else:
        rows, kind, kinds, values = _wide(table, [*timing.columns, owner, label])
    notes = [f"Read as a title, not as data: {line[:80]}" for line in table.skipped]
    whole = Record(
        table.name, timing.seconds[rows], kind, values, kinds, "", None, timing.clock, timing.utc_offset, notes
    )
    if not len(rows):
        raise InputError(f"{table.name} has no values in it. Add some observations.")
    records = Records.grouped(whole, ids[0][rows], ids[1])
    return replace(records, labels=labels_in(table, owner, label, strict=False)) if owner and label else records


def patient_column(table: Table, *, long: bool = False) -> str | None:
    column, vague = table.find(*PATIENT), table.find("id")
    numbers_rows = long and vague and len(table.distinct(vague)[1]) == len(table)
    return column or (None if numbers_rows else vague)


def labels_in(table: Table, owner: str, label: str, *, strict: bool = True) -> dict[str, int]:
    """Each patient's outcome. Unless `strict`, a column that holds anything else gives no labels."""
    labels: dict[str, int] = {}
    for row, (patient, text) in enumerate(zip(table.text(owner), table.text(label), strict=True)):
        outcome = _TRUTH.get(text.casefold())
        if text and (outcome is None or labels.setdefault(patient, outcome) != outcome):
            if not strict:
                return {}
            raise InputError(f"{table.where(row)}: each patient needs one label, 0 or 1, not {text[:20]!r}.")
    return labels


def _patient_ids(table: Table, column: str | None) -> tuple[Indices, list[str]]:
    if column is None:
        return np.zeros(len(table), dtype=np.int64), [""]
    index, ids = table.distinct(column)
    named = set(ids) - {""}
    if "" in ids and len(named) > 1:
        raise InputError(f"{table.where(int((index == ids.index('')).argmax()))} names no patient. Fill in {column!r}.")
    return index, [one or min(named, default="") for one in ids]


def _long(table: Table, code: str, value: str) -> tuple[Indices, Indices, list[Kind], Floats]:
    values, cell_index, cells = _values(table, value)
    if (written := table.find("value", "text value")) and written != value:
        # MIMIC and MEDS keep "<0.01" or "NEG" as text beside the number, which is then absent or only the bound.
        index, texts = table.distinct(written)
        shown = [_cell(text)[1] for text in texts]
        bound = np.array([cell.problem is Reason.BOUND for cell in shown])[index]
        worded = np.array([cell.problem is Reason.NOT_A_NUMBER for cell in shown])[index] & np.isnan(values)
        cell_index = np.where(bound, len(cells), np.where(worded, len(cells) + 1, cell_index))
        cells = [*cells, _Cell(Reason.BOUND), _Cell(Reason.NOT_A_NUMBER)]
    code_index, codes = table.distinct(code)
    unit = table.find(*UNIT)
    unit_index, units = table.distinct(unit) if unit else (np.zeros_like(code_index), [""])
    shape = (len(codes), len(units), len(cells))
    kind, keys = pd.factorize(np.ravel_multi_index((code_index, unit_index, cell_index), shape))
    kinds = [_kind(codes[c], units[u], cells[v]) for c, u, v in zip(*np.unravel_index(keys, shape), strict=True)]
    return np.arange(len(table)), kind, kinds, values


def _wide(table: Table, taken: Sequence[str | None]) -> tuple[Indices, Indices, list[Kind], Floats]:
    unit_of = {column: table.find(f"{column} unit", f"{column} units") for column in table.columns}
    not_values = {*taken, *unit_of.values()}
    columns = [column for column in table.columns if column not in not_values]
    if not columns:
        raise InputError(f"{table.name} has times but no values. Add code and value columns, or a column per variable.")
    kinds: list[Kind] = []
    parts = []
    for column in columns:
        values, cell_index, cells = _values(table, column)
        unit = unit_of[column]
        unit_index, units = table.distinct(unit) if unit else (np.zeros_like(cell_index), [""])
        # An empty cell of a wide table is a test that was not done, not a result that went missing.
        rows = np.flatnonzero(np.array([cell.problem is not Reason.MISSING for cell in cells])[cell_index])
        kind, keys = pd.factorize((unit_index * len(cells) + cell_index)[rows])
        parts.append((rows, kind + len(kinds), values[rows]))
        kinds += [_kind(column, units[key // len(cells)], cells[key % len(cells)]) for key in keys]
    rows, kind, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, kind, kinds, values


def _values(table: Table, column: str) -> tuple[Floats, Indices, list[_Cell]]:
    """Each row's number, and its index into what else the cells say."""
    if table.cells[column].dtype.kind in "fiub":
        values = table.numbers(column, strict=False)
        return values, np.isnan(values).astype(np.int64), [_Cell(), _Cell(Reason.MISSING)]
    index, texts = table.distinct(column)
    numbers, found = zip(*map(_cell, texts), strict=True)
    cells: dict[_Cell, int] = {}
    cell_index = np.array([cells.setdefault(cell, len(cells)) for cell in found])[index]
    return table.numbers_in(index, numbers), cell_index, list(cells)


def _cell(text: str) -> tuple[str, _Cell]:
    """A value cell's number, as text, and the rest."""
    if readings(text):
        return text, _Cell()
    if text.casefold() in _BLANKS:
        return "", _Cell(Reason.MISSING)
    if _BOUND.match(text):
        return "", _Cell(Reason.BOUND)
    if (found := _WITH_UNIT.fullmatch(text[:80])) and readings(found[1]):
        return found[1], _Cell(unit=found[2])
    return "", _Cell(Reason.NOT_A_NUMBER, text.casefold() if len(text) < 10 else "")


def _kind(code: str, unit: str, cell: _Cell) -> Kind:
    unit = cell.unit or ("" if unit.casefold() in _BLANKS else unit)
    names = [(code, unit)]
    if "//" in code or code.upper().startswith("LOINC"):  # MEDS: LAB//220045//bpm, LOINC/8867-4
        _, *parts = code.split("//") if "//" in code else re.split(r"[/: ]", code, maxsplit=1)
        stated = parts[1] if len(parts) > 1 and parts[1] != "UNK" else ""
        names += [(part, unit or stated) for part in parts[:1]]
    elif len(code) < 200 and (found := _UNIT_IN_NAME.fullmatch(code)):
        names.append((found[1], unit if unit == found[2] else " ".join(filter(None, (found[2], unit)))))
    return Kind(tuple(names), code, cell.problem, cell.word)
