"""What goes into a batch: its inputs and its settings."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, Checking
from heedmap.attribution.storage import existing_paths, is_data_file

HASHED = "sha256:"  # starts what a manifest holds for an argument that is not a plain value
HEAD_CHOICES = ("sample", "all", "none")
HEAD_SAMPLE = 20  # the sample is the first 20 inputs and every 20th after them
# With the first among a batch's arguments, each input is patched from the one that it holds under the second.
PATCHING, CORRUPTED = "patching", "corrupted"
LABEL_NUMBERS = "label_numbers"  # among a batch's arguments, it is for marking and not for `explain`


@dataclass(frozen=True)
class Item:
    id: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`
    label: Any = None  # the right answer, where it is known
    slices: Mapping[str, str] = field(default_factory=dict)  # whatever else describes the input, to group by
    error: str | None = None  # why the input could not even be read


@dataclass(frozen=True)
class Settings:
    method: str = DEFAULT_METHOD
    check: Checking = DEFAULT_CHECK
    heads: str = "sample"  # which inputs get head importance, which costs a pass of its own
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`, for every input that gives none
    defaults: Mapping[str, str] = field(default_factory=dict)  # the model's, where neither gives a baseline or a score

    def given_to(self, item: Item) -> dict[str, Any]:
        return {name: value for name, value in {**self.arguments, **item.arguments}.items() if name != LABEL_NUMBERS}

    def wants_heads(self, position: int) -> bool:
        sampled = position < HEAD_SAMPLE or position % HEAD_SAMPLE == 0
        return self.heads == "all" or (self.heads == "sample" and sampled)


@dataclass(frozen=True)
class Fingerprints:
    """Of single inputs, with the content of the files that they name. A file is read once in a run."""

    settings: Settings
    file_arguments: Collection[str]  # the arguments whose text is a path
    answered: Collection[str] = ()  # the arguments that questions asked for, and that earlier results may lack
    _digests: dict[Path, list[tuple[str, str]]] = field(default_factory=dict)

    def of(self, item: Item) -> str:
        answers = [(name, value) for name, value in self.settings.arguments.items() if name in self.answered]
        return fingerprint([item, *map(self._digest, self.files_of(item)), *answers])[:16]

    def files_of(self, item: Item) -> list[Path]:
        given = {**self.settings.arguments, **item.arguments}
        return existing_paths(
            value for name, value in given.items() if name in self.file_arguments or isinstance(value, os.PathLike)
        )

    def _digest(self, path: Path) -> list[tuple[str, str]]:
        if path not in self._digests:
            files = sorted(filter(is_data_file, path.glob("*"))) if path.is_dir() else [path] if path.is_file() else []
            self._digests[path] = [(file.name, _file_digest(file)) for file in files]
        return self._digests[path]


def as_json(arguments: Mapping[str, Any]) -> str | None:
    try:
        return json.dumps(arguments)
    except TypeError:  # a data frame, a graph or a patient's record
        return None


def fingerprint(values: Iterable[Any]) -> str:
    """Equal for equal content, in any process."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, default=_plain).encode())
    return digest.hexdigest()


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # the input's own row reports it
        return ""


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
