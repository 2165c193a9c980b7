"""JSON Lines and Parquet, read a few records at a time so that a file of any size fits."""

import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from heedmap.attribution.errors import InputError, Question
from heedmap.models.data.files.nested import unpadded
from heedmap.models.data.files.source import (
    ENCODINGS,
    MAX_UNPACKED_BYTES,
    MEGABYTE,
    Source,
    Upload,
    decode,
    name_of,
    parse_json,
    read_bytes,
    refuse_known_binary,
)
from heedmap.models.data.files.tables import COMMENT_STARTS

MAX_LINE = 20 * MEGABYTE
_START_BYTES = 4096
_ROWS_AT_ONCE = 128
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}

_UNDECODED = re.compile("[\udc80-\udcff]")  # the bytes that "surrogateescape" stands in for


def json_lines(source: Source, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """Each line's place and its value, or the InputError that says why it has none."""
    for number, line in filled_lines(source, encoding):
        place = f"{name_of(source)}, line {number},"
        try:
            if len(line) > MAX_LINE:
                raise InputError(f"{place} is over the limit of {MAX_LINE // MEGABYTE} MB. Split it.")
            yield place, parse_json(_mended(line, place, encoding).rstrip().removesuffix(","), place)
        except Question:
            raise  # which is about the whole file
        except InputError as error:
            yield place, error


def filled_lines(source: Source, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """A line over the limit comes cut, still over it, so that it costs no memory and the next can be read."""
    name = name_of(source)
    try:
        with ExitStack() as opened:
            stream: Any = io.BytesIO(read_bytes(source)) if isinstance(source, Upload) else Path(source).open("rb")  # noqa: SIM115
            opened.enter_context(stream)
            if unpack := _UNPACKERS.get(_start(stream)[:2]):
                stream = opened.enter_context(unpack(stream))
            refuse_known_binary(start := _start(stream), name)
            has_mark = start.startswith((b"\xff\xfe", b"\xfe\xff"))
            usual = "utf-16" if has_mark else "utf-16-le" if start[1:2] == b"\0" else "utf-8-sig"
            text = io.TextIOWrapper(stream, encoding or usual, errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    yield number, line
                    while line and not line.endswith("\n"):
                        line = text.readline(MAX_LINE)
                elif (content := line.strip().strip("\ufeff\x1a")) and not content.startswith(COMMENT_STARTS):
                    yield number, content
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}. Check the file.") from error


def encoding_of(source: Source, lines: int) -> str:
    """What the first `lines` are read in where no encoding is given."""
    is_unicode = not any(_UNDECODED.search(line) for _, line in islice(filled_lines(source), lines))
    return ENCODINGS[0] if is_unicode else ENCODINGS[1]


def parquet_records(source: Source) -> tuple[list[str], int, Iterator[dict[str, Any]]]:
    """The columns, the number of rows, and the rows with their lists whole, as Hugging Face data sets need."""
    with _opened(source) as file:
        columns, facts = file.schema_arrow.names, file.metadata
        if any(facts.row_group(at).total_byte_size > MAX_UNPACKED_BYTES for at in range(facts.num_row_groups)):
            raise InputError(
                f"{name_of(source)} has a row group over the limit of {MAX_UNPACKED_BYTES // MEGABYTE} MB. "
                "Write it again with smaller ones."
            )

    def records() -> Iterator[dict[str, Any]]:
        with _opened(source) as file:
            for rows in file.iter_batches(_ROWS_AT_ONCE):
                for row in rows.to_pylist(maps_as_pydicts="lossy"):
                    yield {column: unpadded(value) for column, value in row.items()}

    return columns, facts.num_rows, records()


def _start(stream: Any) -> bytes:
    start = stream.read(_START_BYTES)
    stream.seek(0)
    return start


def _mended(line: str, place: str, encoding: str | None) -> str:
    """A line that was not UTF-8 is decoded again, as any other file would be."""
    if not _UNDECODED.search(line):
        return line
    if encoding:
        raise InputError(f"{place} is not text in {encoding}. Give another encoding.")
    return decode(line.encode(errors="surrogateescape"), place)


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(pa.BufferReader(source.content) if isinstance(source, Upload) else source) as file:
            yield file
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name_of(source)} is a damaged Parquet file. Write it again.") from error
