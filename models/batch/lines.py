"""JSON Lines, read one line at a time, so that a file of any size fits."""

import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MEGABYTE
from heedmap.models.data.files.source import Source, Upload, decode, name_of, parse_json, read_bytes

MAX_LINE = 20 * MEGABYTE
UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}


def json_lines(source: Source) -> Iterator[tuple[str, Any]]:
    """Each line's place and its value, or the InputError that says why it has none."""
    for number, line in filled_lines(source):
        place = f"{name_of(source)}, line {number},"
        try:
            if len(line) > MAX_LINE:
                raise InputError(f"{place} is over the limit of {MAX_LINE // MEGABYTE} MB. Split it.")
            yield place, parse_json(_mended(line, place).rstrip().removesuffix(","), place)
        except InputError as error:
            yield place, error


def filled_lines(source: Source) -> Iterator[tuple[int, str]]:
    """A line over the limit comes cut, still over it, so that it costs no memory and the next can be read."""
    name = name_of(source)
    try:
        with ExitStack() as opened:
            stream: Any = io.BytesIO(read_bytes(source)) if isinstance(source, Upload) else Path(source).open("rb")  # noqa: SIM115
            opened.enter_context(stream)
            if unpack := UNPACKERS.get(_start(stream)):
                stream = opened.enter_context(unpack(stream))
            start = _start(stream)
            wide = "utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-16-le" if start[1:] == b"\0" else None
            text = io.TextIOWrapper(stream, wide or "utf-8-sig", errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    yield number, line
                    while line and not line.endswith("\n"):
                        line = text.readline(MAX_LINE)
                elif content := line.strip().strip("\ufeff\x1a"):
                    yield number, content
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}. Check the file.") from error


def _start(stream: Any) -> bytes:
    start = stream.read(2)
    stream.seek(0)
    return start


def _mended(line: str, place: str) -> str:
    """A line that was not UTF-8 is decoded again, as any other file would be."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return decode(line.encode(errors="surrogateescape"), place)
    return line
