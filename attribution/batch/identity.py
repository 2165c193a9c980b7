"""Which runs may share a folder: those whose rows mean the same."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from heedmap.attribution.batch.folder import FORMAT, MANIFEST, Batch, part_files
from heedmap.attribution.batch.items import HASHED
from heedmap.attribution.errors import InputError

# Before a manifest recorded its `defaults`, these methods' values and every verdict had other definitions.
REDEFINED = ("auto", "key_masking")


class OtherSettings(InputError):
    """A folder holds results that were made with other settings. The message says which call would resume it."""

    def __init__(self, folder: Path, had: Mapping[str, Any], extra: list[str]) -> None:
        super().__init__(folder, had, extra)
        self.folder, self.had, self.extra = folder, had, extra

    def __str__(self) -> str:
        return self.told(lambda name, value: f"{name}={json.dumps(value) if isinstance(value, str) else value}", ", ")

    def told(self, spelt: Callable[[str, Any], str], separator: str) -> str:
        """The message, with each setting spelt as a keyword or as a flag."""
        hashed = [name for name, value in self.had.items() if str(value).startswith(HASHED)]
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

    An earlier one in which every input failed, as after a misspelt setting, is replaced.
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
        if earlier is None and any([*folder.glob("results/[!.]*"), *part_files(folder)]):
            raise InputError(f"{folder} holds results that are not a batch's. Choose another folder.")
        if earlier and any(part.failed < part.rows for _, part in earlier.sound_parts()):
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
    return batch


def _former_defaults(batch: Batch, today: Mapping[str, str]) -> dict[str, str]:
    """Of a batch that did not record them. Its results say what they were made with."""
    found: dict[str, str] = {}
    for first, part in batch.sound_parts():
        for row in batch.rows(first, with_explanations=batch.has_explanations(first, part)):
            if row["verdict"] or row["method"] in REDEFINED:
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
