"""Each row of a record as one of a model's variables, in the model's unit, or else why it cannot be one."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from heedmap.models.data.patients.record import Floats, Indices, Kind, Mask, Reason, Record
from heedmap.models.data.patients.units import SAME
from heedmap.models.data.patients.variables import Match, Variable, Variables

MISSING_MARK, MISSING_WITHIN = 9_999_999, 0.2
REASONS = [None, *Reason]
REASON_NUMBERS = {reason: number for number, reason in enumerate(REASONS)}

_LARGEST = float(np.finfo(np.float32).max)
_UNFIT = {
    ("arterial", "venous"): Reason.VENOUS,
    ("arterial", "other"): Reason.NOT_BLOOD,
    ("blood", "other"): Reason.NOT_BLOOD,
}


@dataclass(frozen=True, eq=False)
class Measures:
    """One entry for each row of the record."""

    codes: Indices  # -1 for no variable
    values: Floats
    reasons: Indices  # into REASONS; 0 for a row that can be used
    is_fixed: Mask
    is_birth: Mask  # its value stays a date until the time of prediction is known

    @property
    def usable(self) -> Mask:
        return np.equal(self.reasons, 0)

    def leave_out(self, rows: Mask, reason: Reason) -> None:
        """A row keeps the first reason that it is given."""
        self.reasons[rows & self.usable] = REASON_NUMBERS[reason]


class _Plan(NamedTuple):
    """How to read the rows of one kind. All are numbers, so that the plans make one array."""

    code: int
    reason: int
    word: float = math.nan  # the value that a word stands for
    factor: float = 1.0
    offset: float = 0.0
    other_factor: float = math.nan  # a second unit that a value with no unit may be in
    other_offset: float = 0.0
    low: float = -_LARGEST
    high: float = _LARGEST
    is_fixed: bool = False
    is_birth: bool = False
    has_unit: bool = True
    part: int = 0


def measures_of(record: Record, variables: Variables) -> Measures:
    plans = np.array(_with_neighbours_units([_plan(kind, variables) for kind in record.kinds]))[record.kind].T
    codes, reasons, word, factor, offset, other_factor, other_offset, low, high, is_fixed, is_birth, _, part = plans
    given = np.where(np.isnan(word), record.values, word)
    values, others = _converted(given, factor, offset), _converted(given, other_factor, other_offset)
    fits, other_fits = (values >= low) & (values <= high), (others >= low) & (others <= high)
    values = np.where(fits, values, others)
    measures = Measures(codes.astype(np.int64), values, reasons.astype(np.int64), is_fixed > 0, is_birth > 0)
    measures.leave_out(np.isnan(given) | (np.abs(given - MISSING_MARK) < MISSING_WITHIN), Reason.MISSING)
    measures.leave_out(~fits & ~other_fits, Reason.OUT_OF_RANGE)
    measures.leave_out(fits & other_fits & (values != others), Reason.UNCLEAR_UNIT)
    if part.any():
        _add_up_parts(measures, part.astype(np.int64), record.seconds.round(), variables)
    return measures


@lru_cache(maxsize=8192)
def unit_in_file(kind: Kind, variables: Variables) -> str | None:
    """The unit that the row or its code states, if any. None where the model's value is not the row's own number."""
    match = variables.match(kind.names)
    if match is None or match.variable is None or match.part or kind.word or kind.is_birth:
        return None
    return _stated_unit(match, variables.all[match.variable])


@lru_cache(maxsize=8192)
def _plan(kind: Kind, variables: Variables) -> _Plan:
    match = variables.match(kind.names)
    if match is None or match.variable is None:
        return _Plan(-1, REASON_NUMBERS[Reason.EXCLUDED if match else Reason.UNKNOWN_CODE])
    variable = variables.all[match.variable]
    if kind.is_birth:
        return _Plan(match.variable, 0, is_fixed=True, is_birth=True)
    unit = _stated_unit(match, variable)
    word, conversion = variable.words.get(kind.word, math.nan), variable.conversion_from(unit)
    reason = kind.problem if math.isnan(word) else None
    reason = reason or _UNFIT.get((variable.specimen, kind.specimen)) or (None if conversion else Reason.UNKNOWN_UNIT)
    plan = _Plan(match.variable, REASON_NUMBERS[reason], word, *(conversion or SAME), is_fixed=variable.fixed)
    if match.part:
        return plan._replace(low=1, part=match.part)
    if variable.low is not None and variable.high is not None:
        plan = plan._replace(low=variable.low, high=variable.high)
    if not unit and variable.if_unstated:
        return plan._replace(other_factor=variable.if_unstated[0], other_offset=variable.if_unstated[1])
    return plan._replace(has_unit=bool(unit))


def _stated_unit(match: Match, variable: Variable) -> str:
    """After a number, L is the laboratory's flag for "low", unless the variable can be in litres."""
    return "" if match.unit == "L" and variable.conversion_from("L") is None else match.unit


def _with_neighbours_units(plans: list[_Plan]) -> list[_Plan]:
    """Where some of a variable's rows state another unit than the model's, those that state none may be in it too."""
    stated = {plan.code: plan for plan in plans if not plan.reason and (plan.factor, plan.offset) != SAME}
    return [
        plan._replace(other_factor=stated[plan.code].factor, other_offset=stated[plan.code].offset)
        if not plan.has_unit and plan.code in stated
        else plan
        for plan in plans
    ]


def _converted(values: Floats, factor: Floats, offset: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        # Rounded, so that 98.6 °F and 37 °C are the same observation.
        return np.where(factor == 1, values + offset, ((values + offset) * factor).round(9))


def _add_up_parts(measures: Measures, part: Indices, seconds: Floats, variables: Variables) -> None:
    """Where every part of a score was recorded at one time, the first of their rows becomes the total."""
    moments: dict[tuple[int, float], list[int]] = {}
    for row in np.flatnonzero((part > 0) & measures.usable & ~np.isnan(seconds)).tolist():
        moments.setdefault((measures.codes[row], seconds[row]), []).append(row)
    for (code, _), rows in moments.items():
        variable, scores = variables.all[code], {(part[row], measures.values[row]) for row in rows}
        total = sum(score for _, score in scores)
        if not len(scores) == len(dict(scores)) == len(variable.parts):
            measures.reasons[rows] = REASON_NUMBERS[Reason.INCOMPLETE]
        elif variable.high is not None and total > variable.high:
            measures.reasons[rows] = REASON_NUMBERS[Reason.OUT_OF_RANGE]
        else:
            measures.values[rows[0]], measures.reasons[rows[1:]] = total, REASON_NUMBERS[Reason.SUMMED]
