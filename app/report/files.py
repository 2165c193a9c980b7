"""Writing results as HTML, JSON or CSV, and reading JSON back."""

import json
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from heedmap.app.figures.blocks import Block, Note
from heedmap.app.report.document import document
from heedmap.app.report.spreadsheet import values_csv
from heedmap.app.views.base import view_of
from heedmap.app.views.whole import whole
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.explanation import Explanation, HeadChoice
from heedmap.attribution.storage import write_atomically
from heedmap.models.data.files.source import Source, read_json

SUFFIXES = (".html", ".json", ".csv")


@dataclass(frozen=True)
class Entry:
    """A result as it goes into a report: with the target and heads to draw, and the user's note."""

    result: Explanation
    target: int = 0
    heads: HeadChoice = ()
    note: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


def export(
    result: Explanation | Sequence[Explanation],
    path: str | os.PathLike[str],
    *,
    target: int = 0,
    heads: HeadChoice = (),
    notes: Sequence[str] = (),
    title: str | None = None,
) -> Path:
    """Write `.html`, `.json` or `.csv`. Several results, each with its note, make one HTML report or one CSV file.

    `heads` are (name of the maps, layer, head), counted from 0: those to draw, and to keep in full in JSON.
    """
    results = [result] if isinstance(result, Explanation) else list(result)
    suffix = suffix_for(path)
    if not results or not all(isinstance(one, Explanation) for one in results) or len(notes) > len(results):
        raise InputError("export takes a result of explain, or a list of them with at most one note each.")
    require_whole("target", target, 0, min(len(one.targets) for one in results) - 1)
    padded = [*notes, *[""] * (len(results) - len(notes))]
    entries = [Entry(one, target, heads, note) for one, note in zip(results, padded, strict=True)]
    write_atomically(Path(path), contents(entries, suffix, title))
    return Path(path)


def read(path: Source) -> Explanation:
    """The explanation in a JSON export."""
    return Explanation.from_dict(read_json(path))


def suffix_for(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot tell a format from {Path(path).name!r}. End the name in {', '.join(SUFFIXES)}.")
    return suffix


def contents(entries: Sequence[Entry], suffix: str, title: str | None = None) -> bytes:
    if suffix == ".csv":
        return values_csv([entry.result for entry in entries])
    if suffix == ".html":
        return _report(entries, title).encode(errors="replace")
    if len(entries) > 1:
        raise InputError("A JSON file holds one result. Export each on its own, or all of them as .html or .csv.")
    return json.dumps(entries[0].result.to_dict(entries[0].heads), allow_nan=False).encode()


def _report(entries: Sequence[Entry], title: str | None) -> str:
    def name(result: Explanation) -> str:
        return f"{view_of(result.task).title}: {result.model}"

    def blocks(entry: Entry) -> list[Block]:
        note = [Note(entry.note, "remark")] if entry.note.strip() else []
        return [*note, *whole(entry.result, entry.target, entry.heads)]

    if len(entries) == 1:
        return document(title or f"Heedmap · {name(entries[0].result)}", [("", blocks(entries[0]))])
    sections = [(f"{at}. {name(entry.result)}", blocks(entry)) for at, entry in enumerate(entries, start=1)]
    return document(title or "Heedmap report", sections)
