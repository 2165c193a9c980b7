"""Which columns of a record's table say when: time since admission, a date and time, or a date and a clock time."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.files.times import UnclearTime, parse_times, possible_time
from heedmap.models.data.patients.clocks import elapsed_seconds, is_military, times_of_day
from heedmap.models.data.patients.record import DAY, HOUR, Indices, seconds_and_offsets
from heedmap.models.data.patients.roles import (
    holds,
    holds_clocks,
    holds_dates,
    typical_texts,
    variable_named,
    words_of,
)

TIME_ROLES = ("time", "hours", "minutes")

_SCALES = {
    **dict.fromkeys(["hours", "hour", "hrs", "h"], HOUR),
    **dict.fromkeys(["minutes", "minute", "mins", "min"], 60),
    **dict.fromkeys(["days", "d"], DAY),
    **dict.fromkeys(["seconds", "sec", "s"], 1),
}
# PhysioNet 2019's and eICU's, which do not say their units.
_PUBLISHED = {"iculos": HOUR, **dict.fromkeys(["labresultoffset", "observationoffset", "nursingchartoffset"], 60)}
_SINCE = {"since", "from", "after", "elapsed", "offset", "admission", "icu", "in"}
_USUAL = ("charttime", "datetime", "timestamp", "time", "eventtime", "effectivedatetime", "observedat", "measuredat")
_USUAL += ("recordedat", "collected", "date", "t")  # type: ignore[assignment]
_ABOUT_TIME = re.compile(r"date|time|hour|^dt|dt$|dttm|when|edat$|collected|drawn|taken|^t$")
_WHEN_MEASURED = re.compile(r"collect|chart|observ|measur|sampl|specimen|draw|taken|effective")
_OTHER_EVENT = re.compile(r"birth|born|^dob$|^dod$|admi|disch|death|export|print")
_TIME_WORDS = re.compile(r"date|time|hour|day")


def scale_of(header: str) -> int | None:
    """Seconds per unit, where the header says that it holds a length of time: `hours`, `Time (min)`, `ICULOS`."""
    words = words_of(header) or {""}
    units, others = words & set(_SCALES), words - set(_SCALES)
    if len(units) != 1 or not others <= {*_SINCE, "time", "t"} or not (others or len(min(units)) > 1):
        return _PUBLISHED.get(key_of(header))
    return _SCALES[min(units)]


def fill_time(columns: ColumnRoles, stays: Indices, date_order: str | None) -> None:
    """Fill one of the time's roles, unless the user has, and close the others. `stays` says whose each row is."""
    chosen = [role for role in TIME_ROLES if columns.get(role)]
    if len(chosen) > 1:
        raise columns.unclear(f"Only one of {listed(chosen)} can give the time.", chosen[1], columns.all(chosen[1]))
    if not chosen:
        role, names = _time_columns(columns, stays, date_order)
        columns.fill(role, *names)
    for role in filter(columns.is_open, TIME_ROLES):
        columns.fill(role)


def _time_columns(columns: ColumnRoles, stays: Indices, date_order: str | None) -> tuple[str, list[str]]:
    table = columns.table
    unused = [column for column in columns.unused if not variable_named(column)]
    dated = [column for column in unused if not _OTHER_EVENT.search(key_of(column)) and holds_dates(table, column)]
    dated = dated if columns.is_open("time") else []
    lengths = [column for column in unused if scale_of(column) and holds(table, column, _is_length, 0.5)]
    for column in sorted(lengths, key=lambda column: (scale_of(column) != HOUR, key_of(column) != "hours")):
        role = {HOUR: "hours", 60: "minutes"}.get(scale_of(column) or 0, "time")
        if columns.is_open(role):
            days = [day for day in (*dated, *_day_numbers(columns)) if not _has_time_of_day(table, day)]
            if role == "hours" and days and _is_hour_of_day(columns, days[0], column, stays, date_order):
                return "time", [days[0], column, *[other for other in lengths if scale_of(other) == 60][:1]]
            return role, [column]
    if not dated:
        return "time", _without_dates(columns, unused)
    main = _likeliest(columns, dated, "when each row was measured")
    if _has_time_of_day(table, main):
        return "time", [main]
    others = [column for column in unused if column != main and not _OTHER_EVENT.search(key_of(column))]
    clocks = [column for column in others if _could_be_clock(columns, column, main, stays)]
    if not clocks:
        elapsed = [column for column in others if key_of(column) in _USUAL and holds(table, column, _is_length)]
        return "time", elapsed[:1] or [main]
    paired = [clock for clock in clocks if _stem(clock) == _stem(main) and _ABOUT_TIME.search(key_of(clock))]
    clock = _likeliest(columns, paired or clocks, f"the time of day on each {main!r}", main)
    if clock in dated and not paired and key_of(main) != "date":
        raise _unclear(columns, [main, clock], "when each row was measured")
    return "time", [clock] if clock in dated else [main, clock]


def _without_dates(columns: ColumnRoles, unused: Sequence[str]) -> list[str]:
    table = columns.table
    unused = [column for column in unused if columns.is_open("time")]
    clocks = [column for column in unused if key_of(column) in _USUAL or holds_clocks(table, column)]
    if not clocks:
        dates = [column for column in unused if holds_dates(table, column)]
        hint = f"{listed(dates)} could be it" if dates else f"its columns are {listed(table.columns)}"
        question = f"{table.name} has no 'time' column, and none of hours or minutes since admission; {hint}."
        raise columns.unclear(question, "time", dates, optional=False)
    clock = _likeliest(columns, clocks, "when each row was measured")
    unread = [column for column in unused if column != clock and key_of(column) == "date"]
    if unread and len(typical_texts(table, unread[0])) > 1:
        question = f"In {table.name}, 'date' holds {typical_texts(table, unread[0])[0][:20]!r}, which is no full date."
        raise columns.unclear(f"{question} Write dates as 2024-01-31, or leave them unused.", "time", [clock])
    return [*_day_numbers(columns)[:1], clock] if _are_times_of_day(table, clock) else [clock]


