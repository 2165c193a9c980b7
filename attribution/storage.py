"""Writing files without loss: a crash leaves the old content or the new, and no output replaces an input or a model."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from heedmap.attribution.errors import InputError

# No reader takes these from a folder, so they may be kept beside its data and written again.
_DRAWING_SUFFIXES = (".html", ".htm", ".svg", ".png", ".pdf")
_WEIGHTS_FILE = re.compile(r".*\.safetensors|pytorch_model.*\.bin")
_MODEL_FILE = re.compile(
    rf"{_WEIGHTS_FILE.pattern}|(heedmap|.*config|.*\.index|.*tokens(_map)?)\.json|(tokenizer|vocab|merges)\.\w+"
)


def write_atomically(path: Path, content: bytes) -> None:
    write_together({path: content})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Every file is on the disk before any is put in place. A replaced file keeps its mode and symbolic links."""
    partials: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with _failure_reported(path):
                target = _replaceable(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                partials[target] = _partial_in(target.parent)
                with partials[target].open("wb") as file:
                    if target.exists():  # before the content, which a private file must never show to others
                        shutil.copymode(target, partials[target])
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        for target, partial in partials.items():
            with _failure_reported(target):
                partial.replace(target)
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()


def require_writable(path: Path) -> None:
    """Refuse now what `write_atomically` would refuse after the work. Nothing is left on the disk."""
    with _failure_reported(path):
        nearest = next(folder for folder in _replaceable(path).parents if folder.exists())
        # Not `tempfile`, which on Windows takes a refusal for a clash of names and tries again without end.
        trial = _partial_in(nearest)
        trial.touch(exist_ok=False)
        trial.unlink()


def require_safe_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a file that cannot be written, or that would replace one of `inputs`, a model or a batch.

    An input that is a folder stands for the data files under it.
    """
    require_writable(path)
    target = path.resolve()
    for source in inputs:
        if target == source.resolve() or (target.exists() and source.exists() and target.samefile(source)):
            raise InputError(f"Writing {path} would destroy the input {source.name}. Choose another name.")
        if target.exists() and is_data_file(target) and source.resolve() in target.parents:
            raise InputError(f"{path} is already in the input folder {source}. Choose a place outside it.")
    if target.exists() and _MODEL_FILE.fullmatch(target.name) and holds_weights(target.parent):
        raise InputError(f"Writing {path} would destroy the model in that folder. Choose another name.")
    if target.exists() and (batch := _batch_holding(target)):
        raise InputError(f"Writing {path} would destroy the batch in {batch}. Choose another name.")


def existing_paths(values: Iterable[object]) -> list[Path]:
    """The files and folders that some of `values` name, on their own or in a list."""
    singles = (single for value in values for single in (value if isinstance(value, list | tuple) else [value]))
    # Path.exists raises for a text that is too long to be a name.
    return [Path(name) for name in singles if isinstance(name, str | os.PathLike) and os.path.exists(name)]  # noqa: PTH110


def is_data_file(path: Path) -> bool:
    """Whether a reader of the folder that holds `path` may read it."""
    return path.is_file() and not path.name.startswith(".") and path.suffix.lower() not in _DRAWING_SUFFIXES


def holds_weights(folder: Path) -> bool:
    return any(_WEIGHTS_FILE.fullmatch(file.name) for file in folder.glob("*"))


def _batch_holding(file: Path) -> Path | None:
    folder = file.parent.parent if file.match("part-*.parquet") else file.parent
    is_its_own = file.name in ("batch.json", "findings.json") or folder != file.parent
    return folder if is_its_own and (folder / "results").is_dir() and (folder / "batch.json").is_file() else None


def _partial_in(folder: Path) -> Path:
    """The leading dot hides an unfinished file from readers of a Parquet folder."""
    return folder / f".{uuid.uuid4().hex}.partial"


def _replaceable(path: Path) -> Path:
    """The file behind any symbolic link. A rename would replace even a device or a read-only file."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        cause = "read-only" if target.is_file() else "a folder" if target.is_dir() else "not a plain file"
        raise InputError(f"Cannot write {path}: it is {cause}. Choose another place.")
    return target


@contextmanager
def _failure_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
