"""A user's file, from a path or an upload, as bytes, text or JSON."""

import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MAX_FILE_BYTES, MAX_JSON_DEPTH, MAX_UNPACKED_BYTES, MEGABYTE
from heedmap.models.data.files.signatures import refuse_known_binary

# Tried in order, after any byte-order mark. A statistical detector misreads short files, even valid UTF-8.
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
CONTROL_CODES = re.compile("[\0\x81\x8d\x8f\x90\x9d]")  # what a binary file, or another encoding, leaves
NAME_ENCODING = "name its code page with encoding="
PACKED_SUFFIXES = (".gz", ".xz")


@dataclass(frozen=True)
class Upload:
    """A file that is in memory. Its name is only a label and never opened."""

    name: str
    content: bytes = field(repr=False)


class UnclearEncoding(InputError):
    """A file that may be text, in an encoding that its user must name."""


Source = str | os.PathLike[str] | Upload


def name_of(source: Source) -> str:
    return source.name if isinstance(source, Upload) else Path(source).name


def suffix_of(source: Source) -> str:
    """The format's suffix in lower case: `.csv` for `Labs.CSV.gz`."""
    name = PurePath(name_of(source).lower())
    return PurePath(name.stem).suffix if name.suffix in PACKED_SUFFIXES else name.suffix


def read_bytes(source: Source) -> bytes:
    """The file's content, unpacked if it is gzip or xz."""
    name = name_of(source)
    try:
        size = len(source.content) if isinstance(source, Upload) else Path(source).stat().st_size
        if size > MAX_FILE_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_FILE_BYTES // MEGABYTE} MB. Split it.")
        content = source.content if isinstance(source, Upload) else Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    if not content.startswith((b"\x1f\x8b", b"\xfd7zXZ")):
        return content
    try:
        # Measured before it is kept, so that a small file that unpacks hugely costs no memory.
        with _unpacking(content) as stream:
            stream.seek(MAX_UNPACKED_BYTES)
            if stream.read(1):
                raise _too_large_unpacked(name)
        with _unpacking(content) as stream:
            return stream.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} is a damaged compressed file ({error}). Copy it again.") from error


def decode(content: bytes, name: str = "The file", encoding: str | None = None) -> str:
    return text_and_encoding(content, name, encoding)[0]


def text_and_encoding(content: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the encoding that it was read in: the given one, or else the first of the usual ones that fits."""
    from bs4 import UnicodeDammit  # here, so that the models run where only torch's own libraries are installed

    refuse_known_binary(content, name)
    if encoding is not None:
        require_encoding(encoding)
        try:
            return content.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeError as error:
            raise UnclearEncoding(f"{name} is not text in {encoding} ({error}). Give another encoding.") from error
    if not content:
        return "", ENCODINGS[0]
    guess = UnicodeDammit(content, user_encodings=ENCODINGS)
    if 0 < (guess.unicode_markup or "").count("\0") < len(content) // 50:  # too few for UTF-16 or a binary file
        line = str(guess.unicode_markup).partition("\0")[0].count("\n") + 1
        raise InputError(f"{name}, line {line}, has a NUL character, so it is damaged or is not text. Save it again.")
    if guess.unicode_markup is None or CONTROL_CODES.search(guess.unicode_markup):
        raise UnclearEncoding(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, {NAME_ENCODING}, or save it as UTF-8."
        )
    return guess.unicode_markup, str(guess.original_encoding)


def require_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise UnclearEncoding(f"Unknown encoding {encoding!r}. Give one such as cp1251 or shift_jis.") from None


def encoding_notes(name: str, used: str, given: str | None) -> list[str]:
    """Any bytes pass for Windows-1252, so only the user can tell whether they were."""
    if given is not None or used.startswith("utf"):
        return []
    return [f"{name} is not UTF-8, and was read as Windows-1252. If its letters look wrong, {NAME_ENCODING}."]


def read_text(source: Source, encoding: str | None = None) -> str:
    return decode(read_bytes(source), name_of(source), encoding)


def parse_json(text: str, name: str = "The file") -> Any:
    too_deep = InputError(f"{name} is nested more than {MAX_JSON_DEPTH} levels deep, which is over the limit.")
    try:
        data = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON ({error}).") from error
    level = [data]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return data
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep


def read_json(source: Source, encoding: str | None = None) -> Any:
    return parse_json(read_text(source, encoding), name_of(source))


def open_zip(content: bytes, name: str = "The file") -> zipfile.ZipFile:
    """A zip file (.docx, .xlsx and .npz are too) whose unpacked size is within the limit."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(f"{name} is damaged, or is not the kind of file that its name says.") from error
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise _too_large_unpacked(name)
    return archive


def _unpacking(content: bytes) -> gzip.GzipFile | IO[bytes]:
    packed = io.BytesIO(content)
    return gzip.GzipFile(fileobj=packed) if content.startswith(b"\x1f\x8b") else lzma.LZMAFile(packed)


def _too_large_unpacked(name: str) -> InputError:
    return InputError(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // MEGABYTE} MB. Split it.")
