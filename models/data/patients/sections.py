"""Headings that hold for the rows under them or the columns beside them: a patient, a day, a kind of specimen."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.tables import TITLE_NOTE, Table
from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.record import Indices
from heedmap.models.data.patients.roles import holds, variable_named
from heedmap.models.data.patients.specimens import specimen_named

_PERSON = r"(?i:(?:patient|pt|subject|case|mrn|name)(?: (?:id|no|number|name))?)"
_PATIENT = re.compile(rf"{_PERSON}(?:\.? ?[:#] ?| (?=\S*\d|[A-Z]$))(\S.*)")  # not "Patient position"
_SPECIMEN = re.compile(
    r"(?i)(venous|arterial|capillary|urine|csf|serum)( blood)?( gas(es)?| chemistry| panel)?|[av]bg|urinalysis"
)
# The column that a kind of heading makes, and the cell that a heading gives it, if it is of that kind.
_KINDS: dict[str, Callable[[str], str]] = {
    "patient": lambda text: match[1] if (match := _PATIENT.fullmatch(text)) else "",
    "date": lambda text: text if possible_time(text) and not text.isdecimal() else "",
    "day": lambda text: text if re.fullmatch(r"(?i)day ?-?\d+", text) else "",
    "specimen": lambda text: text if _SPECIMEN.fullmatch(text) and not variable_named(text) else "",
}


def with_headings_as_columns(table: Table) -> Table:
    """Rows such as `Patient: 7` or `Day 2` become a column. The first of them may stand above the header."""
    if len(table.columns) < 2 or not len(rows := _heading_rows(table)):
        return table
    first, headings = table.columns[0], table.rows(rows)
    titles = [note.removeprefix(TITLE_NOTE) for note in table.notes if note.startswith(TITLE_NOTE)]
    texts = [" ".join(filter(None, cells)) for cells in zip(*map(headings.text, table.columns[:2]), strict=True)]
    is_data = ~np.isin(np.arange(len(table)), rows)
    data, under = table.rows(is_data), (~is_data).cumsum()[is_data]
    added = {}
    for name, cell_of in _KINDS.items():
        # Rows above the first heading belong to a title, and never to the next patient.
        opening = next(filter(None, map(cell_of, reversed(titles))), "unnamed" if name == "patient" else None)
        cells = pd.Series([opening, *(cell_of(text) or None for text in texts)], dtype=object)
        # Where the other rows start in the same way, or with nothing, these are rows with no results.
        if cells[1:].isna().all() or holds(data, first, cell_of, 0.01) or not any(data.text(first)):
            continue
        if not table.find(name):
            added[name] = (cells if name == "specimen" else cells.ffill()).fillna("").to_numpy()[under]
    if not added:
        return table
    note = f"Headings among the rows, such as {texts[0][:40]!r}, are read as a column: {listed(list(added))}."
    return replace(data, cells={**added, **data.cells}, notes=[*table.notes, note])


def specimens_above(table: Table) -> dict[str, str]:
    """Each column's specimen, by the nearest heading to its left in the header's upper tier."""
    specimens, heading = {}, ""
    for column in table.columns:
        heading = table.upper_tier.get(column) or heading
        if _SPECIMEN.fullmatch(heading):
            specimens[column] = specimen_named(heading)
    return specimens


def _heading_rows(table: Table) -> Indices:
    """Those with only a first cell, and those such as `MRN, 1002` where one stands above the header too."""
    first, *others = table.columns
    rows = np.arange(len(table) if table.cells[first].dtype == object else 0)
    for column in reversed(others):
        cells = table.cells[column][rows] if len(rows) < len(table) else table.cells[column]
        rows = rows[cells == "" if cells.dtype == object else pd.isna(cells)]
    if re.fullmatch(rf"{_PERSON}:?", label := table.upper_tier.get(first, "")):
        return np.union1d(rows, np.flatnonzero(table.text(first) == label))
    return rows
