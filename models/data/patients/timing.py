"""When each row of a table was measured: hours since admission, or clock times."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients.record import HOUR, Floats, offset_of, seconds_of

# Column name -> seconds per unit, where it holds numbers. The first that a table has is used.
TIME_COLUMNS = {
    **dict.fromkeys(["hours", "hours since admission", "hour", "hrs", "time h", "time hours", "elapsed hours"], HOUR),
    **dict.fromkeys(["minutes", "minutes since admission", "time min", "time minutes"], 60),
    **dict.fromkeys(["days since admission", "time days"], 24 * HOUR),
    **dict.fromkeys(["seconds", "time s", "time seconds"], 1),
    **dict.fromkeys(["charttime", "datetime", "timestamp", "time", "event time", "effectiveDateTime"], HOUR),
    **dict.fromkeys(["observed at", "measured at", "recorded at", "collected", "date", "t"], HOUR),
}
MOST_HOURS = 20_000  # larger numbers are spreadsheet dates or Unix times, not hours of a stay

_SCALES = {key_of(name): seconds for name, seconds in TIME_COLUMNS.items()}
_ELAPSED = re.compile(r"(-?)(\d{1,5}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)


class Timing(NamedTuple):
    columns: tuple[str, ...]
    seconds: Floats
    clock: bool = False
    utc_offset: float | None = None


def timing_of(table: Table, date_order: str | None) -> Timing:
    column = table.find(*TIME_COLUMNS) or table.require("time")
    day = table.find("date")
    if day and day != column and key_of(column) == "time":
        days, clocks = table.text(day), table.text(column)
        joined = np.where((days != "") & (clocks != ""), _dates_alone(days) + " " + clocks, "")
        both = _clock_times(replace(table, cells={column: joined}), column, date_order)
        if both.clock:
            return both._replace(columns=(day, column))
    if table.cells[column].dtype.kind in "fiu":
        return _elapsed(table, column, table.numbers(column, strict=False) * _SCALES[key_of(column)])
    index, texts = table.distinct(column)
    seconds = table.numbers_in(index, texts) * _SCALES[key_of(column)]
    seconds = np.where(np.isnan(seconds), np.array([_hours_and_minutes(text) for text in texts])[index], seconds)
    if all(not text or readings(text) or _ELAPSED.fullmatch(text) for text in texts):
        return _elapsed(table, column, seconds)
    clock = _clock_times(table, column, date_order)
    if clock.clock and (elapsed := ~np.isnan(seconds) & np.isnan(clock.seconds)).any():
        row = int(elapsed.argmax())
        raise InputError(f"{table.where(row)}: the time {texts[index[row]]!r} has no date, though others do. Add one.")
    return clock if clock.clock else _elapsed(table, column, seconds)


def _dates_alone(days: np.ndarray) -> np.ndarray:
    """Excel stores a date as its midnight."""
    return np.array([day.removesuffix(" 00:00:00") for day in days], dtype=object)


def _elapsed(table: Table, column: str, seconds: Floats) -> Timing:
    if (far := np.abs(seconds) > MOST_HOURS * HOUR).any():
        raise InputError(
            f"{table.where(int(far.argmax()))}: {column!r} is over {MOST_HOURS:,} hours, so it is no time since "
            "admission. Give hours, or dates written as 2024-01-31 08:00."
        )
    return Timing((column,), seconds)


def _clock_times(table: Table, column: str, date_order: str | None) -> Timing:
    index, times = table.times(column, date_order)
    seconds = np.array([np.nan if time is None else seconds_of(time) for time in times])
    first = min(filter(None, times), default=None)
    return Timing((column,), seconds[index], first is not None, None if first is None else offset_of(first))


def _hours_and_minutes(text: str) -> float:
    if found := _ELAPSED.fullmatch(text):
        return (-1 if found[1] else 1) * (int(found[2]) * HOUR + int(found[3]) * 60 + float(found[4] or 0))
    return np.nan
