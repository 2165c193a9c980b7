"""Times of day and lengths of time, as the cells of a table write them."""

import re

import numpy as np

from heedmap.models.data.files.times import possible_time
from heedmap.models.data.patients.record import DAY, HOUR, Floats, seconds_and_offsets

LAST_EXCEL_DAY_ZERO = 1904  # Excel gives a time of day the date on which its calendar starts

_ELAPSED = re.compile(r"(-?)(\d{1,5}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
_DAYS = re.compile(r"(-?\d{1,3}) days?,? \+?(\d.*)", re.ASCII)  # as pandas and Python write a length of time
_CLOCK = re.compile(r"\d{1,2}(:\d\d.*|(\.\d\d)? ?[ap]\.?m\.?|h\d\d|\.\d\d ?(h|uhr))", re.ASCII | re.IGNORECASE)
_DIGITS = re.compile(r"(\d{1,4})(?: ?(?:h|hrs?))?", re.ASCII | re.IGNORECASE)
_DOTTED = re.compile(r"\d{1,2}\.[0-5]\d", re.ASCII)


def elapsed_seconds(text: str) -> float:
    """Of `37:15` or `1 days 13:15:00`, or NaN."""
    if days := _DAYS.fullmatch(text[:40]):
        return int(days[1]) * DAY + elapsed_seconds(days[2])
    if match := _ELAPSED.fullmatch(text):
        return (-1 if match[1] else 1) * (int(match[2]) * HOUR + int(match[3]) * 60 + float(match[4] or 0))
    return np.nan


def day_starts(texts: list[str]) -> Floats:
    """Seconds to the start of each numbered day, as in `2` or `Day 2`. Day 1 is the first, unless there is a day 0."""
    matches = [re.fullmatch(r"\D*?(-?\d{1,3})", text, re.ASCII) for text in texts]
    days = np.array([int(match[1]) if match else np.nan for match in matches], dtype=np.float64)
    return (days - float(np.nanmin(days, initial=1))) * DAY


def is_clock(text: str) -> bool:
    """Written as a time of day, which a bare number is not."""
    if _CLOCK.fullmatch(text):
        return " " not in text or possible_time(text) is None  # a date may follow it
    time = possible_time(text) if text.startswith(("1899-", "1900-", "1904-")) else None
    return time is not None and time.year <= LAST_EXCEL_DAY_ZERO


def is_military(texts: list[str]) -> bool:
    """Whether the column's whole numbers are hours and minutes run together, as `800` and `2330` are."""
    digits = [match[1] for text in texts if (match := _DIGITS.fullmatch(text))]
    return any(len(text) > 2 for text in digits) and all(int(t) <= 2400 and int(t) % 100 < 60 for t in digits)


def times_of_day(texts: list[str]) -> tuple[Floats, Floats | None]:
    """Seconds since midnight UTC and any offsets from it. NaN for a text that is no time of day."""
    military, dotted = is_military(texts), all(_DOTTED.fullmatch(text) for text in texts if text)

    def spelled(text: str) -> str:
        if len(text) == len("HHMMSS") and text.isdecimal():
            return f"{text[:2]}:{text[2:4]}:{text[4:]}"
        if digits := _DIGITS.fullmatch(text):
            return "{:02}:{:02}".format(*divmod(int(digits[1]), 100)) if military else f"{digits[1]:0>2}:00"
        if not (is_clock(text) or dotted):
            return ""
        clock = text[len("1900-01-01 ") :] if text[4:5] == "-" else text
        return re.sub(r"(?i)^(\d\d?)[.h](\d\d)( ?(h|uhr)$)?", r"\1:\2", clock)

    times = [possible_time(f"1970-01-01 {clock}") if (clock := spelled(text)) else None for text in texts]
    seconds, offsets = seconds_and_offsets(times)
    fractions = np.array([float(text) if re.fullmatch(r"\d\d?\.\d+|0", text) else np.nan for text in texts])
    if not dotted and (fractions <= 24).any():
        # Excel's own number for a time is a share of the day. Any other fraction is one of an hour.
        is_share = not (seconds > 0).any() and np.nanmax(fractions) < 1
        seconds = np.where(fractions <= 24, fractions * (DAY if is_share else HOUR), seconds)
    return seconds, offsets
