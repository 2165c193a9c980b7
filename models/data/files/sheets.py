"""The rows of a delimited text file, each with its line number, before any header is known."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from heedmap.attribution.errors import InputError

Row = tuple[int, list[str]]  # line number, cells

SEPARATORS = "\t;,|"  # on a tie the earlier wins, since commas also occur inside numbers and text
SAMPLE_CHARACTERS = 200_000
SAMPLE_ROWS = 50
MAX_COLUMNS = 20_000

_DECLARED = re.compile(r'\s*"?sep=(.)"?[,;\t]*(\r\n|\n|\r)', re.IGNORECASE)


def text_rows(text: str, name: str, matches: Callable[[list[str]], int]) -> Iterator[Row]:
    """`matches` counts the expected column names in a row, which helps to tell the separator."""
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if declared := _DECLARED.match(text):
        return _split("\n" + text[declared.end() :], declared[1], name)
    sample = text[:SAMPLE_CHARACTERS]

    def fit(separator: str) -> tuple[int, int]:
        rows = [cells for _, cells in islice(_split(sample, separator, name, strict=False), SAMPLE_ROWS)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        return max(map(matches, rows), default=0), max(widths.values(), default=0)

    fits = {separator: fit(separator) for separator in SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return _split(text, best if fits[best][1] else ",", name)


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would hold it. Whole floats lose their `.0`, so that ids stay the same."""
    if isinstance(value, float):
        return "" if value != value else repr(float(value)).removesuffix(".0")
    if hasattr(value, "total_seconds"):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.total_seconds() < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value).strip()


def _split(text: str, separator: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.StringIO(text, newline="")
        ended = True

    line = 1
    try:
        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " ")
        for cells in reader:
            if ended and strict:  # the reader looks past the last line only while it is inside quotes
                raise csv.Error("a quotation mark is never closed")
            if len(cells) > MAX_COLUMNS:
                raise csv.Error(f"it has more than the limit of {MAX_COLUMNS:,} columns")
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        if strict:
            raise InputError(f"{name}, line {line}, cannot be read as a table: {error}. Mend that line.") from error
