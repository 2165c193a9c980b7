"""From one input's named values, however its file held them, to an item."""

import json
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from heedmap.attribution.batch.items import Item
from heedmap.attribution.errors import InputError
from heedmap.models.batch.answers import label_in, texts_in
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.tables import key_of
from heedmap.models.family import Field

LABEL_ALIASES = ("labels", "answers", "target", "reference", "truth", "outcome")
GENERATED = ("output", "target", "reference")  # such a label is kept as it is written, since it may itself be JSON
LONGEST_SLICE = 200


@dataclass(frozen=True)
class RecordReader:
    """How the records of one source become items."""

    arguments: Mapping[str, Field]  # what `explain` takes
    open_ended: bool = False  # the model takes arguments of any name
    base: Path | None = None  # where relative paths start; None for an upload, which may name no path
    chosen: Mapping[str, str | None] = field(default_factory=dict)  # the user's own name for a role, or none
    defaults: Mapping[str, Any] = field(default_factory=dict)  # arguments for every item that does not give them
    is_sheet: bool = False  # there, `output` is a data set's column; in a record, it is the argument of that name

    def choosing(self, chosen: Mapping[str, str | None]) -> "RecordReader":
        return replace(self, chosen=chosen)

    @property
    def aliases(self) -> dict[str, Sequence[str]]:
        """Other names for the same thing. One counts only where the proper name is absent and is no argument."""
        return {name: argument.aliases for name, argument in self.arguments.items()} | {"label": LABEL_ALIASES}

    def meanings(self, names: Collection[str]) -> dict[str, str]:
        """Those of `names` that mean `id`, `label` or an argument, by the user's choice or in any letter case."""
        chosen = {name: role for role, name in self.chosen.items() if name is not None and name in names}
        names = [name for name in names if name not in chosen]
        proper = {key_of(role): role for role in (*self.arguments, "id", "label") if role not in self.chosen}
        roles = {name: proper[key_of(name)] for name in names if key_of(name) in proper}
        for role, aliases in self.aliases.items():
            others = [name for name in names if key_of(name) in map(key_of, aliases) and name not in roles]
            if others and role not in (*self.chosen, *roles.values()):
                roles[others[0]] = role
        if "label" not in (*self.chosen, *roles.values()):  # in a data set, an answer is the right one
            truths = [name for name, argument in self.arguments.items() if argument.holds_truth]
            truths = [name for name in truths if self.is_sheet or name not in GENERATED]
            roles = {name: "label" if role in truths else role for name, role in roles.items()}
        for role, count in Counter(roles.values()).items():
            if count > 1:
                twice = listed([name for name in roles if roles[name] == role])
                raise InputError(f"{role!r} is given twice, by {twice}. Keep one, or choose one with columns=.")
        return chosen | roles

    def item(self, position: int, record: Any, place: str) -> Item:
        """`record` may be the error that reading it gave."""
        own_id = record.get(self.chosen.get("id", "id")) if isinstance(record, Mapping) else None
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
        item_id, label = str(known.pop("id", position)), known.pop("label", None)
        is_generated = any(role == "label" and key_of(name) in GENERATED for name, role in meanings.items())
        label = label if is_generated and isinstance(label, str) else label_in(label)
        if self.open_ended:
            known, others = known | others, {}
        arguments = {name: self._located(name, value) for name, value in known.items()}
        return Item(
            item_id, {**self.defaults, **arguments}, label, {name: _slice(value) for name, value in others.items()}
        )

    def _located(self, name: str, value: Any) -> Any:
        argument = self.arguments.get(name)
        if argument and argument.lists_texts and isinstance(value, str):
            return texts_in(value)
        if not argument or not argument.names_file:
            return value
        if isinstance(value, str) and value.strip().lower() in argument.choices:
            return value
        if isinstance(value, list) and value and all(isinstance(file, str | os.PathLike) for file in value):
            return [self._path(name, file) for file in value]
        if not isinstance(value, list | dict):
            return self._path(name, value)
        if argument.type is list:
            return value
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


def _slice(value: Any) -> str:
    return (json.dumps(value, default=str) if isinstance(value, list | dict | bool) else str(value))[:LONGEST_SLICE]
