"""Numbers as people write them: decimal commas, grouped thousands, a typographic minus."""

import math
import re
from collections.abc import Iterable

_TO_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SIMPLE = re.compile(r"-?\d{1,15}(\.\d\d?)?", re.ASCII)  # most numbers are, and need none of the rules below
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}([ \u00a0\u202f\u2009'’]\d{3})+([.,]\d+)?")
# Decimal mark -> the other mark, and a number that groups its thousands with it.
_GROUPED = {
    ".": (",", re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")),
    ",": (".", re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")),
}


def readings(text: str) -> dict[str, float]:
    """The finite number that `text` is under each decimal mark that it fits. `1,234` fits both, with two values."""
    if simple := _SIMPLE.fullmatch(text):
        return dict.fromkeys("." if simple[1] else ".,", float(text))
    text = text.strip().translate(_TO_ASCII)
    if _SPACED_THOUSANDS.fullmatch(text):
        text = re.sub(r"[^\d.,+-]", "", text)
    found = {}
    for mark, (other, grouped) in _GROUPED.items():
        if other in text and not grouped.fullmatch(text):
            continue
        plain = text.replace(other, "").replace(mark, ".")
        if _PLAIN.fullmatch(plain) and math.isfinite(number := float(plain)):
            found[mark] = number
    return found


def marks_shown(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some of `texts` can only be read with."""
    return {mark for text in texts if len(found := readings(text)) == 1 for mark in found}


def parse_number(text: str, marks: Iterable[str] = ()) -> float | None:
    """NaN for what is no number, and None where it is ambiguous although its neighbours show these `marks`."""
    found = readings(text)
    if len(set(found.values())) < 2:
        return next(iter(found.values()), math.nan)
    shown = set(marks)
    if not shown and "." in text:
        return found["."]  # with no decimal comma in sight, 1.234 is what every program writes for a fraction
    return found[shown.pop()] if len(shown) == 1 else None
