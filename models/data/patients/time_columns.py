"""Which columns of a record's table say when: time since admission, a date and time, or a date and a clock time.

A header and its cells must agree. Cells alone, or two headers that are equally good, make a question.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from heedmap.attribution.errors import Question
from heedmap.models.data.files.contents import is_row_number
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients.clocks import is_length, lengths_in, midnights_in, times_of_day
from heedmap.models.data.patients.record import DAY, HOUR, Indices
from heedmap.models.data.patients.roles import (
    has_time_of_day,
    holds,
    holds_clocks,
    holds_dates,
    holds_times,
    is_remark,
    typical_texts,
    variable_named,
    words_of,
)

TIME_ROLES = ("time", "clock", "hours", "minutes")
ABOUT_TIME = re.compile(r"date|time|hour|hr$|^dt|dt$|dttm|when|edat$|collected|drawn|taken|^t$")

_SCALES = {
    **dict.fromkeys(["hours", "hour", "hrs", "hr", "h"], HOUR),
    **dict.fromkeys(["minutes", "minute", "mins", "min"], 60),
    **dict.fromkeys(["days", "d"], DAY),
    **dict.fromkeys(["seconds", "sec", "s"], 1),
}
# PhysioNet 2019's and eICU's, which do not say their units.
_PUBLISHED = {"iculos": HOUR, **dict.fromkeys(["labresultoffset", "observationoffset", "nursingchartoffset"], 60)}
_SINCE = {"since", "from", "after", "elapsed", "offset", "admission", "icu", "in"}
_USUAL = ("charttime", "datetime", "timestamp", "time", "eventtime", "collected", "date", "t")
_WHEN_MEASURED = re.compile(r"collect|chart|observ|measur|sampl|specimen|draw|taken|effective")
_OTHER_EVENT = re.compile(r"birth|born|^dob$|^dod$|admi|disch|death|export|print")
_DAY_NUMBER = re.compile(r"(?i)(day ?|d)?-?\d{1,3}")


def scale_of(header: str) -> int | None:
    """Seconds per unit, where the header says that it holds a length of time: `hours`, `Time (min)`, `ICULOS`."""
    words = words_of(header) or {""}
    units, others = words & set(_SCALES), words - set(_SCALES)
    if len(units) != 1 or not others <= {*_SINCE, "time", "t"} or not (others or len(min(units)) > 1):
        return _PUBLISHED.get(key_of(header))
    return _SCALES[min(units)]


def fill_time(columns: ColumnRoles, stays: Indices, date_order: str | None) -> None:
    """Fill the time's roles, unless the user has, and close the others. `stays` says whose each row is."""
    if not any(map(columns.get, TIME_ROLES)) and not _fill_lengths(columns, stays, date_order):
        columns.fill("time", *_dates_and_clocks(columns, stays))
    for role in filter(columns.is_open, TIME_ROLES):
        columns.fill(role)


def require_one_time(columns: ColumnRoles) -> None:
    """In a wide table, a second column of times may belong to the variables after it, or to one that it names."""
    table, times = columns.table, columns.all("time")
    place = table.columns.index
    known = [column for column in columns.all("variables") if (named := variable_named(column)) and not named.fixed]
    for column in _current(columns) if times and known else ():
        is_placed = place(known[0]) < place(column) < place(known[-1]) or _stem(column) in map(key_of, known)
        if is_placed and holds_times(table, column):
            raise columns.question(
                f"In {table.name}, {column!r} could say when some of the variables were measured, but a row has one "
                "time. If it does, give those variables rows of their own.",
                {f"{listed(times)} holds for all the variables": {"time": list(times)}},
            )


