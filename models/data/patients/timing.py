"""When each row of a table was measured: hours since admission, or clock times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients.clocks import day_starts, elapsed_seconds, is_clock, is_military, times_of_day
from heedmap.models.data.patients.record import DAY, HOUR, Floats, Indices, seconds_and_offsets
from heedmap.models.data.patients.roles import holds_clocks, holds_dates, typical_texts
from heedmap.models.data.patients.time_columns import TIME_ROLES, scale_of

MOST_HOURS = 20_000  # larger numbers are spreadsheet dates or Unix times, not hours of a stay


class Timing(NamedTuple):
    seconds: Floats
    clock: bool = False
    utc_offsets: Floats | None = None
    notes: tuple[str, ...] = ()


def timing_of(columns: ColumnRoles, stays: Indices, date_order: str | None) -> Timing:
    """`stays` says whose each row is."""
    table, timing = columns.table, _timing(columns, stays, date_order)
    names = [column for role in TIME_ROLES for column in columns.all(role)]
    if np.isnan(timing.seconds).all() and all(texts := [typical_texts(table, column) for column in names]):
        raise InputError(
            f"In {table.name}, no time can be read from {listed(names)}, as in {listed([one[0] for one in texts])}. "
            "Give hours, or dates written as 2024-01-31 08:00."
        )
    return timing


def _timing(columns: ColumnRoles, stays: Indices, date_order: str | None) -> Timing:
    table = columns.table
    scales = {"hours": HOUR, "minutes": 60}
    if lengths := [_elapsed(table, column, scale) for role, scale in scales.items() for column in columns.all(role)]:
        return Timing(np.sum([length.seconds for length in lengths], axis=0))
    # A date comes before a clock time, in whichever order they were named.
    column, *clock = sorted(columns.all("time"), key=lambda name: holds_clocks(table, name) - holds_dates(table, name))
    if clock:
        return _days_and_clocks(table, column, clock, stays, date_order)
    if not holds_dates(table, column):
        return _without_dates(table, column)
    index, times = table.times(column, date_order)
    if undated := [place for place, text in enumerate(table.distinct(column)[1]) if _lacks_date(text, times[place])]:
        row = int((index == undated[0]).argmax())
        raise InputError(
            f"{table.where(row)}: the time {table.text(column)[row]!r} has no date, though others do. Add one."
        )
    seconds, offsets = seconds_and_offsets(times)
    is_timed = any(time and (time.hour or time.minute) for time in times)
    notes = () if is_timed else (f"{column!r} gives no times of day, so each row is read as at midnight.",)
    return Timing(seconds[index], True, None if offsets is None else offsets[index], notes)


def require_one_day(columns: ColumnRoles, timing: Timing, stays: Indices) -> None:
    """Refuse clock times with no dates whose order in the file suggests that they pass midnight."""
    table, column = columns.table, columns.get("time") or columns.get("hours")
    if not column or timing.clock or len(columns.all("time")) > 1 or (scale_of(column) and key_of(column) != "hour"):
        return
    if ((timing.seconds < 0) | (timing.seconds > DAY)).any():
        return
    rows = pd.DataFrame({"stay": stays, "seconds": timing.seconds}).dropna()
    steps = rows.groupby("stay")["seconds"].diff()
    # A step of over half a day is more likely one across midnight, if it runs against the others or is the only one.
    doubtful = (steps < -DAY / 2) | ((steps > DAY / 2) & (steps < 0).any())
    if holds_clocks(table, column) and (steps > 0).any() and not _is_in_order_by_code(columns, rows):
        doubtful |= steps < 0
    if doubtful.any():
        row = int(doubtful.idxmax())
        question = (
            f"{table.where(row)}: {column!r} jumps to {table.text(column)[row]!r}, and with no dates the day is "
            "unknown. Add a date column, or, if these are times since admission, read them as hours."
        )
        raise columns.unclear(question, "hours", [column], optional=False)


def _is_in_order_by_code(columns: ColumnRoles, rows: pd.DataFrame) -> bool:
    """Each code's rows stand together, and their times all run one way."""
    if (code := columns.get("code")) is None:
        return False
    rows = rows.assign(code=pd.factorize(columns.table.cells[code])[0][rows.index])
    groups = rows.groupby(["stay", "code"])
    steps = groups["seconds"].diff()
    is_in_blocks = np.count_nonzero(np.diff(groups.ngroup())) + 1 == groups.ngroups
    return bool(is_in_blocks and (steps > 0).any() != (steps < 0).any())


