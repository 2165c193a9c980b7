"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from heedmap.attribution.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    # The leading dot hides an unfinished file from readers of a Parquet folder.
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        with suppress(OSError):
            partial.unlink()
