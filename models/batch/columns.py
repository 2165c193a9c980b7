"""Which of a data set's columns are which arguments of `explain`, and from one row's values to an item.

The same rules serve every format. A stream's first records stand in for its table.
"""

import ast
import json
import os
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.cells import cell_text, marks_shown, parse_number
from heedmap.models.data.files.reading import NO_OPTIONS, ReadOptions, listed
from heedmap.models.data.files.roles import (
    ColumnRoles,
    Role,
    holds_numbers,
    holds_words,
    is_row_number,
    is_saved_index,
    match_roles,
    sample,
)
from heedmap.models.data.files.source import parse_json
from heedmap.models.data.files.tables import Table, key_of

if TYPE_CHECKING:
    from heedmap.models.core.model import Model


LABEL_NAMES = ("label", "labels", "answers", "answer", "target", "reference", "truth", "ground truth", "outcome")
_GENERATED = ("output", "target", "reference")  # such a label is kept as it is written, since it may itself be JSON
OUTPUT = "output"  # the argument that is explained in place of what the model would write
_OUTPUT_SETTINGS = ("token", "contrast", "against", "span", "max_tokens")  # rows with these are calls of `explain`
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LONGEST_SLICE, _LONGEST_WRITTEN = 200, 100_000
SLICES = "Slices to group by: "

_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""", re.DOTALL)
_ARRAY_WRAPPING = re.compile(r"array\(|,\s*(shape=\(0,\),\s*)?dtype=\w+\)|(?<=\])\)")


@dataclass(frozen=True)
class Item:
    """One input of a batch. Stored fingerprints are of these fields, in this order."""

    id: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`
    label: Any = None  # the right answer, where it is known
    slices: Mapping[str, str] = field(default_factory=dict)  # whatever else describes the input, to group by
    error: str | None = None  # why the input could not even be read


@dataclass(frozen=True)
class Signature:
    """The arguments of a model's `explain`, for a process that may not hold the model."""

    task: str
    fields: Mapping[str, Argument]
    any_name: bool = False  # it takes arguments of any name
    defaults: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: "Model[Any, Any]") -> "Signature":
        return cls(model.task, model.arguments, model.takes_any_input, model.defaults)

    @classmethod
    def all_of(cls, model: "Model[Any, Any]") -> "list[Signature]":
        """Its own first."""
        return [cls.of(task) for task in model.tasks.values()]


def input_roles(arguments: Mapping[str, Argument]) -> list[Role]:
    """In the order in which they take columns: a link's `target` is one of its ends, and an `answer` is a label."""
    roles = {
        name: Role(
            name,
            (name, *argument.aliases),
            fits=_fits(argument),
            label=f"Forced {name} column" if argument.forces_output else "",
        )
        for name, argument in arguments.items()
        if name not in ("id", "label")
    }
    last = [roles.pop(name) for name in list(roles) if arguments[name].holds_truth]
    label = Role("label", LABEL_NAMES, "the right answers", label="Right answer column")
    return [*roles.values(), label, *last, Role("id")]


def main_roles(arguments: Mapping[str, Argument]) -> list[Role]:
    """Those that a page offers pickers for. The rest are settings, which columns of their own names fill."""
    texts = (name for name, argument in arguments.items() if argument.text or argument.holds_truth)
    main = {*list(arguments)[:1], *texts, "id", "label"}
    return [role for role in input_roles(arguments) if role.name in main]


@dataclass(frozen=True)
class _Layout:
    """A record, which stands for all that have the same names."""

    names: tuple[str, ...]
    record: Mapping[str, Any] = field(compare=False)


