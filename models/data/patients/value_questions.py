"""The questions that a record's values leave open: which variable a name stands for, and which unit a number is in."""

from collections.abc import Mapping

import numpy as np

from heedmap.attribution.errors import Question
from heedmap.models.data.patients.measures import Measures, plan_of, stated_units
from heedmap.models.data.patients.record import Floats, Kind, Mask, Reason, Record
from heedmap.models.data.patients.unstated import Unstated
from heedmap.models.data.patients.variables import OTHERS, SYSTEMS, Variable, Variables

MOST_NAMED = 4


def require_no_doubt(record: Record, variables: Variables, measures: Measures, among: Mask) -> None:
    """Ask about the first doubt `among` the rows. Those that the model would not read anyway need no answer."""
    among = among & ~np.isnan(record.values)
    for kind, values in _by_kind(record, among & measures.left_out_for(Reason.UNKNOWN_CODE)).items():
        if like := _possible_variables(kind, values, variables):
            raise _code_question(record, kind, like)
    for kind in _by_kind(record, among & measures.left_out_for(Reason.UNKNOWN_UNIT)):
        _, variable, unit = plan_of(kind, variables)
        assert variable is not None
        raise _unknown_unit_question(record, kind, variable, unit, variables.system)
    if unclear := _by_kind(record, among & measures.is_unclear & measures.usable):
        raise _unstated_unit_question(record, variables, unclear)


def _by_kind(record: Record, rows: Mask) -> dict[Kind, Floats]:
    kinds, values = record.kind[rows], record.values[rows]
    return {record.kinds[kind]: values[kinds == kind] for kind in np.unique(kinds)}


def _possible_variables(kind: Kind, values: Floats, variables: Variables) -> list[Variable]:
    """Those whose name is like the code's, and which could have these results."""
    if not kind.names or kind.problem or kind.specimen == "other" or "//" in kind.code:  # MEDS's are not typed by hand
        return []
    name, unit = kind.names[-1]
    return [
        variable
        for variable in variables.resembling(name)
        if variable.conversion_from(unit) and (unit or Unstated(variable, values).plausible_units())
    ]


def _code_question(record: Record, kind: Kind, like: list[Variable]) -> Question:
    name = repr(kind.code[:60])
    choices: dict[str, dict[str, str | None]] = {f"{name} is {one.title}": {kind.code: one.code} for one in like}
    choices[f"{name} is another test"] = {kind.code: None}
    doubt = f"In {record.name}, {name} could be {' or '.join(one.title for one in like)}, or another test."
    return Question(doubt, "codes", choices, "--code")


def _unknown_unit_question(record: Record, kind: Kind, variable: Variable, unit: str, system: str) -> Question:
    name, key = f"{kind.label[:60]} in {unit[:40]!r}", f"{variable.code} in {unit}"
    choices: dict[str, Mapping[str, str | None]] = {
        f"Read {name} as {usual or 'plain numbers'}": {key: usual} for usual in variable.usual_units
    }
    choices[f"Leave out {name}"] = {key: None}
    return _units_question(f"{record.name} has {name}, which is not a unit that is known for it.", choices, system)


def _unstated_unit_question(record: Record, variables: Variables, unclear: Mapping[Kind, Floats]) -> Question:
    """Where SI and US units differ, one answer may settle them all. Others, such as a weight, are asked first."""
    plans = [plan_of(kind, variables) for kind in record.kinds]
    examples = {plan_of(kind, variables).variable: (kind, values) for kind, values in unclear.items()}
    doubts = [(variable, *examples[variable]) for variable in examples if variable]
    alone = [doubt for doubt in doubts if variables.system or _unit_in(doubt[0], "SI") == _unit_in(doubt[0], "US")]
    variable, kind, values = (alone or doubts)[0]
    alike = [at for at, one in enumerate(record.kinds) if one.code == kind.code and plans[at].numbers.lacks_unit]
    unstated = Unstated(variable, record.values[np.isin(record.kind, alike)], stated_units(variable, plans))
    units = unstated.plausible_units()
    whose = f"{record.name}, for patient {record.id[:40]!r}" if record.id else record.name
    doubt = f"In {whose}, {kind.label[:60]} {values[0]:g} has no unit, and could be in {' or '.join(units)}."
    choices: dict[str, str | Mapping[str, str | None]] = {}
    if not alone:
        if others := [f"{kind.label[:60]} {values[0]:g}" for _, kind, values in doubts[1:]]:
            doubt += f" The same doubt holds for {_joined(others)}."
        for system in SYSTEMS:
            meant = _joined([f"{one.title} in {_unit_in(one, system)}" for one, _, _ in doubts])
            choices[f"{system} units throughout: {meant}"] = {OTHERS: system} if variables.units else system
    for unit in units:
        choices[f"{variable.title} is in {unit}"] = {variable.code: unit.replace("µ", "u")}
    return _units_question(doubt, choices, variables.system)


def _units_question(doubt: str, choices: Mapping[str, str | Mapping[str, str | None]], system: str) -> Question:
    """A dict takes the place of a system that was named before, so it must name that system again."""
    kept = {OTHERS: system} if system else {}
    choices = {title: value if isinstance(value, str) else {**value, **kept} for title, value in choices.items()}
    return Question(doubt, "value_units", choices, "--value-units")


def _unit_in(variable: Variable, system: str) -> str:
    return next((one.unit for one in variable.plausible if system in one.systems), variable.unit)


def _joined(texts: list[str]) -> str:
    more = len(texts) - MOST_NAMED
    *first, last = [*texts[:MOST_NAMED], f"{more} more"] if more > 0 else texts
    return f"{', '.join(first)} and {last}" if first else last
