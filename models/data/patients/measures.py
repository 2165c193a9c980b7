"""Each row of a record as one of a model's variables, in the model's unit, or else why it cannot be one."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heedmap.models.data.patients.physionet import is_in_us_units
from heedmap.models.data.patients.record import Floats, Indices, Kind, Mask, Reason, Record
from heedmap.models.data.patients.units import SAME, converted, unit_key
from heedmap.models.data.patients.unstated import Unstated
from heedmap.models.data.patients.variables import Variable, Variables

MISSING_MARK, MISSING_WITHIN = 9_999_999, 0.2
REASONS = [None, *Reason]
REASON_NUMBERS = {reason: number for number, reason in enumerate(REASONS)}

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
    units: NDArray[np.object_]  # that the row's number was read in; empty for the model's own, where none is stated
    is_unclear: Mask  # it is plausible in several units, so it must be asked about before it is read

    @property
    def usable(self) -> Mask:
        return np.equal(self.reasons, 0)

    def left_out_for(self, reason: Reason) -> Mask:
        return np.equal(self.reasons, REASON_NUMBERS[reason])

    def leave_out(self, rows: Mask, reason: Reason) -> None:
        """A row keeps the first reason that it is given."""
        self.reasons[rows & self.usable] = REASON_NUMBERS[reason]


class _Numbers(NamedTuple):
    """What is done to every row of a kind, as numbers, so that all kinds make one array."""

    code: int
    reason: int
    word: float = math.nan  # the value that a word stands for
    factor: float = 1.0
    offset: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    is_fixed: bool = False
    is_birth: bool = False
    part: int = 0
    lacks_unit: bool = False
    is_mimic: bool = False


class Plan(NamedTuple):
    """How to read the rows of one kind."""

    numbers: _Numbers
    variable: Variable | None = None  # as the file reports it
    unit: str = ""  # that the row, its code or the user states


def measures_of(record: Record, variables: Variables) -> Measures:
    plans = [plan_of(kind, variables) for kind in record.kinds]
    numbers = np.array([plan.numbers for plan in plans], dtype=np.float64)[record.kind].T
    codes, reasons, word, factor, offset, low, high, is_fixed, is_birth, part, lacks_unit, is_mimic = numbers
    given = np.where(np.isnan(word), record.values, word)
    values, units = converted(given, factor, offset), np.array([plan.unit for plan in plans], dtype=object)[record.kind]
    is_unclear = np.zeros(len(given), dtype=bool)
    measures = Measures(
        codes.astype(np.int64), values, reasons.astype(np.int64), is_fixed > 0, is_birth > 0, units, is_unclear
    )
    measures.leave_out(np.isnan(given) | (np.abs(given - MISSING_MARK) < MISSING_WITHIN), Reason.MISSING)
    is_us = (is_mimic > 0) | is_in_us_units(record)
    is_settled = (lacks_unit == 0) | (is_us & (values >= low) & (values <= high) & (variables.system != "SI"))
    if (measures.usable & ~is_settled).any():
        _settle_units(measures, record, plans, variables.system, is_us)
    # Glucose <9 is also <10, the least that the model takes. To drop it would leave an older, normal value standing.
    signs = np.array([kind.bound for kind in record.kinds])[record.kind]
    np.maximum(values, low, out=values, where=np.isin(signs, ("<", "≤")))
    np.minimum(values, high, out=values, where=np.isin(signs, (">", "≥")))
    measures.leave_out(~((values >= low) & (values <= high) | is_unclear), Reason.OUT_OF_RANGE)
    if part.any():
        _add_up_parts(measures, part.astype(np.int64), record.seconds.round(), variables)
    return measures


def is_derived(kind: Kind, variables: Variables) -> bool:
    """Whether the model's value is something other than the row's own number, such as a total or an age."""
    return bool(plan_of(kind, variables).numbers.part or kind.word or kind.is_birth)


@lru_cache(maxsize=8192)
def plan_of(kind: Kind, variables: Variables) -> Plan:
    match = variables.match(kind.names)
    variable = variables.form_of(match)
    if match is None or match.variable is None or variable is None:
        return Plan(_Numbers(-1, REASON_NUMBERS[Reason.EXCLUDED if match else Reason.UNKNOWN_CODE]))
    if kind.is_birth:
        return Plan(_Numbers(match.variable, 0, is_fixed=True, is_birth=True), variable)
    # After a number, L is the laboratory's flag for "low", unless the variable can be in litres.
    written = "" if match.unit == "L" and variable.conversion_from("L") is None else match.unit
    unit = variables.units.get((variable.code, unit_key(written)), written)
    word, conversion = variable.words.get(kind.word, math.nan), variable.conversion_from(unit or "")
    reason = Reason.EXCLUDED if unit is None else kind.problem if math.isnan(word) else None
    reason = reason or _UNFIT.get((variable.specimen, kind.specimen)) or (None if conversion else Reason.UNKNOWN_UNIT)
    low, high = (1, math.inf) if match.part else variable.valid
    numbers = _Numbers(match.variable, REASON_NUMBERS[reason], word, *(conversion or SAME), low, high, variable.fixed)
    lacks_unit = not unit_key(unit or "") and not match.part and math.isnan(word)
    return Plan(numbers._replace(part=match.part, lacks_unit=lacks_unit, is_mimic=match.is_mimic), variable, unit or "")


def stated_units(variable: Variable, plans: list[Plan]) -> set[str]:
    return {plan.unit for plan in plans if plan.variable is variable and plan.unit and not plan.numbers.reason}


def _settle_units(measures: Measures, record: Record, plans: list[Plan], system: str, is_us: Mask) -> None:
    """Convert the values that state no unit. `system` is the user's word on them, and `is_us` the format's."""
    kinds: dict[tuple[Variable, str], list[int]] = {}
    for at, (kind, plan) in enumerate(zip(record.kinds, plans, strict=True)):
        if plan.variable and plan.numbers.lacks_unit:
            kinds.setdefault((plan.variable, kind.code), []).append(at)
    groups = []
    for (variable, _), own in kinds.items():
        stated = stated_units(variable, plans)
        if (variable.plausible or stated) and len(rows := np.flatnonzero(np.isin(record.kind, own) & measures.usable)):
            groups.append((variable, rows, Unstated(variable, record.values[rows], stated)))
    # A hospital's own results may have been put in a published data set's layout.
    is_borrowed = any("SI" in other.systems for *_, unstated in groups for other in unstated.contradict("US"))
    # US hospitals weigh in kg, but where a chart has °F or inches, "US" may as well mean pounds.
    shown = [*(plan.unit for plan in plans), *(unit for *_, unstated in groups for unit in unstated.plausible_units())]
    may_be_pounds = system == "US" and not {"f", "in"}.isdisjoint(map(unit_key, shown))
    for variable, rows, unstated in groups:
        said = "" if may_be_pounds and variable.code == "Weight" else system
        is_published = bool(is_us[rows[0]]) and not is_borrowed and system != "SI"
        units, index, measures.is_unclear[rows] = unstated.within("US") if is_published else unstated.choose(said)
        factor, offset = np.array([variable.conversion_from(unit) for unit in units])[index].T
        measures.values[rows] = converted(record.values[rows], factor, offset)
        measures.units[rows] = np.where((factor == 1) & (offset == 0), "", np.array(units, dtype=object)[index])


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