class RecordReader:
    """Settles the roles of a table's columns, and then makes items of its rows. Raises a Question for a doubt.

    Args:
        base: Where relative paths start. It is None for an upload, which may name no path.
        shared: The arguments that every item gets from elsewhere.
    """

    def __init__(
        self, signature: Signature, table: Table, options: ReadOptions, base: Path | None, shared: Collection[str]
    ) -> None:
        self.arguments, self.any_name, self.base, self.shared = signature.fields, signature.any_name, base, shared
        self.options, passed_on = self._divided(options, table)
        columns = self._matched(table, self.options if table.columns else NO_OPTIONS)
        if table.columns:  # it has none if none of the first records could be read
            self._require_arguments(columns)
        self.roles = _roles_by_column(columns)
        given = {column: self.arguments[role] for column, role in self.roles.items() if role in self.arguments}
        notes = [
            f"The column {column!r} is explained as it is given, in place of the model's own {argument.name}."
            for column, argument in given.items()
            if argument.forces_output
        ]
        indexes = [column for column in columns.unused if not column.isidentifier() and is_saved_index(table, column)]
        others = [column for column in columns.unused if column not in indexes]
        if self.any_name:
            columns.fill("arguments", *others)
        elif others:
            notes.append(f"{SLICES}{listed(others)}.")
        self.reading = replace(columns.reading(notes), unused=[*indexes, *columns.dismissed])
        self.unused = {*self.reading.unused, *options.unused}
        self._settled = {*self.roles, *self.unused, *(() if self.any_name else others)}
        # Where the source has a column of documents, a row that leaves it blank has none, as when a search found none.
        documents = [one.name for one in given.values() if one.lists_texts and one.name not in shared]
        self.defaults: dict[str, Any] = {name: [] for name in documents} | passed_on.arguments()
        numeric = [column for column, argument in given.items() if argument.type in (int, float)]
        self.decimal_marks = marks_shown(text for column in numeric for text in sample(table, column))
        self._roles_in = lru_cache(1000)(self._match_record)  # a stream may have new names on every line

    def item(self, position: int, record: Any, place: str) -> Item:
        """`record` may be the error that reading it gave. A bad one gives an item with an error."""
        if isinstance(record, InputError):
            return Item(str(position), error=str(record))
        if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
            error = f'{place} is not an object of named arguments. Write it as {{"name": value}}.'
            return Item(str(position), error=error)
        roles = self._roles_in(_Layout(tuple(record), record))
        record = {name: value for name, value in record.items() if name not in self.unused and not _is_blank(value)}
        known = {roles[name]: value for name, value in record.items() if name in roles}
        others = {name: value for name, value in record.items() if name not in roles}
        item_id, label = cell_text(known.pop("id", position)), known.pop("label", None)
        try:
            if twice := [name for name in others if key_of(name) in map(key_of, roles)]:
                raise InputError(f"{place} gives {twice[0]!r} twice, in two spellings. Keep one.")
            is_generated = any(role == "label" and key_of(name) in _GENERATED for name, role in roles.items())
            label = label if is_generated and isinstance(label, str) else _label_in(label)
            if self.any_name:
                known, others = known | others, {}
            arguments = {name: self._value(name, value) for name, value in known.items()}
        except InputError as error:
            return Item(item_id, error=str(error))
        slices = {name: _slice(value) for name, value in others.items()}
        return Item(item_id, {**self.defaults, **arguments}, label, slices)

    def _divided(self, options: ReadOptions, table: Table) -> tuple[ReadOptions, ReadOptions]:
        """Those about this table, and the part of `columns=` that can only be about the files which its rows name."""
        given = {*self.shared, *options.columns}
        files = (one for one in self.arguments.values() if one.names_file)
        if "columns" not in self.arguments or not any(one.name in given or table.find(one.name) for one in files):
            return options, NO_OPTIONS
        known = {role.name for role in input_roles(self.arguments)}
        own = {role for role, names in options.chosen if role in known and all(map(table.find, names))}
        elsewhere = tuple(name for name in options.unused if not table.find(name))
        return options.only(own), ReadOptions(options.only(options.columns.keys() - own).chosen, unused=elsewhere)

    def _matched(self, table: Table, options: ReadOptions) -> ColumnRoles:
        # A role's own name outranks its other names. Between two of those, the user is asked.
        roles = [replace(role, ranked=bool(table.find(role.name))) for role in input_roles(self.arguments)]
        columns = match_roles(table, roles, options)
        for name, argument in self.arguments.items():
            takes_words = argument.choices and not (argument.choices_from or argument.names_file)
            column = columns.get(name)
            if takes_words and column and name not in options.columns and holds_numbers(table, column):
                columns.fill(name)  # a review's `score` is not the setting of that name, whose choices are words
        column = columns.get(OUTPUT)
        if column and columns.is_open("label") and OUTPUT not in options.columns:
            is_call = key_of(column) == OUTPUT and any(map(columns.get, _OUTPUT_SETTINGS))
            if not is_call:
                raise columns.question(
                    f"In {table.name}, {column!r} could hold the right answers, or outputs to explain.",
                    {
                        f"{column!r} holds the right answers, to mark the model's own by": {"label": column},
                        f"{column!r} holds outputs to explain in place of the model's own": {OUTPUT: column},
                    },
                )
        return columns

    def _require_arguments(self, columns: ColumnRoles) -> None:
        table, first = columns.table, next(iter(self.arguments), None)
        given = {name for name in self.arguments if columns.get(name) and name != "label"}
        if first and not given and not self.any_name and first not in self.shared:
            doubt = (
                f"{table.name} has no column that this model takes, such as {first}. It has {listed(table.columns)}."
            )
            question = columns.unclear(doubt, first, columns.candidates(first), optional=False)
            if table.may_lack_header and self.options.header is None and not table.find("1"):
                headerless = {
                    f"The first row is data, and column {place} holds the {first}": {first: str(place)}
                    for place, column in enumerate(table.columns, 1)
                    if {first: column} in question.choices.values()
                }
                question = columns.question(doubt, {**question.choices, **headerless})
            raise question
        for name, argument in self.arguments.items():
            if argument.required and name not in (*given, *self.shared) and columns.candidates(name):
                columns.require(name)

    def _match_record(self, layout: _Layout) -> Mapping[str, str]:
        """The table's roles, unless this record has other names, as records may: it is then matched too."""
        record = layout.record
        roles = {name: role for name, role in self.roles.items() if name in record}
        if len(roles) == len(self.roles) and self._settled.issuperset(record):
            return roles
        cells = {name: np.array([cell_shown(value)], dtype=object) for name, value in record.items()}
        said = {role: [name for name in names if name in record] for role, names in self.options.chosen}
        said |= {role: [name] for name, role in roles.items()}
        options = replace(ReadOptions.of(said), unused=tuple(self.unused))
        return roles | _roles_by_column(self._matched(Table("a later input", cells, np.zeros(1)), options))

    def _value(self, name: str, value: Any) -> Any:
        """Text becomes what its argument takes. If it cannot, it stays text, and `explain` says what is wrong."""
        if (argument := self.arguments.get(name)) is None:
            return value
        if isinstance(value, str):
            if argument.lists_texts:
                return _texts_in(value)
            value = self._typed(value, argument.type)
        elif argument.text and isinstance(value, int | float):
            return cell_text(value)  # a review that is just "1984"
        return self._located(name, value, argument) if argument.names_file else value

    def _typed(self, text: str, kind: type) -> Any:
        if kind is bool:
            return _TRUTH.get(text.casefold(), text)
        if kind in (int, float) and pd.notna(number := parse_number(text, self.decimal_marks)) and number is not None:
            return int(number) if number.is_integer() else number
        if kind in (dict, list):
            with suppress(InputError):
                return parse_json(text)
        return text

    def _located(self, name: str, value: Any, argument: Argument) -> Any:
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