def _fill_lengths(columns: ColumnRoles, stays: Indices, date_order: str | None) -> bool:
    """Whether some header says that it counts hours, minutes or the like. Hours are preferred."""
    table = columns.table
    lengths = [column for column in columns.unused if scale_of(column) and not _is_variable(table, column)]
    lengths = [column for column in lengths if holds(table, column, is_length, 0.5)]
    roles = {column: {HOUR: "hours", 60: "minutes"}.get(scale_of(column) or 0, "time") for column in lengths}
    roles = {column: role for column, role in roles.items() if columns.is_open(role)}
    if not roles:
        return False
    main = min(roles, key=lambda column: (roles[column] != "hours", key_of(column) != "hours"))
    if roles[main] != "hours":
        columns.fill(roles[main], main)
        return True
    # Minutes that all lie within an hour belong to the hours beside them.
    minutes = [column for column, role in roles.items() if role == "minutes" and _most(table, column) < 60][:1]
    days = [day for day in _current(columns) if _holds_days(table, day) and not has_time_of_day(table, day)]
    if days and _is_hour_of_day(columns, days[0], main, stays, date_order):
        columns.fill("time", days[0], main, *minutes)
    else:
        columns.fill("hours", main)
        columns.fill("minutes", *(minutes if _most(table, main) >= 1 else ()))
    return True


def _is_hour_of_day(columns: ColumnRoles, day: str, hours: str, stays: Indices, date_order: str | None) -> bool:
    """Beside dates, hours may count from midnight or from admission. Where both fit and differ, the user decides."""
    table = columns.table
    if words_of(hours) & _SINCE or key_of(hours) in _PUBLISHED or not _could_be_times_of_day(table, hours):
        return False
    midnight = midnights_in(table, day, date_order)[0]
    by_stay = pd.DataFrame({"day": midnight, "admitted": midnight - lengths_in(table, hours, HOUR)}).groupby(stays)
    spread = (by_stay.max() - by_stay.min()).max()
    if not spread["day"] > 0:  # the date may be that of admission; only 800 for 08:00 reads differently
        return key_of(hours) in ("hour", "hr") and _most(table, hours) >= 100
    if spread["admitted"] >= DAY:
        return True
    if _most(table, hours) > 24 or (key_of(hours) == "hours" and (table.numbers(hours, strict=False) == 0).any()):
        return False
    raise columns.question(
        f"In {table.name}, {hours!r} could be hours since admission, or the time of day on each {day!r}.",
        {
            f"{hours!r} holds hours since admission": {"hours": hours},
            f"{hours!r} holds the time of day": {"time": [day, hours]},
        },
    )


def _dates_and_clocks(columns: ColumnRoles, stays: Indices) -> list[str]:
    table, unused = columns.table, _current(columns)
    if dates := [column for column in unused if holds_dates(table, column)]:
        date = _likeliest(columns, dates)
        if has_time_of_day(table, date):
            return [date]
        clocks = [column for column in unused if column != date and _could_be_clock(columns, column, date, stays)]
        if not clocks:
            return [date]
        paired = [clock for clock in clocks if _stem(clock) == _stem(date) and ABOUT_TIME.search(key_of(clock))]
        clock = _likeliest(columns, paired or clocks, date)
        if not (paired or holds_times(table, clock) or _is_named_as_ours(clock)):  # such as `Prothrombin time`
            raise _which(columns, [clock], date)
        if clock in dates and not paired and key_of(date) != "date":
            raise _which(columns, [date, clock])
        return [clock] if clock in dates else [date, clock]
    if not (clocks := [column for column in unused if key_of(column) in _USUAL or holds_clocks(table, column)]):
        dates = [column for column in columns.unused if holds_dates(table, column)]
        hint = f"{listed(dates)} could be it" if dates else f"its columns are {listed(table.columns)}"
        doubt = f"{table.name} has no 'time' column, and none of hours or minutes since admission; {hint}."
        raise columns.unclear(doubt, "time", dates, optional=False)
    clock = _likeliest(columns, clocks)
    days = [column for column in unused if column != clock and words_of(column) & {"date", "day"}]
    for day in days if _could_be_times_of_day(table, clock) else ():
        if _holds_days(table, day):
            return [day, clock]
        if len(texts := typical_texts(table, day)) > 1:
            doubt = f"In {table.name}, {day!r} holds {texts[0][:20]!r}, which is no full date such as 2024-01-31."
            raise columns.question(doubt, columns.dismissal([day]))
    return [clock]


def _likeliest(columns: ColumnRoles, candidates: Sequence[str], date: str | None = None) -> str:
    """The one whose header says that it is the time of measurement."""
    named = [column for column in candidates if ABOUT_TIME.search(key_of(column))]
    named = [column for column in named if _WHEN_MEASURED.search(key_of(column))] or named
    if usual := [column for column in named if key_of(column) in _USUAL]:
        return min(usual, key=lambda column: _USUAL.index(key_of(column)))
    if len(set(map(_stem, named))) != 1:
        raise _which(columns, named or candidates, date)
    return max(named, key=lambda column: has_time_of_day(columns.table, column))


