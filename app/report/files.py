"""Writing results as HTML, JSON, CSV or a figure, and reading JSON back."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from heedmap.app.figures.blocks import Block, Heading, Note
from heedmap.app.report import FIGURE_VIEWS
from heedmap.app.report.document import document
from heedmap.app.report.figure import FIGURE_SUFFIXES, figure, require_browser
from heedmap.app.report.spreadsheet import values_csv
from heedmap.app.views.attention import Word, attention_figure
from heedmap.app.views.experiments import BeforeAndAfter
from heedmap.app.views.inside import inner_results, inside_section
from heedmap.app.views.registry import view_of
from heedmap.app.views.result import summary, whole
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.errors import InputError, require_choice, require_whole
from heedmap.attribution.explanation import Explanation, HeadChoice
from heedmap.attribution.storage import require_safe_output, write_atomically
from heedmap.models.core.registry import display_of, task_named
from heedmap.models.data.files.source import Source, read_json
from heedmap.models.text.spans import LEVELS

if TYPE_CHECKING:
    from heedmap.models.batch.folder import Batch

SUFFIXES = (".html", ".json", ".csv", *FIGURE_SUFFIXES)


@dataclass(frozen=True)
class Entry:
    """A result as it goes into a report: as it was being looked at, and with the user's note."""

    result: Explanation
    target: int = 0
    heads: HeadChoice = ()
    note: str = ""
    level: str = "words"
    word: Word | None = None  # whose attention is painted on the text
    what_if: BeforeAndAfter | None = None
    title: str = ""  # by default, its input


def export(
    result: "Explanation | Sequence[Explanation] | Batch",
    path: str | os.PathLike[str],
    *,
    target: int = 0,
    heads: HeadChoice = (),
    notes: Sequence[str] = (),
    title: str | None = None,
    view: str = "evidence",
    level: str = "words",
) -> Path:
    """Write a report (`.html`), data (`.json`, `.csv`) or a figure (`.svg`, `.png`, `.pdf`).

    Args:
        result: What `explain` returned, or a list of results for one file. A JSON file holds only one. A batch
            gives its summary report, or as `.csv` its table of inputs.
        path: The file to write, whose ending chooses the format. A figure needs Chromium, Chrome or Edge.
        target: Which of the result's targets to draw, such as a token of a generated output, counted from 0.
        heads: Attention heads to draw, and to keep in full in JSON. Each is (name of the maps, layer, head),
            counted from 0.
        notes: A note of your own for each result.
        title: The heading of a report or a figure.
        view: What a figure shows: "evidence", "details", "attention" or "inside".
        level: Whether text is painted by "words", "tokens" or "sentences".

    Returns:
        The path that was written.

    Example:
        >>> result = heedmap.load("qanet").explain("When did it open?", "It opened in 1932.")
        >>> heedmap.export(result, "why.html", notes=["The year decides it."])
    """
    if not isinstance(result, Explanation | Iterable):
        return _export_batch(result, Path(path), title)
    results = [result] if isinstance(result, Explanation) else list(result)
    suffix = suffix_for(path)
    if not results or not all(isinstance(one, Explanation) for one in results) or len(notes) > len(results):
        raise InputError("export takes a result of explain, or a list of them with at most one note each.")
    require_whole("target", target, 0, min(len(one.targets) for one in results) - 1)
    require_choice("view", view, FIGURE_VIEWS)
    require_choice("level", level, LEVELS)
    padded = [*notes, *[""] * (len(results) - len(notes))]
    entries = [Entry(one, target, heads, note, level) for one, note in zip(results, padded, strict=True)]
    require_safe_output(Path(path), [file for explained in results for file in explained.input_files])
    write_atomically(Path(path), contents(entries, suffix, title, view))
    return Path(path)


def read(path: Source) -> Explanation:
    """The explanation in a JSON export. It needs no model, and can be shown and exported again.

    Args:
        path: A file that `export` wrote. A damaged one raises InputError, which names the key at fault.

    Example:
        >>> result = heedmap.read("why.json")
        >>> heedmap.export(result, "why.html")
    """
    result = Explanation.from_dict(read_json(path))
    for shown in (result, *inner_results(result)):
        display_of(shown)  # refuses one that lacks what its task's views read
    return result


def suffix_for(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot tell a format from {Path(path).name!r}. End the name in {', '.join(SUFFIXES)}.")
    if suffix in FIGURE_SUFFIXES:
        require_browser()
    return suffix


def contents(entries: Sequence[Entry], suffix: str, title: str | None = None, view: str = "evidence") -> bytes:
    """A file of the format that `suffix` names."""
    if suffix in FIGURE_SUFFIXES:
        blocks: list[Block] = [Heading(title)] if title else []
        for entry in entries:
            blocks += [*_note(entry), *_figure_blocks(entry, view)]
        return figure(blocks, suffix)
    if suffix == ".csv":
        return values_csv([entry.result for entry in entries])
    if suffix == ".html":
        return _report(entries, title).encode(errors="replace")
    if len(entries) > 1:
        raise InputError("A JSON file holds one result. Export each on its own, or all of them as .html or .csv.")
    return json.dumps(entries[0].result.to_dict(entries[0].heads), allow_nan=False).encode()


def made_with(result: Explanation) -> str:
    return f"{task_named(result.task).title} · {result.model} · {title_of(result.method)}"


def _export_batch(batch: object, path: Path, title: str | None) -> Path:
    # Imported here, since a single result needs neither pandas nor Arrow.
    from heedmap.app.views.dataset import listing_csv, summary_report
    from heedmap.models.batch.folder import Batch
    from heedmap.models.batch.summary import Summary

    if not isinstance(batch, Batch):
        raise InputError(f"export takes a result of explain, a list of them or a batch, not {type(batch).__name__}.")
    if (suffix := path.suffix.lower()) not in (".html", ".csv"):
        raise InputError(f"A batch cannot be written as {path.name!r}. End the name in .html or .csv.")
    batch.require_safe_output(path)
    summary = Summary.of(batch)
    write_atomically(path, listing_csv(summary) if suffix == ".csv" else summary_report(summary, title).encode())
    return path


def _note(entry: Entry) -> list[Block]:
    return [Note(entry.note, "remark")] if entry.note.strip() else []


def _figure_blocks(entry: Entry, view: str) -> list[Block]:
    result, target = entry.result, entry.target
    if view == "evidence":
        return summary(result, target, entry.level)
    if view == "attention":
        blocks = attention_figure(result, entry.heads, target)
    else:
        blocks = inside_section(result, target) if view == "inside" else view_of(result).details(target)
    if not blocks:
        raise InputError(f"This result has no {view} to draw. Export its evidence instead.")
    return blocks


def _report(entries: Sequence[Entry], title: str | None) -> str:
    def name(entry: Entry) -> str:
        return entry.title or view_of(entry.result).input_name()

    def blocks(entry: Entry) -> list[Block]:
        shown = whole(entry.result, entry.target, entry.heads, entry.level, entry.word, entry.what_if)
        return [Note(made_with(entry.result)), *_note(entry), *shown]

    if len(entries) == 1:
        only = entries[0]
        return document(title or f"Heedmap · {name(only)}", [(name(only) if title else "", blocks(only))])
    sections = [(f"{number}. {name(entry)}", blocks(entry)) for number, entry in enumerate(entries, start=1)]
    return document(title or "Heedmap report", sections)
