"""Users' files: pairs to train on, and sequences to explain."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source, decode, name_of, read_bytes, read_text, suffix_of
from heedmap.models.data.files.tables import Table, key_of, parse_table
from heedmap.models.data.pairs import MOST_CHARACTERS, Pair

MOST_PAIRS = 1_000_000
MOST_SEQUENCES = 10_000

SOURCE_NAMES = {"source", "src", "input", "word", "spelling", "text", "question", "prompt"}
OUTPUT_NAMES = {"output", "target", "tgt", "trg", "translation", "pronunciation", "sounds", "summary", "answer"}
LANGUAGES = {"en", "de", "fr", "es", "english", "german", "french", "spanish"}

_LINE_END = re.compile(r"\r\n|\r|\n")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

Row = tuple[str, str, str]  # where it is, source, output


@dataclass(frozen=True)
class PairsFile:
    pairs: Sequence[Pair]
    notes: Sequence[str] = ()  # what was left out


def read_pairs(source: Source, outputs: Source | None = None) -> PairsFile:
    """From a two-column table, a pronouncing dictionary (.dict), or two files whose lines match."""
    name = name_of(source)
    if outputs is not None:
        return PairsFile(_checked(_matching_lines(source, outputs), name))
    if suffix_of(source) == ".dict":
        return PairsFile(_checked(_dictionary(source), name))
    table = parse_table(_with_plain_quotes_kept(read_bytes(source), name), name, header="absent", max_rows=MOST_PAIRS)
    notes = [f"The line “{title[:60]}” was taken for a title and left out." for title in table.skipped]
    return PairsFile(_checked(_table_rows(table), name), notes)


def read_sequences(source: Source) -> list[str]:
    """One sequence a line. Empty lines are passed over."""
    name = name_of(source)
    lines = _lines(source, 2 * MOST_SEQUENCES)
    for number, line in enumerate(lines, start=1):
        _require_short(f"{name}, line {number}", line)
    sequences = [line for line in lines if line]
    if not sequences:
        raise InputError(f"{name} is empty. Put one sequence on each line.")
    if len(sequences) > MOST_SEQUENCES:
        raise InputError(f"{name} is over the limit of {MOST_SEQUENCES:,} sequences. Split it, or use heedmap batch.")
    return sequences


def _table_rows(table: Table) -> Iterable[Row]:
    columns = [table.text(column) for column in table.columns]
    # Both cells must be names, since a word list may well begin with "word" or "input".
    first = [
        key_of(cell[:50]) for cell in (table.columns if table.has_header else next(zip(*columns, strict=True), ()))
    ]
    named = [[at for at, key in enumerate(first) if key in names] for names in (SOURCE_NAMES, OUTPUT_NAMES)]
    has_names = all(len(found) == 1 for found in named)
    if not has_names and len(columns) != 2:
        count = "one column" if len(columns) == 1 else f"{len(columns)} columns"
        raise InputError(
            f"{table.name} has {count}. Give two, with a tab between source and output, "
            "or a header that names the columns source and output."
        )
    sources, outputs = (columns[found[0]] for found in named) if has_names else columns
    skipped = not table.has_header and (has_names or (set(first) <= LANGUAGES and first[0] != first[1]))
    return ((table.where(row), sources[row], outputs[row]) for row in range(skipped, len(table)))


def _with_plain_quotes_kept(content: bytes, name: str) -> bytes:
    """Corpora put a tab between sentences and quote nothing, so there an opening quotation mark is text."""
    if b'"' not in content or b"\t" not in content or content.startswith((b"PK\x03\x04", b"PAR1", b"\xd0\xcf")):
        return content
    rows = [line.split("\t") for line in _split_lines(decode(content, name), name, 2 * MOST_PAIRS)]
    opened = (cell for row in rows for cell in map(str.strip, row) if cell.startswith('"'))
    if all(map(_QUOTED_CELL.fullmatch, opened)) or any(len(row) == 1 and row[0].strip() for row in rows[1:]):
        return content
    return "\n".join("\t".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows).encode()


def _matching_lines(sources: Source, outputs: Source) -> Iterable[Row]:
    left, right = _lines(sources, MOST_PAIRS), _lines(outputs, MOST_PAIRS)
    if len(left) != len(right):
        raise InputError(
            f"{name_of(sources)} has {len(left):,} lines and {name_of(outputs)} has {len(right):,}. Make them match."
        )
    return ((f"Line {number}", *pair) for number, pair in enumerate(zip(left, right, strict=True), start=1))


def _dictionary(source: Source) -> Iterable[Row]:
    """A word and then its sounds. `word(2)` is an alternative, and `#` or `;;;` starts a comment."""
    name = name_of(source)
    for number, line in enumerate(_lines(source, MOST_PAIRS), start=1):
        if line and not line.startswith((";;;", "# ")):
            word, sounds, *_ = [*line.partition(" #")[0].split(maxsplit=1), ""]
            yield f"{name}, line {number}", re.sub(r"\(\d+\)$", "", word), sounds


def _checked(rows: Iterable[Row], name: str) -> list[Pair]:
    pairs = []
    for where, source, output in rows:
        if bool(source) != bool(output):
            raise InputError(f"{where} has no {'output' if source else 'source'}. Fill it in or remove the line.")
        if source:
            pairs.append(Pair(_require_short(where, source), _require_short(where, output)))
    if not pairs:
        raise InputError(f"{name} holds no pairs. Put a source and its output on each line.")
    return pairs


def _require_short(where: str, text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{where} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it.")
    return text


def _lines(source: Source, most: int) -> list[str]:
    return [line.strip() for line in _split_lines(read_text(source), name_of(source), most)]


def _split_lines(text: str, name: str, most: int) -> list[str]:
    lines = _LINE_END.split(text.removeprefix("\ufeff").removesuffix("\x1a").rstrip(), maxsplit=most)
    if len(lines) > most:
        raise InputError(f"{name} is over the limit of {most:,} lines. Split it.")
    return lines
