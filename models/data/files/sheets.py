"""The rows of a delimited text file, each with its line number, before any header is known."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MAX_UNPACKED_BYTES
from heedmap.models.data.files.quotes import quotes_are_text, with_inner_quotes_kept

Row = tuple[int, list[str]]  # line number, cells

SEPARATORS = "\t;,|"  # on a tie the earlier wins, since commas also occur inside numbers and text
SAMPLE_CHARACTERS = 200_000
SAMPLE_ROWS = 50
MAX_COLUMNS = 20_000

# The csv module has one limit for the whole process, and by default it is shorter than a long passage.
csv.field_size_limit(max(csv.field_size_limit(), MAX_UNPACKED_BYTES))

_FENCE = re.compile(r"\s*```\w*\r?\n")
_DECLARED = re.compile(r'\s*"?sep=([^"\r\n])"?[,;\t]*(\r\n|\n|\r)', re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r'(?<![^,;\t\r\n])="([\w .:/-]+)"(?![^,;\t\r\n])')  # ="007", so that Excel keeps the zeros
_MARKUP_START = re.compile(r"\s*<(!doctype html|html|table|\?xml)\b", re.IGNORECASE)


def text_rows(text: str, name: str, matches: Callable[[list[str]], int]) -> Iterator[Row]:
    """`matches` counts the expected column names in a row, which helps to tell the separator."""
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if _MARKUP_START.match(text) and text[-99:].rstrip().lower().endswith(("</html>", "</table>", "</workbook>")):
        raise InputError(f"{name} is a web page or XML, whatever its name. Open it in Excel, and save it as .xlsx.")
    if '="' in text:
        text = _KEPT_AS_TEXT.sub(r"\1", text)
    if (fence := _FENCE.match(text)) and text.rstrip().endswith("\n```"):  # as copied from a chat or a README
        text = "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```")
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


def _split(
    text: str, separator: str, name: str, *, strict: bool = True, first_line: int | None = None
) -> Iterator[Row]:
    """`first_line` is where to go on in text that has been mended."""
    is_plain = separator == "\t" and first_line is None and '"' in text and quotes_are_text(text)
    line = start = first_line or 1
    reader = csv.reader(
        islice(io.StringIO(text, newline=""), start - 1, None),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        skipinitialspace=separator != " ",
        strict=strict,
    )
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS and strict:
                raise InputError(f"{name}, line {line}, has more than the limit of {MAX_COLUMNS:,} columns. Split it.")
            if any(cells := list(map(str.strip, cells))):
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        # Mending is slow, so it waits for the first row that needs it.
        if first_line is not None:
            raise InputError(f"{name}, line {line}, has a quotation mark that is never closed. Mend it.") from error
        yield from _split(with_inner_quotes_kept(text, separator), separator, name, first_line=line)
