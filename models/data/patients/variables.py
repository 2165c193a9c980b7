"""What a model measures, and the names and units by which records know it. The data is in the two CSV files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.tables import folded, key_of
from heedmap.models.data.patients.units import SAME, Conversion, unit_key, vocabulary_rows

Codes: TypeAlias = Mapping[Any, str | None]  # a file's name for a variable -> the model's, or None to leave it out
ValueUnits: TypeAlias = str | Mapping[str, str | None]  # "SI", "US", or a variable -> its unit

PRESSURES = ("systolic", "diastolic", "mean")  # `120/80 (93)` under the name BP is "BP systolic" and so on
# Kept in variables.csv alone, so that checkpoints need no new format when the vocabulary learns more.
_NOT_STORED = ("specimen", "implied_units", "parts")


@dataclass(frozen=True)
class Variable:
    code: str
    title: str
    unit: str = ""
    low: float | None = None  # values outside low..high cannot be real, and are left out
    high: float | None = None
    fixed: bool = False  # holds for the whole stay, as age does
    aliases: Sequence[str] = ()  # LOINC codes, MIMIC item ids and common names
    words: Mapping[str, float] = field(default_factory=dict)  # values that are written as words
    conversions: Mapping[str, Conversion] = field(default_factory=dict)  # by `unit_key`
    if_unstated: Conversion | None = None  # for a value with no unit that is possible only in this other unit
    specimen: str = ""  # what it must be measured in: "blood" or "arterial" blood
    implied_units: Mapping[str, str] = field(default_factory=dict)  # of the aliases that have a unit of their own
    parts: Sequence[Sequence[str]] = ()  # the names of each score that it is the sum of

    def conversion_from(self, unit: str) -> Conversion | None:
        key = unit_key(unit)
        return SAME if key in ("", unit_key(self.unit)) else self.conversions.get(key)


class Match(NamedTuple):
    """What a name in a record stands for."""

    variable: int | None  # None where the user asked to leave it out
    unit: str = ""
    part: int = 0  # counted from 1, where it is one of the variable's parts


class Variables:
    """A model's variables. Their order is the order of observations made at the same time."""

    def __init__(self, variables: Sequence[Variable], mapped: Mapping[str, Match] | None = None) -> None:
        self.all = tuple(variables)
        self._mapped = mapped or {}
        self._exact = {variable.code.casefold(): Match(index) for index, variable in enumerate(variables)}
        self._loose: dict[str, Match] = {}
        for index, variable in enumerate(variables):
            # A user's own codes have no aliases and must match exactly: "Lymph %" is not "Lymph #".
            if variable.low is not None:
                for name in (variable.code, variable.title, *variable.aliases):
                    self._loose[_loose_key(name)] = Match(index, variable.implied_units.get(name, ""))
                for part, names in enumerate(variable.parts, 1):
                    self._loose |= {_loose_key(name): Match(index, part=part) for name in names}

    def __len__(self) -> int:
        return len(self.all)

    def index_of(self, code: str) -> int | None:
        match = self._known(code)
        return None if match is None else match.variable

    def match(self, names: Sequence[tuple[str, str]]) -> Match | None:
        """For a row's (code, unit) readings, best first. A unit that the row states wins over its code's."""
        for code, _ in names:
            if match := self._mapped.get(folded(code)):
                return match._replace(unit=names[-1][1] or match.unit)  # the last has any unit that the name holds
        for code, unit in names:
            if match := self._known(code):
                return match._replace(unit=unit or match.unit)
        return None

    def with_codes(self, codes: Codes | None) -> "Variables":
        """The same variables, also known by the user's own names."""
        if codes is None or codes == {}:
            return self
        if not isinstance(codes, Mapping) or not all(isinstance(target, str | None) for target in codes.values()):
            raise InputError('codes must be a dict such as {"Na+ (serum)": "Na"}, with None for a code to leave out.')
        return _with_codes(self, tuple((str(name).strip(), target) for name, target in codes.items()))

    def to_config(self) -> list[dict[str, Any]]:
        return [
            {key: item for key, item in asdict(variable).items() if key not in _NOT_STORED} for variable in self.all
        ]

    @classmethod
    def from_config(cls, config: Sequence[Mapping[str, Any]]) -> "Variables":
        """A checkpoint fixes its variables' order, units and ranges. Their names and conversions are today's."""
        return cls([_with_current_vocabulary(Variable(**stored)) for stored in config])

    def _known(self, code: str) -> Match | None:
        return self._exact.get(code.casefold()) or self._loose.get(_loose_key(code))


@lru_cache(maxsize=16)  # the same object for the same codes, since what is looked up in it is cached by identity
def _with_codes(variables: Variables, codes: tuple[tuple[str, str | None], ...]) -> Variables:
    mapped: dict[str, Match] = {}
    for name, target in codes:
        endings = ["", *(f" {pressure}" for pressure in PRESSURES)]
        matches = {end: Match(None) if target is None else variables.match([(target + end, "")]) for end in endings}
        if not any(matches.values()):
            known = ", ".join(variable.code for variable in variables.all[:50])
            raise InputError(f"codes maps {name[:40]!r} to {target!r}, which the model lacks. It has: {known}.")
        mapped = {folded(name + end): match for end, match in matches.items() if match} | mapped
        if whole := matches[""]:
            mapped[folded(name)] = whole
    return Variables(variables.all, mapped)


def _with_current_vocabulary(stored: Variable) -> Variable:
    index = icu_variables().index_of(stored.code)
    if index is None or stored.low is None:  # a user's own code, which may mean anything
        return stored
    current = icu_variables().all[index]
    if (current.code, current.unit) != (stored.code, stored.unit):
        return stored
    aliases = list(dict.fromkeys([*stored.aliases, *current.aliases]))
    return replace(current, title=stored.title, low=stored.low, high=stored.high, fixed=stored.fixed, aliases=aliases)


@cache
def icu_variables() -> Variables:
    """The 41 variables of the PhysioNet 2012 challenge."""
    units = vocabulary_rows("units.csv")

    def variable(row: dict[str, str]) -> Variable:
        others = [
            (other, (float(other["factor"]), float(other["offset"])))
            for other in units
            if row["code"] in _list(other["codes"])
        ]
        aliases = [alias.partition("=") for column in ("loinc", "mimic", "names") for alias in _list(row[column])]
        return Variable(
            code=row["code"],
            title=row["title"],
            unit=row["unit"],
            low=float(row["low"]),
            high=float(row["high"]),
            fixed=bool(row["fixed"]),
            aliases=[alias for alias, _, _ in aliases],
            words={word: float(value) for word, value in (pair.split("=") for pair in _list(row["words"]))},
            conversions={unit_key(unit): conversion for other, conversion in others for unit in _list(other["units"])},
            if_unstated=next((conversion for other, conversion in others if other["if_unstated"]), None),
            specimen=row["specimen"],
            implied_units={alias: unit for alias, _, unit in aliases if unit},
            parts=[_list(part) for part in row["parts"].split("+") if part],
        )

    return Variables([variable(row) for row in vocabulary_rows("variables.csv")])


def _loose_key(name: str) -> str:
    # Punctuation inside numbers counts: LOINC 5091-2 is not MIMIC item 50912.
    return key_of(name) if re.search(r"[^\W\d_]", name) else name


def _list(cell: str) -> list[str]:
    return cell.split("|") if cell else []
