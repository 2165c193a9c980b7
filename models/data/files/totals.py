"""The rows that a spreadsheet adds to its data: Total, Average, Count, and a footer."""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heedmap.models.data.files.numbers import parse_number, readings

MOST_TOTAL_ROWS = 5
COMPARED_ROWS = 1_000

_SUBTOTALS = [
    spelt(word) + colon
    for word in ("total", "subtotal", "sub-total")
    for spelt in (str.lower, str.upper, str.capitalize)
    for colon in ("", ":")
]
_CAPTION = re.compile(
    r"(grand |sub-? ?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|median|count|min|max)"
    r"( (rows|records|results|count))?[\s\d:=().,]*((rows|records|results)\)?)?",
    re.IGNORECASE,
)
_FOOTER = re.compile(
    r"\W*(end of (the )?(report|file|data|list|export|results|table)|page \d+( of |/)\d+|\d+ (rows?|records?)( \w+)?"
    r"|(printed|generated|exported)( on| by| at|:) .*)\W*",
    re.IGNORECASE,
)


def footer_rows(grid: NDArray[Any]) -> list[int]:
    """The closing lines of a printed report. In a table of one column, such a line may as well be data."""

    def is_footer(row: int) -> bool:
        first, *others = filter(None, grid[row])
        return not others and bool(_FOOTER.fullmatch(first[:200]))

    return list(takewhile(is_footer, range(len(grid))[:0:-1]))[::-1] if grid.shape[1] > 1 else []


def total_rows(grid: NDArray[Any]) -> list[int]:
    """The rows of `grid`, [row, column] of text, that sum up others: subtotals anywhere, and those at the end."""
    named = np.flatnonzero(pd.DataFrame(grid[:, :2], dtype=object).isin(_SUBTOTALS).any(axis=1)).tolist()
    last = takewhile(lambda row: _is_captioned(grid[row]), range(len(grid))[: -MOST_TOTAL_ROWS - 1 : -1])
    totals: list[int] = []
    previous = -1
    for row in sorted({*last, *(row for row in named if _is_captioned(grid[row]))}):
        group = grid[previous + 1 : row]
        if _stands_apart(grid[row], group) if len(group) else previous in totals[-1:]:
            totals.append(row)
        previous = row
    return totals


def _is_captioned(row: Sequence[str]) -> bool:
    caption, *rest = filter(None, row)
    return bool(_CAPTION.fullmatch(caption[:80])) and all(map(readings, rest))


def _stands_apart(row: Sequence[str], above: NDArray[Any]) -> bool:
    """A node or a word may be called "total" too, so the row must be unlike the data above it."""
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
