"""From a record to what a model reads: known variables, in its units and order, up to the time of prediction."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.numbers import parse_number
from heedmap.models.data.files.times import UnclearTime, parse_times
from heedmap.models.data.patients.record import EPOCH, HOUR, Floats, Indices, Kind, Reason, Record, seconds_of
from heedmap.models.data.patients.variables import SAME, Variables

MISSING_MARK, MISSING_WITHIN = 9_999_999, 0.2
MAX_OBSERVATIONS = 10_000
EXAMPLES = 8

_REASONS = [None, *Reason]
_NUMBER = {reason: at for at, reason in enumerate(_REASONS)}

Moment = float | str | datetime | None


@dataclass(frozen=True, eq=False)
class Stay:
    """Observations in the model's order. Times are whole seconds, so that every format gives the same gaps."""

    seconds: Floats  # since admission, or since the record's first usable observation if it has clock times
    codes: Indices
    values: Floats
    at: float  # seconds
    all_seconds: Floats  # the times of the whole record's usable observations, in no order
    origin: datetime | None  # the clock time of second 0
    left_out: Sequence[dict[str, Any]]  # reason, count and examples

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def hours(self) -> Floats:
        return self.seconds / HOUR

    @property
    def gaps(self) -> Floats:
        """Hours since the previous step."""
        return np.diff(self.seconds, prepend=self.seconds[0]) / HOUR


def stay_of(record: Record, variables: Variables, horizon_hours: float, at: Moment = None) -> Stay:
    codes, values, reasons, fixed = _measured(record, variables)

    def leave_out(rows: Any, reason: Reason) -> None:
        reasons[rows & (reasons == 0)] = _NUMBER[reason]

    seconds = record.seconds.round()
    leave_out(np.isnan(seconds) & ~fixed, Reason.NO_TIME)
    timed = seconds[(reasons == 0) & ~np.isnan(seconds)]
    if not len(timed):
        leave_out(np.isnan(seconds), Reason.NO_TIME)
        raise _nothing_usable(record, reasons, "")
    zero = float(timed.min()) if record.clock else 0.0
    now = float(timed.max()) if at is None else _seconds_at(at, record, zero)
    leave_out(seconds > now, Reason.LATER)
    recent = seconds >= now - horizon_hours * HOUR
    if not (recent & (reasons == 0)).any():
        leave_out(~recent, Reason.EARLIER)
        extent = f"{(timed.min() - zero) / HOUR:g} to {(timed.max() - zero) / HOUR:g}"
        raise _nothing_usable(record, reasons, f" in the {horizon_hours:g} hours before at, of hours {extent}")
    # Age and the like were recorded once but still hold, so their latest value opens the sequence.
    for code in np.unique(codes[fixed & ~recent & (reasons == 0)]):
        rows = np.flatnonzero((codes == code) & ~recent & (reasons == 0))
        row = rows[np.lexsort((values[rows], np.nan_to_num(seconds[rows], nan=-np.inf)))[-1]]
        seconds[row], recent[row] = seconds[recent & (reasons == 0)].min(), True
    leave_out(~recent, Reason.EARLIER)

    rows = np.flatnonzero(reasons == 0)
    rows = rows[np.lexsort((values[rows], codes[rows], seconds[rows]))]
    repeats = (np.diff(seconds[rows]) == 0) & (np.diff(codes[rows]) == 0) & (np.diff(values[rows]) == 0)
    # A wide table repeats age on every row; the model saw it once.
    repeats = np.append(False, repeats) | _restated(codes[rows], values[rows], fixed[rows])
    reasons[rows[repeats]] = _NUMBER[Reason.REPEATED]
    rows = rows[~repeats]
    if len(rows) > MAX_OBSERVATIONS:
        raise InputError(
            f"{record.name} has {len(rows):,} observations in {horizon_hours:g} hours, over the limit of "
            f"{MAX_OBSERVATIONS:,}. Thin out the most frequent ones."
        )
    origin = _clock_time(zero, record.utc_offset) if record.clock else None
    left_out = _tally(record, reasons)
    return Stay(seconds[rows] - zero, codes[rows], values[rows], now - zero, timed - zero, origin, left_out)