def cell_shown(value: Any) -> str:
    """A value of any kind as a table's cell. A tensor or a table of events is only named."""
    if value is None or isinstance(value, str | int | float):
        return cell_text(value)[:_LONGEST_SLICE]
    return reprlib.repr(value) if isinstance(value, list | dict) else type(value).__name__


def _fits(argument: Argument) -> Callable[[Table, str], bool]:
    is_text = argument.text or argument.names_file
    return holds_words if is_text else lambda table, column: not is_row_number(table, column)


def _roles_by_column(columns: ColumnRoles) -> dict[str, str]:
    return {column: role for role, named in columns.filled.items() for column in named}


def _is_blank(value: Any) -> bool:
    """An empty cell, as each format has it."""
    return value is None or value is pd.NA or (isinstance(value, str | float) and (value == "" or value != value))


def _slice(value: Any) -> str:
    return (json.dumps(value, default=str) if isinstance(value, list | dict | bool) else str(value))[:_LONGEST_SLICE]


def _label_in(value: Any) -> Any:
    """SQuAD's own ways to list answers, and a list of them that was saved in a table's cell, become a list of texts."""
    if isinstance(value, str):
        return _written_answers(value) if value.startswith(("[", "{")) else value.strip()
    value = value["text"] if isinstance(value, Mapping) and "text" in value else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [answer.get("text", answer) if isinstance(answer, Mapping) else answer for answer in value]
    return value


def _texts_in(cell: str) -> Any:
    """The documents that a table's cell lists, as JSON or as pandas saves a list. Any other cell is one text."""
    if cell in ("null", "None"):
        return []
    parsed = _parsed(cell) if cell.startswith("[") else None
    is_listed = isinstance(parsed, list) and all(isinstance(one, str | dict | None) for one in parsed)
    return parsed if is_listed else cell


def _written_answers(text: str) -> Any:
    """Text that only looks like a list, such as `[1]` or `[laughs]`, stays as it is."""
    parsed = _parsed(text) if len(text) <= _LONGEST_WRITTEN else None
    answers = _label_in(parsed) if isinstance(parsed, list | dict) else None
    if isinstance(answers, str) or (isinstance(answers, list) and all(isinstance(one, str) for one in answers)):
        return answers
    if "answer_start" in text:
        raise InputError(f"The answers {text[:60]!r} cannot be read. Write them as JSON, or give the answer alone.")
    return text


def _parsed(text: str) -> Any:
    """JSON, or a value as Python and NumPy print it."""
    with suppress(InputError):
        return parse_json(text)
    pieces = _STRING.split(text)
    # NumPy puts no comma between strings, which Python would then join into one.
    pieces[::2] = [_ARRAY_WRAPPING.sub("", piece) if piece.strip() else "," for piece in pieces[::2]]
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval("".join(pieces))
    return None
