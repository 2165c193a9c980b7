"""Which two columns of a table are the pairs, and whether its first row is one of them."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.contents import is_row_number, mostly
from heedmap.models.data.files.headers import counts_columns, first_full_row
from heedmap.models.data.files.json_tables import holds_json, parse_json_table
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.reading import Reading, header_question, listed
from heedmap.models.data.files.roles import Role, match_roles, usual_names
from heedmap.models.data.files.sheets import SAMPLE_ROWS
from heedmap.models.data.files.source import Source, name_of, read_bytes
from heedmap.models.data.files.tables import Table, key_of, parse_table

_KINDS = ("text", "sentence", "sequence", "seq")
SOURCE_NAMES = (
    *("src", "input", "inputs", "word", "spelling", "text", "question", "prompt", "instruction", "original"),
    *(f"{side} {kind}" for side in ("source", "src", "input") for kind in _KINDS),
)
OUTPUT_NAMES = (
    *("target", "targets", "tgt", "trg", "translation", "pronunciation", "sounds", "summary", "answer"),
    *("completion", "response", "reference"),
    *(f"{side} {kind}" for side in ("output", "target", "tgt") for kind in _KINDS),
)
LANGUAGES = {"en", "de", "fr", "es", "english", "german", "french", "spanish"}
ID_NAMES = {"id", "idx", "uid", "row", "no"}
MOST_TITLE_ROWS = 4
FEWEST_FOR_A_HINT = 3  # rows
NEARLY_ALL = 0.95

_NAME = re.compile(r"[^\W\d_]+(_[^\W\d_]+)*([ .-][^\W\d_]+)?[ _]?\d?( \(\w+\))?")  # date, en_text, Col 1, Text (EN)
_CREDIT = re.compile(r"CC[ -]?(BY|0)|Attribution:|©")
# What all the cells of a column may have and its name does not. A first pair may lack the hints by chance.
_MARKS_OF_DATA = (re.compile(r"\d"), re.compile(r"[^\0-\u024f]"))  # a digit, another script
_HINTS_OF_DATA = (re.compile(r"\s"), re.compile(r"[A-Z]"), re.compile(r"[^\w\s]"))  # a space, a capital, a symbol


def _could_be_sequences(table: Table, column: str) -> bool:
    """Two columns are the pairs whatever they hold. Among more, row numbers, ids and credits are not."""
    is_aside = key_of(column) in ID_NAMES or is_row_number(table, column) or mostly(table, column, _CREDIT.search)
    return len(table.columns) == 2 or not is_aside


ROLES = (
    Role("source", SOURCE_NAMES, "the sources", _could_be_sequences, required=True),
    Role("output", OUTPUT_NAMES, "the outputs", _could_be_sequences, required=True),
)
_KEYS = [{key_of(name) for name in role.names} for role in ROLES]


def read_pair_columns(source: Source, options: ReadOptions, max_rows: int) -> tuple[Table, Reading]:
    """The table, and a reading in which `source` and `output` are filled."""
    content, name = read_bytes(source), name_of(source)
    if holds_json(content):
        table = parse_json_table(content, name, max_rows, options)
    else:
        header = partial(_header_row, chosen=[column for column in options.column_names if not column.isdecimal()])
        expect = usual_names(ROLES)
        table = parse_table(content, name, expect=expect, header=header, max_rows=max_rows, options=options)
    if len(table.columns) < 2:
        raise InputError(f"{name} has one column. Give two, with a tab between source and output.")
    columns = match_roles(table, ROLES, options)
    columns.fill_in_order("source", "output")
    reading = columns.settle()
    if not table.may_lack_header or options.header is not None or options.chosen:
        return table, reading
    if table.has_header:
        return table, columns.reading([f"The first row, {listed(table.columns)}, was read as a header."])
    top = table.head(SAMPLE_ROWS)
    first, *rest = zip(*(top.text(columns.require(role.name)) for role in ROLES), strict=True)
    could_count = counts_columns(first) or tuple(map(key_of, first)) == ("x", "y")
    if not could_count and not all(map(_is_name, first)):
        return table, reading
    if could_count or _has_usual_word(first) or _has_hints(first, rest):
        question = f"{table.where(0)}, {listed(first)}, could be a header or a pair."
        raise header_question(question, reading)
    return table, columns.reading([f"The first row, {listed(first)}, was read as a pair and not as a header."])


def _header_row(top: list[list[str]], chosen: Collection[str]) -> int | None:
    """Only where that is beyond doubt, since a list of words may well begin with "word" or "input"."""
    wanted = [{key_of(name)} for name in chosen] or _KEYS
    for place, cells in enumerate(top[: len(top) if chosen else MOST_TITLE_ROWS + 1]):
        keys = {key_of(cell[:200]) for cell in cells}
        if all(keys & names for names in wanted) or len(keys & LANGUAGES) == 2:
            return place
    place = first_full_row(top, has_header=True)
    first, rest = top[place], top[place + 1 :]
    tops_an_index = len(first) > 2 and not first[0] and all(cells[0].isdecimal() for cells in rest)
    if counts_columns(first) and rest and not any(re.fullmatch(r"\D?[\d .,-]+", cells[0]) for cells in rest):
        return place
    is_unlike_the_rest = _lacks(first, rest, _MARKS_OF_DATA) or (_has_usual_word(first) and _has_hints(first, rest))
    holds_names = all(map(_is_name, filter(None, first)))
    return place if chosen or tops_an_index or (holds_names and is_unlike_the_rest) else None


def _has_usual_word(first: Sequence[str]) -> bool:
    words = {key_of(word) for cell in first for word in re.split(r"[\W_\d]+", cell[:200])}
    return any(words & keys for keys in (*_KEYS, LANGUAGES, {*_KINDS, "col", "column"}))


def _has_hints(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    return len(rest) >= FEWEST_FOR_A_HINT and _lacks(first, rest, _HINTS_OF_DATA)


def _is_name(cell: str) -> bool:
    return len(cell) <= 40 and bool(_NAME.fullmatch(cell))


def _lacks(first: Sequence[str], rest: Sequence[Sequence[str]], marks: Sequence[re.Pattern[str]]) -> bool:
    """Whether a cell of the first row lacks a mark that nearly all the cells under it have."""
    return any(
        not mark.search(cell) and sum(bool(mark.search(text[:200])) for text in under) >= NEARLY_ALL * len(under)
        for cell, *under in zip(first, *rest, strict=False)
        for mark in marks
        if cell and under
    )
