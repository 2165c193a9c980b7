"""The files in an item's folder. A model's is a checkpoint, and a run's is a batch."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heedmap.app.report.files import Entry, contents, read
from heedmap.app.views.what_if import BeforeAndAfter
from heedmap.app.workspace.store import Item
from heedmap.attribution.errors import InputError
from heedmap.attribution.storage import write_atomically

RESULT = "result.json"  # an ordinary export
SHOWN = "shown.json"  # how the result was being looked at
LOSSES = "losses.json"  # beside a checkpoint
VECTORS = "vectors.txt"
SUFFIXES = {"model": ".zip", "run": ".zip", "vectors": ".txt", "entry": ".json"}


def write_entry(folder: Path, entry: Entry) -> None:
    shown = {
        "target": entry.target,
        "heads": list(entry.heads),
        "level": entry.level,
        "word": entry.word,
        "what_if": entry.what_if and entry.what_if.to_dict(),
    }
    write_atomically(folder / RESULT, contents([entry], ".json"))
    write_atomically(folder / SHOWN, json.dumps(shown).encode())


def read_entry(item: Item) -> Entry:
    with _damage_reported(item):
        shown = json.loads((item.folder / SHOWN).read_bytes())
        return Entry(
            read(item.folder / RESULT),
            shown["target"],
            [tuple(head) for head in shown["heads"]],
            item.note,
            shown["level"],
            shown["word"] and tuple(shown["word"]),
            shown["what_if"] and BeforeAndAfter.from_dict(shown["what_if"]),
            item.name,
        )


def read_losses(item: Item) -> dict[str, list[list[float]]]:
    """Each curve's points, as [epoch, loss]."""
    with _damage_reported(item):
        return dict(json.loads((item.folder / LOSSES).read_bytes()))


def as_one_file(item: Item) -> bytes:
    """For downloading. Its name ends in `SUFFIXES[item.kind]`."""
    with _damage_reported(item):
        if item.kind in ("entry", "vectors"):
            return (item.folder / (RESULT if item.kind == "entry" else VECTORS)).read_bytes()
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            for path in sorted(item.folder.rglob("[!.]*")):
                files.write(path, path.relative_to(item.folder))
        return archive.getvalue()


@contextmanager
def _damage_reported(item: Item) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"“{item.name}” cannot be read from {item.folder}: {error}") from error
