"""Which columns of a record's table say when: time since admission, a date and time, or a date and a clock time."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from heedmap.models.data.files.contents import is_row_number
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.clocks import day_starts, elapsed_seconds, is_military, times_of_day
from heedmap.models.data.patients.record import DAY, HOUR, Floats, Indices, seconds_and_offsets
from heedmap.models.data.patients.roles import (
    holds,
    holds_clocks,
    holds_dates,
    holds_times,
    typical_texts,
    variable_named,
    words_of,
)

TIME_ROLES = ("time", "hours", "minutes")

_SCALES = {
    **dict.fromkeys(["hours", "hour", "hrs", "hr", "h"], HOUR),
    **dict.fromkeys(["minutes", "minute", "mins", "min"], 60),
    **dict.fromkeys(["days", "d"], DAY),
    **dict.fromkeys(["seconds", "sec", "s"], 1),
}
# PhysioNet 2019's and eICU's, which do not say their units.
_PUBLISHED = {"iculos": HOUR, **dict.fromkeys(["labresultoffset", "observationoffset", "nursingchartoffset"], 60)}
_SINCE = {"since", "from", "after", "elapsed", "offset", "admission", "icu", "in"}
_USUAL = (
    "charttime",
    "datetime",
    "timestamp",
    "time",
    "eventtime",
    "effectivedatetime",
    "observedat",
    "measuredat",
    "recordedat",
    "collected",
    "date",
    "t",
)
_ABOUT_TIME = re.compile(r"date|time|hour|hr$|^dt|dt$|dttm|when|edat$|collected|drawn|taken|^t$")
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
    """Fill the time's roles, unless the user has, and close the others. `stays` says whose each row is."""
    chosen = [role for role in TIME_ROLES if columns.get(role)]
    if "time" in chosen and len(chosen) > 1:
        raise columns.unclear(f"Only one of {listed(chosen)} can give the time.", chosen[1], columns.all(chosen[1]))
    if not chosen:
        _fill_from_table(columns, stays, date_order)
    for role in filter(columns.is_open, TIME_ROLES):
        columns.fill(role)


def require_one_time(columns: ColumnRoles) -> None:
    """In a wide table, a second column of times may belong to the variables after it, or to one that it names."""
    table, times = columns.table, columns.all("time")
    places = {column: place for place, column in enumerate(table.columns)}
    known = [column for column in columns.all("variables") if (named := variable_named(column)) and not named.fixed]
    for column in columns.unused if times and known else ():
        is_placed = places[known[0]] < places[column] < places[known[-1]] or _stem(column) in map(key_of, known)
        if is_placed and not _OTHER_EVENT.search(key_of(column)) and holds_times(table, column):
            question = (
                f"In {table.name}, {column!r} could say when some of the variables were measured, but a row has one "
                f"time. Give those variables rows of their own, or confirm that {listed(times)} holds for all."
            )
            raise columns.unclear(question, "time", times, optional=False, together=True)


def _fill_from_table(columns: ColumnRoles, stays: Indices, date_order: str | None) -> None:
    table = columns.table
    unused = [column for column in columns.unused if not _is_variable(table, column)]
    current = [column for column in unused if not _OTHER_EVENT.search(key_of(column)) and columns.is_open("time")]
    dated = [column for column in current if holds_dates(table, column)]
    lengths = [column for column in unused if scale_of(column) and holds(table, column, _is_length, 0.5)]
    # Minutes that all lie within an hour belong to the hours beside them.
    minutes = [c for c in lengths if scale_of(c) == 60 and columns.is_open("minutes") and _most(table, c) < 60][:1]
    for column in sorted(lengths, key=lambda column: (scale_of(column) != HOUR, key_of(column) != "hours")):
        role = {HOUR: "hours", 60: "minutes"}.get(scale_of(column) or 0, "time")
        if not columns.is_open(role):
            continue
        days = [day for day in (*dated, *_day_numbers(columns)) if not _has_time_of_day(table, day)]
        if role == "hours" and days and _is_hour_of_day(columns, days[0], column, stays, date_order):
            columns.fill("time", days[0], column, *minutes)
        else:
            columns.fill(role, column)
            if role == "hours" and minutes and _most(table, column) >= 1:
                columns.fill("minutes", *minutes)
        return
    names = _with_dates(columns, current, dated, stays, date_order) if dated else _without_dates(columns, unused)
    columns.fill("time", *names)