def _measured(record: Record, variables: Variables) -> tuple[Indices, Floats, Indices, Any]:
    """Each row's variable, its value in the model's unit, why it is left out (0 if not), and whether it is fixed."""
    plans = np.array([_plan(kind, variables) for kind in record.kinds])[record.kind].T
    codes, reasons, word, factor, offset, other_factor, other_offset, low, high, fixed = plans
    given = np.where(np.isnan(word), record.values, word)
    with np.errstate(over="ignore", invalid="ignore"):
        # Rounded, so that 98.6 °F and 37 °C are the same observation.
        values, other = (
            np.where(scale == 1, given + shift, ((given + shift) * scale).round(9))
            for scale, shift in ((factor, offset), (other_factor, other_offset))
        )
    values = np.where((values >= low) & (values <= high), values, other)
    missing = np.isnan(given) | (np.abs(given - MISSING_MARK) < MISSING_WITHIN)
    invalid = np.where((values >= low) & (values <= high), 0, _NUMBER[Reason.OUT_OF_RANGE])
    reasons = np.where(reasons > 0, reasons, np.where(missing, _NUMBER[Reason.MISSING], invalid))
    return codes.astype(np.int64), values, reasons.astype(np.int64), fixed > 0


@lru_cache(maxsize=8192)
def _plan(kind: Kind, variables: Variables) -> tuple[float, ...]:
    found = ((at, unit) for code, unit in kind.names if (at := variables.index_of(code)) is not None)
    code, unit = next(found, (-1, ""))
    variable = variables.all[code]
    word = variable.words.get(kind.word, math.nan)
    conversion = variable.conversion_from(unit)
    problem = kind.problem if math.isnan(word) else None
    reason = Reason.UNKNOWN_CODE if code < 0 else problem or (None if conversion else Reason.UNKNOWN_UNIT)
    other = variable.if_unstated if variable.if_unstated and not unit else (math.nan, 0.0)
    most = float(np.finfo(np.float32).max)
    low, high = (-most if variable.low is None else variable.low), (most if variable.high is None else variable.high)
    return (code, _NUMBER[reason], word, *(conversion or SAME), *other, low, high, variable.fixed)


def _restated(codes: Indices, values: Floats, fixed: Any) -> Any:
    restated = np.zeros(len(codes), dtype=bool)
    latest: dict[int, float] = {}
    for row in np.flatnonzero(fixed):
        restated[row] = latest.get(codes[row]) == values[row]
        latest[codes[row]] = values[row]
    return restated


def _seconds_at(at: Moment, record: Record, zero: float) -> float:
    """`at` is hours on the stay's own axis, or a clock time."""
    hours = parse_number(at) if isinstance(at, str) else at
    if isinstance(hours, Real) and not isinstance(hours, bool) and abs(hours) < 1e8:
        return zero + round(float(hours) * HOUR)
    try:
        time = parse_times([str(at).strip()])[0] if isinstance(at, str | datetime | np.datetime64) else None
    except UnclearTime as error:
        raise InputError(f"at={at!r} is unclear. Write it as 2024-01-31 08:00.") from error
    if time is None or not record.clock:
        allowed = "a number of hours, or a time such as 2024-01-31 08:00" if record.clock else "a number of hours"
        raise InputError(f"For {record.name}, at must be {allowed}, not {at!r}.")
    if time.tzinfo and record.utc_offset is None:
        raise InputError(f"at has a time zone, but the times in {record.name} have none. Leave the zone out.")
    return round(seconds_of(time) - (0 if time.tzinfo else record.utc_offset or 0))


def _clock_time(seconds: float, utc_offset: float | None) -> datetime | None:
    try:
        time = (EPOCH + timedelta(seconds=seconds)).astimezone(timezone(timedelta(seconds=utc_offset or 0)))
    except OverflowError:  # the very ends of the calendar
        return None
    return time.replace(tzinfo=None) if utc_offset is None else time


def _tally(record: Record, reasons: Indices) -> list[dict[str, Any]]:
    if not reasons.any():
        return []
    pairs, counts = np.unique((reasons * len(record.kinds) + record.kind)[reasons > 0], return_counts=True)
    by_reason: dict[Reason | None, Counter[str]] = {}
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        reason, kind = _REASONS[pair // len(record.kinds)], record.kinds[pair % len(record.kinds)]
        label = f"{kind.label} in {kind.names[-1][1]}" if reason is Reason.UNKNOWN_UNIT else kind.label
        by_reason.setdefault(reason, Counter())[label[:80] or "(no code)"] += count
    return [
        {"reason": str(reason), "count": labels.total(), "examples": dict(labels.most_common(EXAMPLES))}
        for reason, labels in by_reason.items()
    ]


def _nothing_usable(record: Record, reasons: Indices, when: str) -> InputError:
    causes = "; ".join(
        f"{one['reason']}: {one['count']:,}, such as {next(iter(one['examples']))!r}" for one in _tally(record, reasons)
    )
    fix = "Choose another time" if when else "Check its codes, units and times"
    return InputError(f"{record.name} has no usable observation{when} ({causes}). {fix}.")
