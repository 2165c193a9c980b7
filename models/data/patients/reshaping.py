"""Sheets that are laid out for people: a row of units by the header, a column for each time, a time in pieces."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np

from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.sheets import cell_text
from heedmap.models.data.files.tables import TITLE_NOTE, Table, key_of
from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.cells import BLANKS, is_result
from heedmap.models.data.patients.clocks import is_clock, is_date
from heedmap.models.data.patients.record import DAY
from heedmap.models.data.patients.roles import BIRTH_COLUMN, holds, holds_dates
from heedmap.models.data.patients.time_columns import ABOUT_TIME, scale_of
from heedmap.models.data.patients.units import is_unit, without_range

EXCEL_DAY_ZERO = datetime(1899, 12, 30)

_SERIAL = re.compile(r"([1-9]\d{4}|1[01]\d{4})([.,]\d+)?")  # 1927 to 2228, since MIMIC moves its dates on
_HOUR_HEADER = re.compile(r"(?i)(\d{1,3}) ?(?:h|hrs?|hours?)|hour (\d{1,3})")
_HALVES = ("am", "pm", "a.m.", "p.m.")
_TWELVE_HOUR = re.compile(r"(0?\d|1[0-2])(:\d\d){0,2}")


def without_unit_rows(table: Table) -> tuple[Table, dict[str, str]]:
    """The table, and the units that a row by its header gave to its columns. A row of ranges may stand there too."""
    top = table.head(2)
    texts = {column: top.text(column) for column in table.columns}
    for row in range(len(top)):
        cells = _bare({column: texts[column][row] for column in table.columns})
        if any(is_result(text) and not is_unit(text) or possible_time(text) for text in cells.values()):  # noqa: RUF021
            break
        if _are_units(cells.values()) and len(table) > row + 1:
            note = f"{table.counts.capitalize()} {table.lines[row]} is read as the columns' units."
            return replace(table.rows(np.arange(len(table)) != row), notes=[*table.notes, note]), cells
    upper = _bare(table.upper_tier)
    if not _are_units(upper.values()):
        return table, {}
    notes = list(table.notes)
    title = max(place for place, note in enumerate(notes) if note.startswith(TITLE_NOTE))
    notes[title] = "The row above the header is read as the columns' units."
    return replace(table, notes=notes), upper


def _bare(cells: Mapping[str, str]) -> dict[str, str]:
    """The filled ones, without the brackets or the range that a unit may have."""
    bare = {column: without_range(text.strip("()[]")) for column, text in cells.items()}
    return {column: text for column, text in bare.items() if text.casefold() not in BLANKS}


def _are_units(texts: Collection[str]) -> bool:
    """`1`, `F` and `K` are units, but also an id, a sex and a code."""
    units = [text for text in texts if is_unit(text) and not text.isdecimal()]
    return any(len(unit) > 1 or unit == "%" for unit in units) or 0 < len(units) == len(texts)


def with_serial_dates(table: Table, chosen: Collection[str]) -> Table:
    """A date that has lost its format in Excel is a count of days, such as 45364.25. The user has `chosen` times."""
    keys = {key_of(name) for name in chosen}
    for column in table.columns:
        key = key_of(column)
        says_date = bool(re.search("date|collected", key) or BIRTH_COLUMN.search(key))
        if not (says_date or key in keys or ABOUT_TIME.search(key)) or scale_of(column):
            continue
        if not holds(table, column, _SERIAL.fullmatch, 0.01) or not holds(table, column, _is_day):
            continue
        index, texts = table.distinct(column)
        # Whole numbers may be seconds under a bare `time`, and 93000 is 09:30:00 beside a date.
        is_whole = not any(re.search(r"[.,]", text) for text in filter(_SERIAL.fullmatch, texts))
        others = [other for other in table.columns if other != column and not BIRTH_COLUMN.search(key_of(other))]
        if is_whole and not says_date and (key in ("time", "t") or any(holds_dates(table, one) for one in others)):
            continue
        dates = np.array([_serial_date(text) if _SERIAL.fullmatch(text) else text for text in texts], dtype=object)
        note = f"The numbers in {column!r} are read as Excel's dates."
        table = replace(table, cells={**table.cells, column: dates[index]}, notes=[*table.notes, note])
    return table


def _is_day(text: str) -> bool:
    """Or words, such as a footer's."""
    return bool(_SERIAL.fullmatch(text)) or is_date(text) or text[0].isalpha()


def _serial_date(text: str) -> str:
    return str(EXCEL_DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * DAY)))


def with_times_joined(table: Table) -> Table:
    """Year, Month and Day as one column, and likewise a clock time and the AM or PM beside it."""
    pieces = [column for name in ("year", "month", "day") if (column := table.find(name))]
    if len(pieces) == 3 and not table.find("date"):
        table = _joined(table, pieces, "-", "date")
    for clock, half in pairwise(table.columns):
        if cell_text(table.cells[half][0]).casefold() in _HALVES and holds(table, clock, _TWELVE_HOUR.fullmatch, 1):
            return _joined(table, [clock, half], " ", clock)
    return table


def _joined(table: Table, pieces: list[str], separator: str, name: str) -> Table:
    texts = np.array([separator.join(row) for row in zip(*map(table.text, pieces), strict=True)], dtype=object)
    cells = {column: cells for column, cells in table.cells.items() if column not in pieces} | {name: texts}
    return replace(table, cells=cells, notes=[*table.notes, f"{listed(pieces)} are read together, as {name!r}."])


def with_times_as_rows(table: Table) -> Table:
    """A flowsheet, whose headers are times, as a long table. Any other table stays as it is."""
    times = [
        column for column in table.columns if is_clock(column) or (possible_time(column) and not column.isdecimal())
    ]
    numbered = [column for column in table.columns if re.fullmatch(r"\d+([.,]\d+)?", column)]
    times = times or (numbered if not all(map(str.isdecimal, numbered)) else [])  # 8.30, or Excel's 45364.25
    hours = {column: match[1] or match[2] for column in table.columns if (match := _HOUR_HEADER.fullmatch(column))}
    name, written = ("time", times) if times else ("hours", list(hours.values()))
    times = times or list(hours)
    if not times or table.find("time", "value", name) or len(times) == len(table.columns):
        return table
    values = np.concatenate([table.text(column) for column in times])
    is_filled = values != ""
    rows = np.tile(np.arange(len(table)), len(times))[is_filled]
    cells = {column: table.cells[column][rows] for column in table.columns if column not in times}
    cells |= {name: np.repeat(np.array(written, dtype=object), len(table))[is_filled], "value": values[is_filled]}
    note = f"The {len(times):,} columns that are headed by times are read as one {name!r} and one 'value' column."
    return replace(table, cells=cells, lines=table.lines[rows], notes=[*table.notes, note])
