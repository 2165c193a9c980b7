"""From one input's named values, however its file held them, to an item."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from heedmap.attribution.batch.items import Item
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.tables import key_of
from heedmap.models.family import Field

LABEL_ALIASES = ("labels", "answers", "target", "reference", "truth", "outcome")
LONGEST_SLICE = 200


@dataclass(frozen=True)
class Reading:
    """How the records of one source become items."""

    arguments: Mapping[str, Field]  # what `explain` takes
    open_ended: bool = False  # the model takes arguments of any name
    base: Path | None = None  # where relative paths start; None for an upload, which may name no path

    @property
    def aliases(self) -> dict[str, Sequence[str]]:
        """Other names for the same thing. One counts only where the proper name is absent and is no argument."""
        return {name: field.aliases for name, field in self.arguments.items()} | {"label": LABEL_ALIASES}

    def meanings(self, names: Collection[str]) -> dict[str, str]:
        """Those of `names` that mean `id`, `label` or an argument, in any letter case."""
        proper = {key_of(name): name for name in (*self.arguments, "id", "label")}
        found = {name: proper[key_of(name)] for name in names if key_of(name) in proper}
        for meaning, aliases in self.aliases.items():
            others = [name for name in names if key_of(name) in aliases and name not in found]
            if others and meaning not in found.values():
                found[others[0]] = meaning
        if "label" not in found.values():  # in a data set, an answer is the right one, not the one to explain
            truths = [name for name, field in self.arguments.items() if field.holds_truth]
            found = {name: "label" if meaning in truths else meaning for name, meaning in found.items()}
        if len(set(found.values())) < len(found):
            twice = next(one for one in found.values() if list(found.values()).count(one) > 1)
            raise InputError(f"{twice!r} is given twice. Keep one.")
        return found

    def item(self, position: int, record: Any, place: str) -> Item:
        """`record` may be the error that reading it gave."""
        own_id = record.get("id") if isinstance(record, Mapping) else None
        try:
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
                raise InputError(f'{place} is not an object of named arguments. Write it as {{"name": value}}.')
            return self._item(position, {name: value for name, value in record.items() if value is not None})
        except InputError as error:
            return Item(str(position if own_id is None else own_id), error=str(error))

    def _item(self, position: int, record: Mapping[str, Any]) -> Item:
        meanings = self.meanings(record)
        known = {meanings[name]: value for name, value in record.items() if name in meanings}
        others = {name: value for name, value in record.items() if name not in meanings}
        item_id, label = str(known.pop("id", position)), _label(known.pop("label", None))
        if self.open_ended:
            known, others = known | others, {}
        arguments = {name: self._located(name, value) for name, value in known.items()}
        return Item(item_id, arguments, label, {name: _slice(value) for name, value in others.items()})

    def _located(self, name: str, value: Any) -> Any:
        field = self.arguments.get(name)
        if not field or not field.names_file or (isinstance(value, str) and value.strip().lower() in field.choices):
            return value
        if isinstance(value, list) and value and all(isinstance(file, str | os.PathLike) for file in value):
            return [self._path(name, file) for file in value]
        if not isinstance(value, list | dict):
            return self._path(name, value)
        try:
            return pd.DataFrame(value)
        except (ValueError, TypeError) as error:
            raise InputError(f"`{name}` must be a path, or a list of objects that are its table's rows.") from error

    def _path(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if self.base is None:
            raise InputError(f"An upload cannot name a file as its `{name}`. Use `heedmap batch` for that.")
        return str(self.base / value) if os.path.exists(self.base / value) else value  # noqa: PTH110


def _label(label: Any) -> Any:
    """SQuAD's own ways to list answers are reduced to their texts."""
    label = label["text"] if isinstance(label, Mapping) and "text" in label else label
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list):
        return [one.get("text", one) if isinstance(one, Mapping) else one for one in label]
    return label


def _slice(value: Any) -> str:
    return (json.dumps(value, default=str) if isinstance(value, list | dict | bool) else str(value))[:LONGEST_SLICE]