def _with_dates(
    columns: ColumnRoles, unused: Sequence[str], dated: Sequence[str], stays: Indices, date_order: str | None
) -> list[str]:
    table, main = columns.table, _likeliest(columns, dated, "when each row was measured")
    if _has_time_of_day(table, main):
        return [main]
    others = [column for column in unused if column != main]
    if not (clocks := [column for column in others if _could_be_clock(columns, column, main, stays)]):
        for column in others:
            if _ABOUT_TIME.search(key_of(column)) and column not in dated and holds(table, column, _is_length):
                # It holds more than a day's hours: either a time since admission, or a clock time with a slip.
                _, is_elapsed = _agreement(table, main, column, stays, date_order)
                return [column] if is_elapsed and key_of(column) in _USUAL else [main, column]
        return [main]
    paired = [clock for clock in clocks if _stem(clock) == _stem(main) and _ABOUT_TIME.search(key_of(clock))]
    clock = _likeliest(columns, paired or clocks, f"the time of day on each {main!r}", main)
    if clock in dated and not paired and key_of(main) != "date":
        raise _unclear(columns, [main, clock], "when each row was measured")
    return [clock] if clock in dated else [main, clock]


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
    days = _day_numbers(columns)[:1] if _are_times_of_day(table, clock) else None
    for column in unused if days == [] else ():
        if column != clock and words_of(column) & {"date", "day"} and len(texts := typical_texts(table, column)) > 1:
            question = f"In {table.name}, {column!r} holds {texts[0][:20]!r}, which is no full date."
            remedy = "Write dates as 2024-01-31, or read the times alone."
            raise columns.unclear(f"{question} {remedy}", "time", [clock], optional=False)
    return [*(days or ()), clock]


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
    # Under any other header, whole numbers are suspect unless they count the rows or follow from the code or the date.
    if not holds(table, column, str.isdecimal, 1) or not _are_times_of_day(table, column):
        return _has_time_of_day(table, column)
    rows, code = (
        pd.DataFrame({"stay": stays, "date": table.cells[date], "clock": table.cells[column]}),
        columns.get("code"),
    )
    if is_row_number(table, column) or not rows.drop_duplicates().duplicated(["stay", "date"]).any():
        return False
    return (
        code is None or rows.assign(code=table.cells[code]).drop_duplicates(["code", "clock"]).duplicated("code").any()
    )


def _is_hour_of_day(columns: ColumnRoles, date: str, hours: str, stays: Indices, date_order: str | None) -> bool:
    """Beside dates, hours may count from midnight or from admission."""
    table, is_singular = columns.table, key_of(hours) in ("hour", "hr")
    if words_of(hours) & _SINCE or key_of(hours) in _PUBLISHED:
        return False
    dates_vary, is_elapsed = _agreement(table, date, hours, stays, date_order)
    is_clock = _are_times_of_day(table, hours)
    if not dates_vary:  # the date may be that of admission
        return is_clock and is_singular and is_military(table.distinct(hours)[1])
    if is_clock and (is_singular or not is_elapsed):
        return True
    if is_elapsed and (not is_clock or np.nanmin(_lengths(table, hours)) == 0 or _most(table, hours) > 24):
        return False
    question = (
        f"In {table.name}, {hours!r} could be hours since admission, or the time of day on each {date!r}. For the "
        "second, choose both columns as the time."
    )
    raise columns.unclear(question, "hours", [hours], optional=False)


def _agreement(table: Table, date: str, hours: str, stays: Indices, date_order: str | None) -> tuple[bool, bool]:
    """Whether any stay has several dates, and whether its hours could count from one moment of admission."""
    index, texts = table.distinct(date)
    midnights = (
        seconds_and_offsets(table.times(date, date_order)[1])[0] if holds_dates(table, date) else day_starts(texts)
    )
    by_stay = pd.DataFrame(
        {"midnight": midnights[index], "admitted": midnights[index] - _lengths(table, hours)}
    ).groupby(stays)
    spread = (by_stay.max() - by_stay.min()).max()
    dates_vary = bool(spread["midnight"] > 0)
    return dates_vary, not dates_vary or bool(spread["admitted"] < DAY)


def _lengths(table: Table, hours: str) -> Floats:
    index, texts = table.distinct(hours)
    return np.fmax(table.numbers_in(index, texts) * HOUR, np.array([elapsed_seconds(text) for text in texts])[index])


def _most(table: Table, column: str) -> float:
    return float(np.nanmax(table.numbers(column, strict=False), initial=-np.inf))


def _is_variable(table: Table, column: str) -> bool:
    """HR is the heart rate, unless it never passes 24."""
    return variable_named(column) is not None and not (key_of(column) == "hr" and 0 <= _most(table, column) <= 24)
