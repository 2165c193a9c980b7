"""Going on with a folder that an earlier run wrote.

Two runs may share a folder only if their rows mean the same, which the manifest decides. Then each stored row is
compared with its input by a fingerprint, to find the work that is left.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, METHODS, Checking, MethodChoice
from heedmap.attribution.errors import InputError
from heedmap.attribution.recording import own_code, recorded
from heedmap.attribution.storage import existing_paths, is_data_file
from heedmap.models.batch.columns import SUPPORT, Item
from heedmap.models.batch.folder import FORMAT, MANIFEST, Batch, Part, Row, is_waiting, storable
from heedmap.models.batch.labels import LABEL_NUMBERS

_HASHED = "sha256:"  # starts what a manifest holds for an argument that is not a plain value
_METHOD_CODE = "method_sha256"  # of a Captum class that the user wrote
# Before a manifest recorded its `defaults`, these methods' values and every verdict had other definitions.
_REDEFINED = ("auto", "key_masking")
_SMALLEST_PART, LARGEST_PART, _LARGEST_CHECKED_PART = 8, 128, 16

# Given inputs by position and their stored rows, the positions of those that the model must explain again.
Recheck = Callable[[Mapping[int, Item], Sequence[Row]], Collection[int]]


@dataclass(frozen=True)
class Settings:
    """What a run was asked for."""

    task: str
    method: MethodChoice = DEFAULT_METHOD
    check: Checking = DEFAULT_CHECK
    heads: str = "sample"  # which inputs get head importance, which costs a pass of its own
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`, for every input that gives none
    defaults: Mapping[str, str] = field(default_factory=dict)  # the model's, where neither gives a baseline or a score
    file_arguments: Collection[str] = ()  # the arguments whose text is a path

    def given_to(self, item: Item) -> dict[str, Any]:
        return {name: value for name, value in {**self.arguments, **item.arguments}.items() if name != LABEL_NUMBERS}

    def as_json(self, item: Item) -> str | None:
        try:
            return json.dumps(self.given_to(item))
        except TypeError:  # a data frame, a graph or a patient's record
            return None

    def recorded(self) -> dict[str, Any]:
        """As a manifest has them."""
        arguments = {
            name: value if isinstance(value, str | int | float | None) else _HASHED + fingerprint([value])
            for name, value in self.arguments.items()
        }
        if method_options := self.arguments.get("method_options"):  # which may hold objects
            arguments["method_options"] = _HASHED + fingerprint([recorded(dict(sorted(method_options.items())))])
        chosen = {"method": recorded(self.method), "check": self.check, "heads": self.heads}
        chosen |= {_METHOD_CODE: fingerprint(code)} if (code := own_code(self.method)) else {}
        return chosen | {"arguments": arguments, "defaults": self.defaults}


class OtherSettings(InputError):
    """A folder holds results that were made with other settings. The message says which call would resume it."""

    def __init__(self, folder: Path, had: Mapping[str, Any], extra: list[str]) -> None:
        super().__init__(folder, had, extra)
        self.folder, self.had, self.extra = folder, had, extra

    def __str__(self) -> str:
        def keyword(name: str, value: Any) -> str:
            is_class = name == "method" and value not in METHODS
            return f"{name}={json.dumps(value) if isinstance(value, str) and not is_class else value}"

        return self.told(keyword, ", ")

    def told(self, spelt: Callable[[str, Any], str], separator: str) -> str:
        """The message, with each setting spelt as a keyword or as a flag."""
        hashed = [name for name, value in self.had.items() if str(value).startswith(_HASHED)]
        plain = separator.join(spelt(name, value) for name, value in self.had.items() if name not in hashed)
        steps = [f"give {plain}"] if plain else []
        steps += [f"give the {name} that it had" for name in hashed] + [f"leave out {name}" for name in self.extra]
        return (
            f"{self.folder} holds results made with other settings. To resume it, {' and '.join(steps)} "
            "(or choose another folder)."
        )


@contextmanager
def claimed(folder: Path, manifest: Mapping[str, Any]) -> Iterator[Batch]:
    """A new batch, or the earlier one with the same settings, which no other run can write to meanwhile.

    An earlier one in which no input was explained, as after a misspelt setting, is replaced.
    """
    manifest = json.loads(json.dumps({"format": FORMAT, **manifest, "finished": False}))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    with lock:
        batch = Batch(folder, manifest)
        earlier = Batch.open(folder) if (folder / MANIFEST).exists() else None
        if earlier is None and any([*folder.glob("results/[!.]*"), *batch.part_files()]):
            raise InputError(f"{folder} holds results that are not a batch's. Choose another folder.")
        if earlier and any(part.explained for _, part in earlier.sound_parts()):
            batch = _resumed(earlier, manifest)
        else:
            batch.delete_parts()
            batch.updated()
        for leftover in folder.glob("*/.*.partial"):
            leftover.unlink()
        yield batch


def _resumed(batch: Batch, wanted: Mapping[str, Any]) -> Batch:
    """The earlier batch, if new rows would mean what its own do. A missing argument stands for its default."""
    if any(batch.manifest[name] != wanted[name] for name in ("format", "task", "weights_sha256")):
        raise InputError(
            f"{batch.folder} holds results made with other weights ({batch.manifest['model']}). Choose another folder."
        )
    if "defaults" not in batch.manifest:
        batch = replace(batch, manifest={**batch.manifest, "defaults": _former_defaults(batch, wanted["defaults"])})
    if SUPPORT in wanted["defaults"]:  # a batch that names no support model was checked by none
        defaults = {SUPPORT: "none", **batch.manifest["defaults"]}
        batch = replace(batch, manifest={**batch.manifest, "defaults": defaults})
    had, now = (
        {name: run[name] for name in ("method", "check", "heads")} | run["defaults"] | run["arguments"]
        for run in (batch.manifest, wanted)
    )
    if asked := batch.manifest.get("question"):  # the answer to the question that stopped the run is welcome
        had.pop(asked, None)
        now.pop(asked, None)
    if had != now:
        differing = {name: value for name, value in had.items() if name not in now or now[name] != value}
        raise OtherSettings(batch.folder, differing, [name for name in now if name not in had])
    if batch.manifest.get(_METHOD_CODE) != wanted.get(_METHOD_CODE):
        raise InputError(
            f"{batch.folder} holds results of {had['method']} before it was edited. Choose another folder."
        )
    return batch


def _former_defaults(batch: Batch, today: Mapping[str, str]) -> dict[str, str]:
    """Of a batch that did not record them. Its results say what they were made with."""
    found: dict[str, str] = {}
    today = {name: value for name, value in today.items() if name != SUPPORT}
    for first, part in batch.sound_parts():
        for row in batch.rows(first, with_explanations=batch.has_explanations(first, part)):
            if row["verdict"] or row["method"] in _REDEFINED:
                what = "verdicts" if row["verdict"] else f"values of {row['method']}"
                raise InputError(
                    f"{batch.folder} holds an earlier release's {what}, which had another meaning, so no flags resume "
                    "it. It still opens and compares as it is. Choose another folder for a new run."
                )
            if row.get("explanation") and len(found) < len(today):
                given = json.loads(row["arguments"] or "{}").keys() - batch.manifest["arguments"].keys()
                used = json.loads(row["explanation"])["settings"]
                found = {name: used.get(name, today[name]) for name in today if name not in given} | found
    return {**today, **found}


@dataclass(frozen=True)
class Pending:
    """A part that is new, or of which some rows must be made again."""

    first: int
    items: dict[int, Item]  # those to explain, by position
    fingerprint: str
    row_fingerprints: Sequence[str]
    is_predicted: bool = False  # its rows are stored, and these inputs wait for their explanation


class Planner:
    """Compares a run's inputs with what its folder holds."""

    def __init__(self, batch: Batch, settings: Settings, recheck: Recheck | None, *, keeps_waiting: bool) -> None:
        """A row that waits for its explanation is pending, unless a later reading of the inputs will come for it."""
        self.batch, self.settings, self.recheck, self.keeps_waiting = batch, settings, recheck, keeps_waiting
        # An answer holds for the inputs that came before its question too, so they are explained again with it.
        self.answered = sorted(filter(None, {*batch.manifest.get("answered", ()), batch.manifest.get("question")}))
        self._digests = cache(_digests)  # a file is read once in a run

    def parts(self, items: Iterable[Item]) -> Iterator[Part | Pending]:
        """Each part, done or pending. None is pending before every stored row has been compared with its input."""
        stored, held = dict(self.batch.sound_parts()), []
        divided = self._divided(iter(items), stored)
        for first, some in divided if stored else ():
            part = self._compared(first, some, stored.get(first))
            if isinstance(part, Pending):
                held.append(part)
            else:
                yield part
            if first == next(reversed(stored)):
                break
        self.batch.delete_parts(keep=stored)
        yield from held
        for first, some in divided:
            yield self._compared(first, some, None)

    def waiting(self, items: Iterable[Item], positions: Set[int]) -> Iterator[Pending]:
        """The inputs at these positions, read again after `parts` has been through them all."""
        stored, last = dict(self.batch.sound_parts()), max(positions)
        for first, some in self._divided(iter(items), stored):
            if first > last:
                return
            if wanted := {position: item for position, item in enumerate(some, first) if position in positions}:
                had = stored[first].row_fingerprints or ()
                if any(had[position - first] != self._fingerprint(item) for position, item in wanted.items()):
                    raise InputError("The inputs changed during the run. Run the same again to bring it up to date.")
                yield Pending(first, wanted, stored[first].fingerprint, had, is_predicted=True)

    def _divided(self, items: Iterator[Item], stored: Mapping[int, Part]) -> Iterator[tuple[int, list[Item]]]:
        """Each part's first position and its inputs. Stored parts keep their bounds."""
        first, starts = 0, sorted(stored, reverse=True)
        largest = _LARGEST_CHECKED_PART if self.settings.check else LARGEST_PART
        while True:
            # Small parts come first, so that a short run has something to resume and to share among workers.
            size, needs_all = min(max(first // 2, _SMALLEST_PART), largest), bool(starts)
            if first in stored:
                size = stored[starts.pop()].rows
            elif starts:  # a lost part is filled in, and no further
                size = min(size, starts[-1] - first)
            some = list(islice(items, size))
            if needs_all and len(some) < size:
                raise self._other_inputs(f"it has more than these {first + len(some):,}")
            if not some:
                return
            yield first, some
            first += len(some)

    def _compared(self, first: int, items: Sequence[Item], stored: Part | None) -> Part | Pending:
        every, row_fingerprints = dict(enumerate(items, first)), list(map(self._fingerprint, items))
        whole = Pending(first, every, fingerprint(items), row_fingerprints)
        if stored is None:
            return whole
        if stored.row_fingerprints is not None:
            is_same = [had == has for had, has in zip(stored.row_fingerprints, row_fingerprints, strict=True)]
        else:  # such a part says neither which row has changed, nor what a named file held
            is_whole = stored.fingerprint == whole.fingerprint and not self.answered
            is_same = [is_whole and not self._files(item) for item in items]
        changed = {position for position in every if not is_same[position - first]}
        has_explanations = self.batch.has_explanations(first, stored)
        redoes_waiting = stored.waiting and not self.keeps_waiting
        is_read = changed or self.recheck or redoes_waiting
        rows = self.batch.rows(first, with_explanations=has_explanations) if is_read else []
        changed |= {row["position"] for row in rows if redoes_waiting and is_waiting(row)}
        for row in rows:
            if row["position"] in changed and row["method"]:
                self._require_same_input(row, every[row["position"]])
        if not has_explanations:
            return whole
        if self.recheck and (kept := [row for row in rows if row["position"] not in changed]):
            changed.update(self.recheck(every, kept))
        return replace(whole, items={position: every[position] for position in sorted(changed)}) if changed else stored

    def _require_same_input(self, row: Row, item: Item) -> None:
        """An explained input may have a new label, record or file content. With another id or text it is another."""

        def asked_for(arguments: str | None) -> object:
            given = json.loads(arguments or "null")
            meant = given and self.batch.manifest["defaults"] | given
            return meant and {name: value for name, value in meant.items() if name not in self.answered}

        now = self.settings.as_json(item)
        if row["id"] != storable(item.id) or item.error or asked_for(row.get("arguments", now)) != asked_for(now):
            cause = f"cannot be read: {item.error}" if item.error else "is not the one that was explained"
            raise self._other_inputs(f"input {row['position'] + 1:,}, {row['id'][:40]!r}, {cause}")

    def _other_inputs(self, cause: str) -> InputError:
        remedy = "Give the same inputs, or choose another folder."
        return InputError(f"{self.batch.folder} holds results for other inputs ({cause}). {remedy}")

    def _fingerprint(self, item: Item) -> str:
        """With the content of the files that it names, and the answers that earlier results may lack."""
        answers = [(name, value) for name, value in self.settings.arguments.items() if name in self.answered]
        return fingerprint([item, *map(self._digests, self._files(item)), *answers])[:16]

    def _files(self, item: Item) -> list[Path]:
        given, naming = self.settings.given_to(item), self.settings.file_arguments
        return existing_paths(
            value for name, value in given.items() if name in naming or isinstance(value, os.PathLike)
        )


def _digests(path: Path) -> list[tuple[str, str]]:
    files = sorted(filter(is_data_file, path.glob("*"))) if path.is_dir() else [path] if path.is_file() else []
    return [(file.name, _file_digest(file)) for file in files]


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # the input's own row reports it
        return ""


def fingerprint(values: Iterable[Any]) -> str:
    """Equal for equal content, in any process."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, default=_plain).encode())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, pd.DataFrame):
        return [list(map(str, value.columns)), pd.util.hash_pandas_object(value.astype(str), index=False).to_numpy()]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return array.tolist() if array.dtype == object else [array.shape, array.tobytes()]
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {str(name): part for name, part in (value if isinstance(value, Mapping) else value.to_dict()).items()}
    if hasattr(value, "__dataclass_fields__"):
        return [getattr(value, name) for name in value.__dataclass_fields__]
    return repr(value)