def _likeliest(columns: ColumnRoles, candidates: Sequence[str], holding: str, date: str | None = None) -> str:
    """The one whose header says that it is the time of measurement. Contents alone settle nothing."""
    named = [column for column in candidates if _ABOUT_TIME.search(key_of(column))]
    named = [column for column in named if _WHEN_MEASURED.search(key_of(column))] or named
    if usual := [column for column in named if key_of(column) in _USUAL]:
        return min(usual, key=lambda column: _USUAL.index(key_of(column)))
    if len(set(map(_stem, named))) != 1:
        raise _unclear(columns, named or candidates, holding, date)
    return max(named, key=lambda column: _has_time_of_day(columns.table, column))


def _unclear(columns: ColumnRoles, candidates: Sequence[str], holding: str, date: str | None = None) -> Exception:
    question = f"In {columns.table.name}, {listed(candidates)} could hold {holding}."
    clocks = [column for column in columns.unused if column not in candidates and holds_clocks(columns.table, column)]
    if date or (clocks and not _has_time_of_day(columns.table, candidates[0])):
        pair = [date, candidates[0]] if date else [candidates[0], clocks[0]]
        return columns.unclear(question, "time", pair, optional=False, together=True)
    return columns.unclear(question, "time", candidates, optional=False)


def _stem(header: str) -> str:
    """What `Collection Date` and `Collection Time` share."""
    return _TIME_WORDS.sub("", key_of(header))


def _day_numbers(columns: ColumnRoles) -> list[str]:
    named = [column for column in columns.unused if "day" in words_of(column) and "time" not in words_of(column)]
    return [
        column for column in named if holds(columns.table, column, re.compile(r"(?i)(day ?|d)?-?\d{1,3}").fullmatch)
    ]


def _is_length(text: str) -> bool:
    return bool(readings(text)) or not np.isnan(elapsed_seconds(text))


def _has_time_of_day(table: Table, column: str) -> bool:
    """Excel and pandas give a date the time 00:00."""
    return any(time and (time.hour or time.minute) for time in map(possible_time, typical_texts(table, column)))


def _are_times_of_day(table: Table, column: str) -> bool:
    """Every one of its numbers is, and so are most of its cells."""
    if not holds(table, column, lambda text: text[0].isdigit(), 0.5):
        return False
    texts = table.distinct(column)[1]
    if len(texts) > DAY:
        return False
    is_clock = ~np.isnan(times_of_day(texts)[0])
    return bool(is_clock.any()) and all(
        fits or not _is_length(text) for text, fits in zip(texts, is_clock, strict=True)
    )


def _could_be_clock(columns: ColumnRoles, column: str, date: str, stays: Indices) -> bool:
    table = columns.table
    if holds_clocks(table, column) or _ABOUT_TIME.search(key_of(column)):
        return _has_time_of_day(table, column) or _are_times_of_day(table, column)
    # Under any other header, whole numbers are suspect if they tell apart rows that would otherwise be at one time.
    if not holds(table, column, str.isdecimal, 1) or not _are_times_of_day(table, column):
        return _has_time_of_day(table, column)
    same = {"stay": stays, "date": table.cells[date]}
    same |= {"code": table.cells[code]} if (code := columns.get("code")) else {}
    rows = pd.DataFrame(same)
    is_count = np.array_equal(np.diff(table.numbers(column, strict=False)), np.ones(len(table) - 1))
    is_split = rows[["stay", "date"]].assign(clock=table.cells[column]).drop_duplicates().duplicated(["stay", "date"])
    return not is_count and bool(is_split.any()) and (bool(code) or bool(rows.duplicated().any()))


def _is_hour_of_day(columns: ColumnRoles, date: str, hours: str, stays: Indices, date_order: str | None) -> bool:
    """Beside dates, hours may count from midnight or from admission."""
    table = columns.table
    if words_of(hours) & _SINCE or key_of(hours) in _PUBLISHED or not _are_times_of_day(table, hours):
        return False
    index, texts = table.distinct(hours)
    elapsed = np.fmax(table.numbers_in(index, texts) * HOUR, np.array([elapsed_seconds(text) for text in texts])[index])
    midnights = table.numbers(date, strict=False) * DAY
    with suppress(UnclearTime):  # reported when the dates are read
        if holds_dates(table, date):
            day_index, days = table.distinct(date)
            midnights = seconds_and_offsets(parse_times(days, date_order))[0][day_index]
    by_stay = pd.DataFrame({"midnight": midnights, "admitted": midnights - elapsed}).groupby(stays)
    spread = (by_stay.max() - by_stay.min()).max()
    if spread["midnight"] == 0:  # the date may be that of admission
        return is_military(texts) and not spread["admitted"] < DAY and key_of(hours) == "hour"
    if not spread["admitted"] < DAY or key_of(hours) == "hour":
        return True
    if np.nanmin(elapsed) == 0 or np.nanmax(elapsed) > DAY:
        return False
    question = (
        f"In {table.name}, {hours!r} could be hours since admission, or the time of day on each {date!r}. For the "
        "second, choose both columns as the time."
    )
    raise columns.unclear(question, "hours", [hours], optional=False)
