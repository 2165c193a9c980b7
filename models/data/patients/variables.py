"""What a model measures, and the names and units by which records know it. The data is in the two CSV files."""

import csv
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from heedmap.models.data.files.tables import key_of

Conversion = tuple[float, float]  # factor, offset: the model's value is (value + offset) * factor
SAME: Conversion = (1.0, 0.0)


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

    def conversion_from(self, unit: str) -> Conversion | None:
        key = unit_key(unit)
        return SAME if key in ("", unit_key(self.unit)) else self.conversions.get(key)


class Variables:
    """A model's variables. Their order is the order of observations made at the same time."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.all = tuple(variables)
        self._exact = {variable.code.casefold(): at for at, variable in enumerate(variables)}
        # A user's own codes have no aliases and must match exactly: "Lymph %" is not "Lymph #".
        self._loose = {
            _loose_key(name): at
            for at, variable in enumerate(variables)
            if variable.low is not None
            for name in (variable.code, variable.title, *variable.aliases)
        }

    def __len__(self) -> int:
        return len(self.all)

    def index_of(self, code: str) -> int | None:
        found = self._exact.get(code.casefold())
        return self._loose.get(_loose_key(code)) if found is None else found

    def to_config(self) -> list[dict[str, Any]]:
        return [asdict(variable) for variable in self.all]

    @classmethod
    def from_config(cls, config: Sequence[Mapping[str, Any]]) -> "Variables":
        return cls([Variable(**one) for one in config])


@cache
def icu_variables() -> Variables:
    """The 41 variables of the PhysioNet 2012 challenge."""
    units = _rows("units.csv")

    def variable(row: dict[str, str]) -> Variable:
        mine = [
            (one, (float(one["factor"]), float(one["offset"]))) for one in units if row["code"] in _list(one["codes"])
        ]
        return Variable(
            code=row["code"],
            title=row["title"],
            unit=row["unit"],
            low=float(row["low"]),
            high=float(row["high"]),
            fixed=bool(row["fixed"]),
            aliases=[*_list(row["loinc"]), *_list(row["mimic"]), *_list(row["names"])],
            words={word: float(value) for word, value in (pair.split("=") for pair in _list(row["words"]))},
            conversions={unit_key(unit): conversion for one, conversion in mine for unit in _list(one["units"])},
            if_unstated=next((conversion for one, conversion in mine if one["if_unstated"]), None),
        )

    return Variables([variable(row) for row in _rows("variables.csv")])


@lru_cache(maxsize=1024)
def unit_key(unit: str) -> str:
    """One spelling for `µmol/l` and `umol/L`, `mm[Hg]` and `mm Hg`, `x10⁹/L` and `10*9/L`."""
    plain = unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold().replace("μ", "u")
    plain = re.sub(r"\{[^}]*\}|[\s\[\]^*]", "", plain)
    return re.sub(r"^[x×]?10e?(?=\d/)", "10", plain)


def _loose_key(name: str) -> str:
    # Punctuation inside numbers counts: LOINC 5091-2 is not MIMIC item 50912.
    return key_of(name) if re.search(r"[^\W\d_]", name) else name


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()))


def _list(cell: str) -> list[str]:
    return cell.split("|") if cell else []
