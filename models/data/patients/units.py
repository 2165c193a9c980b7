"""Units of measurement as people spell them. The conversions are in `units.csv`."""

import csv
import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heedmap.models.data.files.tables import key_of

Conversion = tuple[float, float]  # factor, offset: the model's value is (value + offset) * factor
SAME: Conversion = (1.0, 0.0)

_RATIO = re.compile(
    r"(10\d+|[a-z]{0,6})(/|per)\d*(l|[dmucnf]l|mcl|min|h|hr|kg|m2|mm3|lit(re|er)).{0,8}|[a-z]{0,5}mol(.?l.{0,3})?|si"
)
_IN_BRACKETS = re.compile(r"(.+?) ?(?:\(([^()]+)\)|\[(.+)\])")
_WORD_BREAK = re.compile(r"[ _,.]+")  # R turns `Glucose (mmol/L)` into `Glucose..mmol.L.`
# Units that may end a name with no brackets. Others are too like words: the K of "Serum K" is not kelvin.
_ENDINGS = ("mmHg", "kPa", "bpm", "kg", "cm", "lb", "lbs", "°C", "°F", "oC", "degC", "degF", "mL")
_RANGE = re.compile(r"[<>≤≥]? ?\d[\d.,]*( ?[-–] ?\d[\d.,]*)? (?=\S)")
# Each spelling and the one that stands for it, in the order in which they are applied.
_RESPELT = tuple(
    (re.compile(spelling), usual)
    for spelling, usual in (
        (r"\bper\b", "/"),
        (r"\{[^}]*\}|[\s\[\]^*]|\.$", ""),
        (r"^(°|o|\u030a|deg(rees?)?\.?)(?=[cf]$|celsius|centigrade|fahrenheit)", ""),
        (r"^(b|br|beats?|breaths?|insp|resps?)(?=/m)|cells(?=/)", ""),  # what is counted
        (r"μ|micro|mc(?=g|l|mol)", "u"),
        (r"milli", "m"),
        (r"moles?", "mol"),
        (r"lit(re|er)s?", "l"),
        (r"^gm(?=[/%])", "g"),
        (r"(?<=g)%$|/100ml$", "/dl"),
        (r"/(mm3|cumm|cmm)$", "/ul"),
        (r"/(minute|mins|mn)$", "/min"),
        (r"/(hour|hr)$", "/h"),
        (r"^(thou(sand)?|x?1000)(?=/)", "k"),
        (r"^[x×]?10e?(?=\d/)", "10"),
    )
)


def vocabulary_rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()))


@lru_cache(maxsize=1024)
def unit_key(unit: str) -> str:
    """One spelling for `µmol/l` and `umol/L`, `b/min` and `per minute`, `oC` and `°C`, `x10⁹/L` and `10*9/L`."""
    key = unicodedata.normalize("NFKC", unit).casefold()
    for spelling, usual in _RESPELT:
        key = spelling.sub(usual, key)
    return key


def converted(values: NDArray[np.float64], factor: ArrayLike, offset: ArrayLike) -> NDArray[np.float64]:
    with np.errstate(over="ignore", invalid="ignore"):
        shifted = np.add(values, offset)
        # Rounded, so that 98.6 °F and 37 °C are the same observation.
        return np.where(np.equal(factor, 1), shifted, np.multiply(shifted, factor).round(9))


def is_unit(text: str) -> bool:
    """Whether it is a unit of any kind, and not only one that can be converted."""
    key = unit_key(text[:40])
    return key in _spellings() or bool(_RATIO.fullmatch(key))


def without_range(text: str) -> str:
    """The unit of a reference range, such as `3.9-5.8 mmol/L`. Any other text stays as it is."""
    match = _RANGE.match(text)
    return text[match.end() :] if match and not is_unit(text) else text


def split_unit(name: str) -> tuple[str, str]:
    """`Glucose (mmol/L)`, `Glucose mmol/L` or `glucose_mmol_l` as a name and a unit. `(serum)` is no unit."""
    if len(name) > 200:
        return name, ""
    name = " ".join(name.split())  # a header may be wrapped by hand
    if brackets := _IN_BRACKETS.fullmatch(name):
        *_, unit = re.split(r"[,;] ?|^in ", brackets[2] or brackets[3])
        if is_unit(unit):
            qualifier = (brackets[2] or brackets[3]).removesuffix(unit).removeprefix("in ").rstrip(",; ")
            return f"{brackets[1]} ({qualifier})" if qualifier else brackets[1], unit
    for gap in _WORD_BREAK.finditer(name, 1):
        stem, ending = name[: gap.start()], name[gap.end() :]
        if unit := ending if "/" in ending and is_unit(ending) else _endings().get(key_of(ending)):
            return stem, unit
        ratio = _WORD_BREAK.sub("/", ending.replace("_per_", "_"))
        if re.match(r"[^\W\d].*/", ratio) and unit_key(ratio) in _spellings():
            return stem, ratio
    return name, ""


@cache
def _spellings() -> dict[str, str]:
    units = [unit for row in vocabulary_rows("units.csv") for unit in row["units"].split("|")]
    units += [row["unit"] for row in vocabulary_rows("variables.csv") if row["unit"]]
    return {unit_key(unit): unit for unit in units}


@cache
def _endings() -> dict[str, str]:
    ratios = [unit for unit in _spellings().values() if re.search(r"[^\W\d]/|9/", unit)]
    return {key_of(unit): unit for unit in (*ratios, *_ENDINGS)}
