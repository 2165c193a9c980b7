"""The workspace's folder: an SQLite index, and under `items/` a folder of ordinary files for each thing kept.

An item is written under `drafts/`, and is moved and indexed only when it is whole. Every call opens the index afresh,
so any thread, and any number of servers, may use one folder.
"""

import io
import itertools
import json
import os
import shutil
import sqlite3
import time
import uuid
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import platformdirs
from filelock import FileLock, Timeout

from heedmap.app.report.files import Entry, contents, read
from heedmap.app.views.experiments import BeforeAndAfter
from heedmap.attribution.errors import InputError
from heedmap.attribution.storage import write_atomically

FORMAT = 1
HOME_VARIABLE = "HEEDMAP_HOME"
INDEX = "workspace.sqlite"
DAYS_IN_BIN = 7
LONGEST_NAME = 120

Kind = Literal["model", "run", "vectors", "entry"]

_TABLES = (
    """CREATE TABLE items (
        id TEXT PRIMARY KEY CHECK (id NOT GLOB '*[^0-9a-f]*' AND id != ''),
        kind TEXT NOT NULL,
        task TEXT NOT NULL,
        name TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        details TEXT NOT NULL,
        note TEXT NOT NULL DEFAULT '',
        created REAL NOT NULL,
        removed REAL
    )""",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
_LISTED = "SELECT * FROM items WHERE kind = IFNULL(:kind, kind) AND (:removed OR removed IS NULL) ORDER BY rowid"
_TO_THE_BIN = "UPDATE items SET removed = ? WHERE id = ? AND removed IS NULL"

RESULT = "result.json"  # an ordinary export
SHOWN = "shown.json"  # how the result was being looked at
LOSSES = "losses.json"  # beside a checkpoint
VECTORS = "vectors.txt"
SUFFIXES = {"model": ".zip", "run": ".zip", "vectors": ".txt", "entry": ".json"}


@dataclass(frozen=True)
class Item:
    """A row of the index, and the folder that holds the thing itself."""

    id: str
    kind: Kind
    task: str
    name: str
    fingerprint: str  # of what it was made from
    details: Mapping[str, Any] = field(compare=False)
    note: str
    created: float
    removed: float | None  # when it went into the bin
    folder: Path


@dataclass
class Draft:
    """An item that is being written. Its writer fills `folder`, and may add to `details`."""

    folder: Path
    details: dict[str, Any] = field(default_factory=dict)
    succeeds: str | None = None  # the id of an item that it goes on from, which gives up its name and goes to the bin

    @property
    def id(self) -> str:
        return self.folder.name


def default_folder() -> Path:
    named = os.environ.get(HOME_VARIABLE)
    return Path(named).expanduser().absolute() if named else platformdirs.user_data_path("heedmap", appauthor=False)


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, or else "name (2)", "name (3)" and so on."""
    numbered = (f"{name} ({number})" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in taken)


@dataclass(frozen=True)
class Workspace:
    """Reading creates nothing: the folder appears with the first thing that is kept."""

    folder: Path

    def items(self, kind: Kind | None = None, *, removed: bool = False) -> list[Item]:
        """Oldest first. `removed` includes those in the bin."""
        with self._index() as index:
            rows = index.execute(_LISTED, {"kind": kind, "removed": removed}).fetchall()
            return [
                Item(**{**row, "details": json.loads(row["details"]), "folder": self._folder_of(row["id"])})
                for row in rows
            ]

    @contextmanager
    def adding(self, kind: Kind, task: str, name: str, fingerprint: str = "") -> Iterator[Draft]:
        """The item is kept if the block ends well. Otherwise, even after a crash, nothing of it is listed."""
        draft = Draft(self.folder / "drafts" / uuid.uuid4().hex)
        with self._index(writing=True):  # a workspace that cannot take the item says so before the work begins
            draft.folder.parent.mkdir(exist_ok=True)
            lock = _lock_of(draft.folder).acquire()
            draft.folder.mkdir()
        try:
            with lock:
                yield draft
                self._keep(draft, kind, task, name, fingerprint)
        finally:
            _discard(draft.folder)

    def rename(self, item_id: str, name: str) -> None:
        if not name.strip():
            raise InputError("A name cannot be empty.")
        if len(name) > LONGEST_NAME:
            raise InputError(f"A name can have {LONGEST_NAME} characters, and this has {len(name):,}. Shorten it.")
        with self._index(writing=True) as index:
            _name(index, item_id, name)

    def annotate(self, item_id: str, note: str) -> None:
        with self._index(writing=True) as index:
            index.execute("UPDATE items SET note = ? WHERE id = ?", (note, item_id))

    def remove(self, item_id: str) -> None:
        """Into the bin, from which `restore` takes it back."""
        with self._index(writing=True) as index:
            index.execute(_TO_THE_BIN, (time.time(), item_id))

    def restore(self, item_id: str) -> None:
        with self._index(writing=True) as index:
            index.execute("UPDATE items SET removed = NULL WHERE id = ?", (item_id,))

    def erase(self, item_id: str) -> None:
        """For good, and only if it is still in the bin."""
        with self._index(writing=True) as index:
            if index.execute("DELETE FROM items WHERE id = ? AND removed IS NOT NULL", (item_id,)).rowcount:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._folder_of(item_id))

    def tidy(self) -> None:
        """Erase what has had its time in the bin, and the drafts of servers that crashed."""
        for item in self.items(removed=True):
            if item.removed and time.time() - item.removed > DAYS_IN_BIN * 24 * 3600:
                self.erase(item.id)
        for draft in self.folder.glob("drafts/*/"):
            with self._faults_reported(), suppress(Timeout):
                with _lock_of(draft).acquire(timeout=0):  # a living writer holds it
                    pass
                _discard(draft)

    def setting(self, name: str, default: str) -> str:
        with self._index() as index:
            row = index.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return str(row["value"]) if row else default

    def set(self, name: str, value: str) -> None:
        with self._index(writing=True) as index:
            index.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))

    def _keep(self, draft: Draft, kind: Kind, task: str, name: str, fingerprint: str) -> None:
        with self._index(writing=True) as index:
            index.execute(
                "INSERT INTO items (id, kind, task, name, fingerprint, details, created) VALUES (?, ?, ?, '', ?, ?, ?)",
                (draft.id, kind, task, fingerprint, json.dumps(draft.details), time.time()),
            )
            if earlier := index.execute("SELECT name FROM items WHERE id = ?", (draft.succeeds,)).fetchone():
                name = earlier["name"]
                _name(index, str(draft.succeeds), _shortened(f"Part of {name}"))
                index.execute(_TO_THE_BIN, (time.time(), draft.succeeds))
            _name(index, draft.id, _shortened(name))
            self._folder_of(draft.id).parent.mkdir(exist_ok=True)
            draft.folder.rename(self._folder_of(draft.id))

    def _folder_of(self, item_id: str) -> Path:
        return self.folder / "items" / item_id

    @contextmanager
    def _index(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. A workspace that has not been written to is read as an empty one in memory."""
        with self._faults_reported():
            if writing:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = self.folder / INDEX
            on_disk = writing or path.exists()
            with closing(sqlite3.connect(path if on_disk else ":memory:", timeout=30)) as index, index:
                index.row_factory = sqlite3.Row
                index.execute("PRAGMA secure_delete = ON")  # an erased note must not linger in the file
                # A reader that may have to make the tables needs the writer's lock from the start.
                index.execute("BEGIN IMMEDIATE" if writing or not _format_of(index) else "BEGIN")
                self._prepare(index)
                yield index

    def _prepare(self, index: sqlite3.Connection) -> None:
        version = _format_of(index)
        if version > FORMAT:
            raise InputError(
                f"The workspace in {self.folder} has format {version}, and this Heedmap reads up to {FORMAT}. "
                f"Upgrade Heedmap, or set {HOME_VARIABLE} to another folder."
            )
        if not version:
            for table in _TABLES:
                index.execute(table)
            index.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _faults_reported(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(
                f"Cannot use the workspace in {self.folder} ({cause}). Set {HOME_VARIABLE} to another folder."
            ) from error
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise InputError(
                f"The workspace's index, {self.folder / INDEX}, is damaged ({error}). Restore it from a backup, or "
                "move it away to start a new one. The files of your models, runs and results are in items/ beside it."
            ) from error


def write_entry(folder: Path, entry: Entry) -> None:
    """A report's entry: the result, and how it was being looked at."""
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


def _lock_of(draft: Path) -> FileLock:
    return FileLock(draft.with_suffix(".lock"))


def _discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.with_suffix(".lock").unlink()


def _shortened(name: str) -> str:
    """With room for a number."""
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 7]}…"


def _name(index: sqlite3.Connection, item_id: str, name: str) -> None:
    """Pickers tell things apart by name, so it is numbered if it is taken. A report may explain one input twice."""
    others = index.execute(
        "SELECT name FROM items WHERE id != ?1 AND kind != 'entry' AND kind = (SELECT kind FROM items WHERE id = ?1)",
        (item_id,),
    )
    unused = unused_name(" ".join(name.split()), {row["name"] for row in others})
    index.execute("UPDATE items SET name = ? WHERE id = ?", (unused, item_id))


def _format_of(index: sqlite3.Connection) -> int:
    return int(index.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def _damage_reported(item: Item) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"“{item.name}” cannot be read from {item.folder}: {error}") from error
