"""Sheets that are laid out for people: a row of units under the header, or a column for each time."""

from dataclasses import replace

import numpy as np

from heedmap.models.data.files.tables import Table
from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.cells import BLANKS, is_result
from heedmap.models.data.patients.clocks import is_clock
from heedmap.models.data.patients.units import is_unit, without_range


def without_unit_rows(table: Table) -> tuple[Table, dict[str, str]]:
    """The table, and the units that a row under its header gave to its columns. A row of ranges may stand there too."""
    units: dict[str, str] = {}
    top = table.head(2)
    texts = {column: top.text(column) for column in table.columns}
    for row in range(len(top)):
        cells = {column: without_range(texts[column][row].strip("()[]")) for column in table.columns}
        if any(is_result(text) and not is_unit(text) or possible_time(text) for text in cells.values()):  # noqa: RUF021
            break
        if any(map(is_unit, cells.values())) and len(table) > row + 1:
            units = {column: text for column, text in cells.items() if text.casefold() not in BLANKS}
            note = f"{table.counts.capitalize()} {table.lines[row]} is read as the columns' units."
            return replace(table.rows(np.arange(len(table)) != row), notes=[*table.notes, note]), units
    return table, units


def with_times_as_rows(table: Table) -> Table:
    """A flowsheet, whose headers are times, as a long table. Any other table stays as it is."""
    times = [
        column for column in table.columns if is_clock(column) or (possible_time(column) and not column.isdecimal())
    ]
    if not times or table.find("time", "value") or len(times) == len(table.columns):
        return table
    values = np.concatenate([table.text(column) for column in times])
    is_filled = values != ""
    rows = np.tile(np.arange(len(table)), len(times))[is_filled]
    cells = {column: table.cells[column][rows] for column in table.columns if column not in times}
    cells |= {"time": np.repeat(np.array(times, dtype=object), len(table))[is_filled], "value": values[is_filled]}
    note = f"The {len(times):,} columns that are headed by times are read as one 'time' and one 'value' column."
    return replace(table, cells=cells, lines=table.lines[rows], notes=[*table.notes, note])
