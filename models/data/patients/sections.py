"""Rows that hold no data: headings, which say something of the rows under them, and footers, which do not."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.tables import TITLE_NOTE, Column, Table
from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.cells import is_result
from heedmap.models.data.patients.clocks import is_clock, is_date, is_length
from heedmap.models.data.patients.record import Indices
from heedmap.models.data.patients.roles import holds, variable_named
from heedmap.models.data.patients.specimens import specimen_named

HEADING = "heading"  # the column that headings of no known kind make

_PERSON = r"(?i:(?:patient|pt|subject|case|mrn|name)(?: (?:id|no|number|name))?)"
_PATIENT = re.compile(rf"{_PERSON}(?:\.? ?[:#] ?| (?=\S*\d|[A-Z]$))(\S.*)")  # not "Patient position"
_SPECIMEN = re.compile(
    r"(?i)(venous|arterial|capillary|urine|csf|serum)( blood)?( gas(es)?| chemistry| panel)?|[av]bg|urinalysis"
)
_FOOTER = re.compile(r"(?i)\W*(end of|page \d|printed|generated|exported|confidential|continued|report |signed)")
# The column that a kind of heading makes, and the cell that a heading gives it, if it is of that kind.
_KINDS: dict[str, Callable[[str], str]] = {
    "patient": lambda text: match[1] if (match := _PATIENT.fullmatch(text)) else "",
    "date": lambda text: text if is_date(text) and not text.isdecimal() else "",
    "day": lambda text: text if re.fullmatch(r"(?i)day ?-?\d+", text) else "",
    "specimen": lambda text: text if _SPECIMEN.fullmatch(text) and not variable_named(text) else "",
}


def with_headings_as_columns(table: Table) -> Table:
    """Rows such as `Patient: 7` or `Day 2` become a column. The first of them may stand above the header.

    Headings of no known kind become the column `heading`, which is judged as any other unused column is.
    """
    if len(table.columns) < 2:
        return table
    rows, titles = _sparse_rows(table), _titles(table)
    if not len(rows) and not titles:
        return table
    texts = [" ".join(filter(None, cells)) for cells in zip(*map(table.rows(rows).text, table.columns), strict=True)]
    # Where the other rows start with a date or a day too, or with nothing, one that stands alone is no heading.
    first, others = table.columns[0], table.rows(~np.isin(np.arange(len(table)), rows))
    kinds = {
        name: cell_of
        for name, cell_of in _KINDS.items()
        if any(map(cell_of, texts)) and not table.find(name)
        if not holds(others, first, cell_of, 0.01) and (name == "patient" or any(others.text(first)))
    }
    headings = {
        row: text
        for row, text in zip(rows.tolist(), texts, strict=True)
        if not _is_data(text) or any(cell_of(text) for cell_of in kinds.values())
    }
    added = {}
    for name, cell_of in kinds.items():
        # Rows above the first heading belong to a title, and never to the next patient.
        opening = next(filter(None, map(cell_of, reversed(titles))), "unnamed" if name == "patient" else "")
        # A specimen holds only until any other heading.
        ends = {row: "" for row, text in headings.items() if name == "specimen" and not _FOOTER.match(text)}
        added[name] = _down(
            table, opening, ends | {row: cell for row, text in headings.items() if (cell := cell_of(text))}
        )
    is_data = ~np.isin(np.arange(len(table)), list(headings))
    last = np.flatnonzero(is_data).max(initial=0)
    unknown = {
        row: text for row, text in headings.items() if row < last and not (_FOOTER.match(text) or _is_known(text))
    }
    opening = "" if "specimen" in added else next(filter(specimen_named, titles), "")
    if (opening or unknown) and not table.find(HEADING):
        if not opening and not any(map(specimen_named, unknown.values())):
            opening = titles[-1] if titles else "First rows"
        added[HEADING] = _down(table, opening, unknown)
    notes = [f"Read as headings or footers, not as data: {listed(list(headings.values()), 3)}."] if headings else []
    return replace(table, cells={**added, **table.cells}, notes=[*table.notes, *notes]).rows(is_data)


def _down(table: Table, opening: str, cells: dict[int, str]) -> Column:
    """A column in which each of `cells` holds from its row to the next."""
    return pd.Series(cells, dtype=object).reindex(range(len(table))).ffill().fillna(opening).to_numpy(dtype=object)


def specimens_above(table: Table) -> dict[str, str]:
    """Each column's specimen, by the nearest heading to its left in the header's upper tier."""
    specimens, heading = {}, ""
    for column in table.columns if _has_tiers(table) else ():
        heading = table.upper_tier.get(column) or heading
        specimens[column] = specimen_named(heading)
    return specimens


def _has_tiers(table: Table) -> bool:
    """A line above the header that fills only its first cell is a title."""
    return any(table.upper_tier.get(column) for column in table.columns[1:])


def _titles(table: Table) -> list[str]:
    titles = [note.removeprefix(TITLE_NOTE) for note in table.notes if note.startswith(TITLE_NOTE)]
    is_tier = _has_tiers(table) and not any(map(_is_known, titles[-1:]))
    return titles[:-1] if is_tier else titles


def _is_known(text: str) -> bool:
    return any(_KINDS[name](text) for name in ("patient", "date", "day"))


def _is_data(text: str) -> bool:
    """Alone in its row, it is a time, a result, or a test with no result."""
    is_time = is_length(text) or is_clock(text) or possible_time(text) or _KINDS["day"](text)
    return not _FOOTER.match(text) and bool(is_time or is_result(text) or variable_named(text) or "//" in text)


def _sparse_rows(table: Table) -> Indices:
    """Those with one cell, footers in several, and those such as `MRN, 1002` where one stands above the header."""
    first, rows, filled = table.columns[0], np.arange(len(table)), np.zeros(len(table), dtype=np.int64)
    for column in table.columns:
        cells = table.cells[column][rows]
        is_filled = ~(pd.isna(cells) | (cells == "" if cells.dtype == object else False))
        filled += is_filled * (2 if column != first and variable_named(column) else 1)  # a variable's cell is data
        rows, filled = rows[filled < 2], filled[filled < 2]
    if table.cells[first].dtype != object or not len(table):
        return rows[filled == 1]
    index, texts = table.distinct(first)
    label = table.upper_tier.get(first, "")
    is_labelled = np.array([text == label for text in texts]) & bool(re.fullmatch(rf"{_PERSON}:?", label))
    captioned = np.flatnonzero(np.array([bool(_FOOTER.match(text)) for text in texts], dtype=bool)[index])
    rest = zip(*map(table.rows(captioned).text, table.columns[1:]), strict=True)
    is_footer = [not any(is_result(cell) and not is_date(cell) for cell in cells) for cells in rest]
    found = (rows[filled == 1], captioned[np.array(is_footer, dtype=bool)], np.flatnonzero(is_labelled[index]))
    return np.unique(np.concatenate(found))
