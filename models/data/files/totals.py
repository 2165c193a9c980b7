"""The rows that a spreadsheet adds under its data: Total, Average, Count."""

import math
import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from heedmap.models.data.files.numbers import parse_number, readings

MOST_TOTAL_ROWS = 5
COMPARED_ROWS = 1_000

_CAPTION = re.compile(
    r"(grand |sub-? ?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|median|count|min|max)"
    r"( (rows|records|results|count))?[\s\d:=().,]*((rows|records|results)\)?)?",
    re.IGNORECASE,
)


def count_total_rows(grid: NDArray[Any]) -> int:
    """How many of the last rows of `grid`, [row, column] of text, sum up the others."""
    captioned = 0
    while captioned < min(MOST_TOTAL_ROWS, len(grid) - 1) and _is_captioned(grid[-1 - captioned]):
        captioned += 1
    # A node or a word may be called "total" too, so one of the rows must also be unlike the data above it.
    for count in range(captioned, 0, -1):
        if _stands_apart(grid[-count], grid[:-count]):
            return count
    return 0


def _is_captioned(row: Sequence[str]) -> bool:
    caption, *rest = filter(None, row)
    return bool(_CAPTION.fullmatch(caption[:80])) and all(map(readings, rest))


def _stands_apart(row: Sequence[str], above: NDArray[Any]) -> bool:
    caption = next(filter(None, row))
    for cell, column in zip(row, above.T, strict=True):
        nearest = column[-COMPARED_ROWS:]
        if not cell and all(nearest):
            return True
        if cell == caption and all(not text or re.search(r"\d", text) for text in nearest):
            return True
        if readings(cell) and _is_sum(cell, column):
            return True
    return False


def _is_sum(cell: str, column: NDArray[Any]) -> bool:
    numbers = [parse_number(text) or 0 for text in column if text]
    return sum(map(bool, numbers)) > 1 and math.isclose(sum(numbers), parse_number(cell) or 0, rel_tol=1e-6)
