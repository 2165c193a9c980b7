"""When each row of a table was measured: hours since admission, or clock times."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError, Question
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import key_of
from heedmap.models.data.patients.clocks import (
    decimals_in,
    elapsed_seconds,
    is_clock,
    is_dotted,
    is_military,
    is_share_of_day,
    lengths_in,
    midnights_in,
    times_of_day,
)
from heedmap.models.data.patients.record import DAY, HOUR, Floats, Indices, seconds_and_offsets
from heedmap.models.data.patients.roles import has_time_of_day, holds_clocks, holds_dates, typical_texts
from heedmap.models.data.patients.time_columns import TIME_ROLES, scale_of

MOST_HOURS = 20_000  # larger numbers are spreadsheet dates or Unix times, not hours of a stay
MOST_UNSTATED_HOURS = 240

_QUARTERS = ("", "25", "5", "75")
_MEANINGS = {"clock": "times of one day", "hours": "hours since admission", "minutes": "minutes since admission"}


class Timing(NamedTuple):
    seconds: Floats
    clock: bool = False
    utc_offsets: Floats | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class TimeReader:
    """The roles `clock`, `hours` and `minutes` say what their numbers are. Under `time`, the cells must show it."""

    columns: ColumnRoles
    stays: Indices  # whose each row is
    date_order: str | None
    options: ReadOptions

    def timing(self) -> Timing:
        table, timing = self.columns.table, self._timing()
        names = [column for role in TIME_ROLES for column in self.columns.all(role)]
        if np.isnan(timing.seconds).all() and all(texts := [typical_texts(table, column) for column in names]):
            raise InputError(
                f"In {table.name}, no time can be read from {listed(names)}, as in {listed([t[0] for t in texts])}. "
                "Give hours, or dates written as 2024-01-31 08:00."
            )
        return timing

    def require_one_day(self, timing: Timing) -> None:
        """Ask about times of day with no dates, if they may pass midnight."""
        table, names = self.columns.table, [name for role in TIME_ROLES for name in self.columns.all(role)]
        if len(names) != 1 or timing.clock or self.options.columns.get("hours") or self.columns.get("minutes"):
            return
        [column] = names
        if (scale_of(column) and key_of(column) != "hour") or ((timing.seconds < 0) | (timing.seconds > DAY)).any():
            return
        rows = pd.DataFrame({"stay": self.stays, "seconds": timing.seconds}).dropna()
        steps = rows.groupby("stay")["seconds"].diff()
        # The times lie closer together across midnight than within one day. Sorting the sheet does not hide that.
        by_stay = rows.sort_values("seconds").groupby("stay")["seconds"]
        is_doubtful = by_stay.diff() > DAY - (by_stay.transform("max") - by_stay.transform("min"))
        meanings = {role: _MEANINGS[role] for role in ("clock", "hours")}
        if (steps < -DAY / 2).any():  # this is no one day, whatever has been said
            is_doubtful, meanings = steps < -DAY / 2, {"hours": _MEANINGS["hours"]}
        elif self.columns.get("clock"):
            return
        elif holds_clocks(table, column) or is_military(table.distinct(column)[1]):
            is_doubtful |= self._steps(timing.seconds) < 0
        elif not (steps < 0).any():  # rising numbers are hours since admission
            return
        if is_doubtful.any():
            row = int(is_doubtful.idxmax())
            doubt = (
                f"{table.where(row)}: {column!r} jumps to {table.text(column)[row]!r}, and with no dates the day is "
                "unknown. If the times pass midnight, add a date column."
            )
            raise self._question(doubt, column, meanings)

    def _timing(self) -> Timing:
        columns, table = self.columns, self.columns.table
        # A date comes before a clock time, in whichever order they were named.
        times = sorted(columns.all("time"), key=lambda name: holds_clocks(table, name) - holds_dates(table, name))
        scales = {"hours": HOUR, "minutes": 60}
        lengths = [self._elapsed(column, scale) for role, scale in scales.items() for column in columns.all(role)]
        day, clocks = next(iter(times), None), [*times[1:], *columns.all("clock")]
        hour = columns.get("hours") or ""  # in the singular, it may be the time of day
        is_open = key_of(hour) in ("hour", "hr") and "hours" not in self.options.columns
        if is_open and self._has_unclear_decimals(hour, is_beside_day=False):
            raise self._question_on_decimals(hour)
        if day and not clocks and not lengths:
            return self._dated(day) if holds_dates(table, day) else self._undated(day)
        if day and lengths and (clocks or has_time_of_day(table, day) or np.nanmax(sum(lengths)) > DAY):
            role = next(filter(columns.get, scales))
            ways = {"time": role, role: "time"}
            choices = {f"The time is in {listed(columns.all(one))}": {other: None} for one, other in ways.items()}
            raise columns.question(f"Only one of 'time' and {role!r} can give the time.", choices)
        offsets = None
        if clocks:
            if day and not columns.get("clock") and self._has_unclear_decimals(clocks[0], is_beside_day=True):
                raise self._question_on_decimals(clocks[0], day)
            seconds, offsets = self._times_of_day(clocks[0])
            lengths += [seconds, *(self._elapsed(minutes, 60) for minutes in clocks[1:])]
        timing = Timing(np.sum(lengths, axis=0), utc_offsets=offsets if day else None)
        return self._on_days(day, timing) if day else timing

    def _dated(self, column: str) -> Timing:
        table = self.columns.table
        index, times = table.times(column, self.date_order)
        for place, (text, time) in enumerate(zip(table.distinct(column)[1], times, strict=True)):
            if time is None and (is_clock(text) or readings(text)):
                row = int((index == place).argmax())
                raise InputError(f"{table.where(row)}: the time {text!r} has no date, though others do. Add one.")
        seconds, offsets = seconds_and_offsets(times)
        is_timed = any(time and (time.hour or time.minute) for time in times)
        notes = () if is_timed else (f"{column!r} gives no times of day, so each row is read as at midnight.",)
        return Timing(seconds[index], True, None if offsets is None else offsets[index], notes)

    def _undated(self, column: str) -> Timing:
        if scale := scale_of(column):
            return Timing(self._elapsed(column, scale))
        table = self.columns.table
        texts = table.distinct(column)[1]
        if self._has_unclear_decimals(column, is_beside_day=False):
            raise self._question_on_decimals(column)
        numbers = table.numbers(column, strict=False)
        numbers = numbers[~np.isnan(numbers)]
        is_packed = is_military(texts) and not decimals_in(texts)
        # A count from admission starts low, and one of minutes often goes in round steps.
        is_round = len(numbers) > 0 and not (numbers % 15).any()
        is_padded = any(text[:1] == "0" and len(text) > 2 for text in texts)
        if is_packed and (is_padded or not (is_round or (numbers < 100).any())):
            return Timing(self._times_of_day(column)[0])
        if any(is_clock(text) and np.isnan(elapsed_seconds(text)) for text in texts):
            return Timing(self._times_of_day(column)[0])
        if MOST_HOURS >= numbers.max(initial=0) > (30 if is_round else MOST_UNSTATED_HOURS):
            meanings = {role: meaning for role, meaning in _MEANINGS.items() if is_packed or role != "clock"}
            raise self._question(f"In {table.name}, {column!r} has numbers with no unit.", column, meanings)
        return Timing(self._elapsed(column, HOUR))

    def _has_unclear_decimals(self, column: str, *, is_beside_day: bool) -> bool:
        """8.3 may be 08:30 or 8.3 hours, and 0.35 a share of a day or of an hour."""
        texts = self.columns.table.distinct(column)[1]
        decimals = [rest for _, rest in decimals_in(texts).values()]
        are_quarters = all(rest.rstrip("0") in _QUARTERS for rest in decimals)
        if not any(map(int, decimals)):
            return False
        if not is_beside_day:  # 0, 0.5, 1.25 is how hours are counted
            return (is_dotted(texts) or is_share_of_day(texts)) and not (are_quarters and {"0", "0.0"} & {*texts})
        # Beside a date, 8.30 with both its decimals is how many countries write a time.
        is_written_out = all(len(rest) == 2 for rest in decimals) and not are_quarters
        return is_dotted(texts) and not is_share_of_day(texts) and not is_written_out

    def _question_on_decimals(self, column: str, day: str | None = None) -> Question:
        table = self.columns.table
        texts = table.distinct(column)[1]
        text = next(text for text, (_, rest) in decimals_in(texts).items() if int(rest))
        on_clock, in_hours = (
            "{:02}:{:02}".format(*divmod(round(seconds[texts.index(text)] / 60), 60))
            for seconds, _ in (times_of_day(texts), times_of_day(texts, hours_are_decimal=True))
        )
        clock = "times of day" if day else "times of one day"
        meanings = {"clock": f"{clock}: {text} is {on_clock}", "hours": f"decimal hours: {text} is {in_hours}"}
        doubt = f"In {table.name}, {text} in {column!r} could be the time {on_clock}, or a number of hours."
        return self._question(doubt, column, meanings, day)

    def _question(self, doubt: str, column: str, meanings: dict[str, str], day: str | None = None) -> Question:
        """Which role `column` has, out of `meanings`."""
        time: dict[str, Any] = {"time": day} if day or self.options.columns.get("time") else {}
        time |= {"clock": None} if self.options.columns.get("clock") else {}
        choices = {f"{column!r} holds {meaning}": {**time, role: column} for role, meaning in meanings.items()}
        return self.columns.question(doubt, choices)

    def _times_of_day(self, column: str) -> tuple[Floats, Floats | None]:
        index, texts = self.columns.table.distinct(column)
        seconds, offsets = times_of_day(texts)
        return seconds[index], None if offsets is None else offsets[index]

    def _elapsed(self, column: str, scale: int) -> Floats:
        seconds = lengths_in(self.columns.table, column, scale)
        if (is_far := np.abs(seconds) > MOST_HOURS * HOUR).any():
            raise InputError(
                f"{self.columns.table.where(int(is_far.argmax()))}: {column!r} is over {MOST_HOURS:,} hours, so it is "
                "no time since admission. Give hours, or dates written as 2024-01-31 08:00."
            )
        return seconds

    def _on_days(self, day: str, of_day: Timing) -> Timing:
        """`day` holds dates or the days' numbers. One that is written once stands for the rows below it."""
        table = self.columns.table
        midnights, offsets = midnights_in(table, day, self.date_order)
        is_blank = (table.text(day) == "") & ~np.isnan(of_day.seconds)
        rows = pd.Series(np.arange(len(table)))
        written = rows.where(table.text(day) != "").groupby(self.stays).ffill().fillna(rows).to_numpy(np.int64)
        seconds = midnights[written] + of_day.seconds
        notes: tuple[str, ...] = ()
        if is_blank.any():
            steps = self._steps(seconds).reindex(rows)
            is_overnight = pd.Series(seconds).groupby(self.stays).diff() < -DAY / 2
            if (goes_back := is_blank & (is_overnight | ((steps < 0) & (steps > 0).any()))).any():
                raise InputError(
                    f"{table.where(goes_back.argmax())} has no {day!r}, and may be past midnight. Add one."
                )
            notes = (f"Rows with no {day!r} take the one above them.",)
        offsets = of_day.utc_offsets if of_day.utc_offsets is not None or offsets is None else offsets[written]
        return Timing(seconds, holds_dates(table, day), offsets, notes)

    def _steps(self, seconds: Floats) -> "pd.Series[float]":
        """From each row's time back to that of the stay's last row with the same code."""
        code = self.columns.get("code")
        codes = self.columns.table.distinct(code)[0] if code else 0
        rows = pd.DataFrame({"stay": self.stays, "code": codes, "seconds": seconds}).dropna()
        return rows.groupby(["stay", "code"])["seconds"].diff()