def _lacks_date(text: str, time: object) -> bool:
    return time is None and (is_clock(text) or bool(readings(text)))


def _without_dates(table: Table, column: str) -> Timing:
    if scale := scale_of(column):
        return _elapsed(table, column, scale)
    if table.cells[column].dtype.kind == "f" and (table.cells[column] % 1 > 0).any():
        return _elapsed(table, column, HOUR)
    index, texts = table.distinct(column)
    if is_military(texts) and all(len(text) > 2 for text in texts if text.strip("0")):
        note = f"{column!r} is read as times of day, such as 800 for 08:00. If it is not, read it as hours or minutes."
        return Timing(times_of_day(texts)[0][index], notes=(note,))
    if any(is_clock(text) and np.isnan(elapsed_seconds(text)) for text in texts):
        return Timing(times_of_day(texts)[0][index])
    timing = _elapsed(table, column, HOUR)
    if not holds_clocks(table, column) and (timing.seconds > 10 * DAY).any():
        return timing._replace(notes=(f"{column!r} has no unit, and is read as hours. It can be read as minutes.",))
    return timing


def _elapsed(table: Table, column: str, scale: int) -> Timing:
    seconds = table.numbers(column, strict=False) * scale
    if np.isnan(seconds).any():
        index, texts = table.distinct(column)
        seconds = np.where(np.isnan(seconds), np.array([elapsed_seconds(text) for text in texts])[index], seconds)
    if (is_far := np.abs(seconds) > MOST_HOURS * HOUR).any():
        raise InputError(
            f"{table.where(int(is_far.argmax()))}: {column!r} is over {MOST_HOURS:,} hours, so it is no time since "
            "admission. Give hours, or dates written as 2024-01-31 08:00."
        )
    return Timing(seconds)


def _days_and_clocks(table: Table, day: str, clock: list[str], stays: Indices, date_order: str | None) -> Timing:
    """`day` holds dates or the days' numbers, and `clock` is a time of day, or an hour and a minute."""
    index, texts = table.distinct(clock[0])
    of_day, offsets = times_of_day(texts)
    of_day = of_day[index] + sum(60 * table.numbers(minutes, strict=False) for minutes in clock[1:])
    day_index, days = table.distinct(day)
    if is_dated := holds_dates(table, day):
        dates = [time and time.replace(hour=0, minute=0, second=0) for time in table.times(day, date_order)[1]]
        midnights, day_offsets = seconds_and_offsets(dates)
    else:
        midnights, day_offsets = day_starts(days), None
    # A date that is written once stands for the rows below it, as a merged cell does.
    is_blank = np.array([not text for text in days])[day_index] & ~np.isnan(of_day)
    written = pd.Series(np.where(is_blank, np.nan, day_index)).groupby(stays).ffill()
    day_index = np.where(written.isna(), day_index, written).astype(np.int64)
    seconds = midnights[day_index] + of_day
    notes: tuple[str, ...] = ()
    if is_blank.any():
        if (goes_back := is_blank & (np.diff(seconds, prepend=np.nan) < -DAY / 2)).any():
            raise InputError(
                f"{table.where(int(goes_back.argmax()))} has no {day!r}, and may be past midnight. Add one."
            )
        notes = (f"Rows with no {day!r} take the one above them.",)
    if offsets is not None:
        return Timing(seconds, is_dated, offsets[index], notes)
    return Timing(seconds, is_dated, None if day_offsets is None else day_offsets[day_index], notes)