def _which(columns: ColumnRoles, candidates: Sequence[str], date: str | None = None) -> Question:
    """A date is offered with each column that could be its time of day, so that no answer loses that."""
    table = columns.table
    clocks = [column for column in _current(columns) if _could_be_times_of_day(table, column) and column != date]
    clocks = [column for column in clocks if not is_row_number(table, column) and column not in candidates]
    ways: list[list[str]] = []
    for column in candidates:
        if date and not holds_dates(table, column):
            ways.append([date, column])
        else:
            is_day = holds_dates(table, column) and not has_time_of_day(table, column)
            ways += [*([column, clock] for clock in clocks if is_day), [column]]
    choices = {f"The time is in {' and '.join(map(repr, way))}": {"time": way if way[1:] else way[0]} for way in ways}
    holding = f"the time of day on each {date!r}" if date else "when each row was measured"
    doubt = f"In {table.name}, {listed(candidates)} could hold {holding}."
    return columns.question(doubt, choices | (columns.dismissal(candidates) if date else {}))


def _could_be_clock(columns: ColumnRoles, column: str, date: str, stays: Indices) -> bool:
    table, code = columns.table, columns.get("code")
    if holds_dates(table, column):
        return has_time_of_day(table, column)
    if holds_clocks(table, column) or _is_named_as_ours(column):
        return holds(table, column, lambda text: text[0].isdigit(), 0.5)
    if ABOUT_TIME.search(key_of(column)):
        return _could_be_times_of_day(table, column)
    if is_remark(table, column) or is_row_number(table, column) or not _could_be_times_of_day(table, column):
        return False
    # Under any other header, numbers are suspect if they tell apart the rows of one day, and not just their codes.
    rows = pd.DataFrame({"stay": stays, "date": table.cells[date], "clock": table.cells[column]})
    varies_in_a_day = rows.drop_duplicates().duplicated(["stay", "date"]).any()
    pairs = rows.assign(code=table.cells[code] if code else 0).drop_duplicates(["code", "clock"])
    return bool(varies_in_a_day and pairs.duplicated("code").any())


def _could_be_times_of_day(table: Table, column: str) -> bool:
    """Every one of its numbers could, and so could most of its cells."""
    if not holds(table, column, lambda text: text[0].isdigit(), 0.5) or len(texts := table.distinct(column)[1]) > DAY:
        return False
    is_clock = ~np.isnan(times_of_day(texts, hours_are_decimal=True)[0])
    is_other_number = ~is_clock & np.array(list(map(is_length, texts)), dtype=bool)
    return bool(is_clock.any()) and not is_other_number.any()


def _is_named_as_ours(column: str) -> bool:
    """The header says that it is a time, and either no more or that it is the time of measurement."""
    return bool(ABOUT_TIME.search(key := key_of(column)) and (key in _USUAL or _WHEN_MEASURED.search(key)))


def _current(columns: ColumnRoles) -> list[str]:
    """The unused columns that could be about the time of measurement."""
    unused = [column for column in columns.unused if not _OTHER_EVENT.search(key_of(column))]
    is_closed = not columns.is_open("time") and not columns.get("time")
    return [] if is_closed else [column for column in unused if not _is_variable(columns.table, column)]


def _holds_days(table: Table, column: str) -> bool:
    """Dates, or the days' numbers."""
    words = words_of(column)
    is_numbered = "day" in words and "time" not in words and holds(table, column, _DAY_NUMBER.fullmatch)
    return is_numbered or holds_dates(table, column)


def _stem(header: str) -> str:
    """What `Collection Date` and `Collection Time` share."""
    return re.sub("date|time|hour|day", "", key_of(header))


def _most(table: Table, column: str) -> float:
    return float(np.nanmax(table.numbers(column, strict=False), initial=-np.inf))


def _is_variable(table: Table, column: str) -> bool:
    """HR is the heart rate, unless it never passes 24."""
    return variable_named(column) is not None and not (key_of(column) == "hr" and 0 <= _most(table, column) <= 24)
