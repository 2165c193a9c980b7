"""Which of a data set's columns are which arguments of `explain`, and from one row's values to an item.

The same rules serve every format. A stream's first records stand in for its table.
"""

import json
import os
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.models.batch import logs
from heedmap.models.batch.logs import EVERY_TURN, MESSAGES, TURN
from heedmap.models.core.registry import task_named
from heedmap.models.data.conversations import MESSAGE_FIELDS, REQUEST_FIELDS
from heedmap.models.data.files.cells import cell_text, marks_shown, parse_number
from heedmap.models.data.files.nested import as_data, field_of, holds_objects, is_conversation, nested_names, parsed
from heedmap.models.data.files.reading import NO_OPTIONS, ReadOptions, listed
from heedmap.models.data.files.roles import (
    ColumnRoles,
    Role,
    holds_numbers,
    holds_words,
    is_row_number,
    is_saved_index,
    match_roles,
    mostly,
    sample,
)
from heedmap.models.data.files.source import parse_json
from heedmap.models.data.files.tables import Column, Table, key_of

if TYPE_CHECKING:
    from heedmap.models.core.model import Model


LABEL_NAMES: tuple[str, ...] = (
    "label",
    "labels",
    "answers",
    "answer",
    "target",
    "reference",
    "truth",
    "ground truth",
    "outcome",
)
LABEL_NAMES += ("expected output",)
# Such a label is kept as it is written, since it may itself be JSON.
_GENERATED = ("output", "target", "reference", "expectedoutput")
SUPPORT = "support"  # the argument that names an entailment model
OUTPUT = "output"  # the argument that is explained in place of what the model would write
_OUTPUT_SETTINGS = ("token", "contrast", "against", "span", "max_tokens")  # rows with these are calls of `explain`
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LONGEST_SLICE, _LONGEST_WRITTEN = 200, 100_000
SLICES = "Slices to group by: "
_NESTING = re.compile(r"""\[?\{['".]|\[[\d,]+ messages\]""")  # the start of a cell that holds objects
_MOST_NESTED_NAMES, _RECORDS_SEARCHED = 100, 10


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
        defaults = model.defaults
        if SUPPORT in model.arguments:  # which the environment may set, so a batch must record it
            from heedmap.models.tasks.chat.support import support_model

            defaults |= {SUPPORT: support_model(None) or "none"}
        return cls(model.task, model.arguments, model.takes_any_input, defaults)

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
    return [*roles.values(), label, *last, Role("id", ("custom id",) * (MESSAGES in arguments))]


def main_roles(arguments: Mapping[str, Argument]) -> list[Role]:
    """Those that a page offers pickers for. The rest are settings, which columns of their own names fill."""
    texts = (name for name, argument in arguments.items() if argument.text or argument.holds_truth)
    main = {*list(arguments)[:1], *texts, MESSAGES, "id", "label"}
    return [role for role in input_roles(arguments) if role.name in main]


@dataclass(frozen=True)
class _Layout:
    """A record, which stands for all that have the same names."""

    names: tuple[str, ...]
    record: Mapping[str, Any] = field(compare=False)


class RecordReader:
    """Settles the roles of a table's columns, and then makes items of its rows. Raises a Question for a doubt.

    Args:
        first: The table's first records, whose nested fields count as columns too.
        base: Where relative paths start. It is None for an upload, which may name no path.
        shared: The arguments that every item gets from elsewhere.
    """

    def __init__(
        self,
        signature: Signature,
        table: Table,
        first: Sequence[Mapping[str, Any]],
        options: ReadOptions,
        base: Path | None,
        shared: Mapping[str, Any],
    ) -> None:
        self.arguments, self.any_name, self.base, self.shared = signature.fields, signature.any_name, base, shared
        self.is_log, (options, separator) = MESSAGES in self.arguments, _without_separator(options, table)
        # Nested fields by these names fill a role. Any others are only offered.
        self.dotted = [
            name for name in (*options.column_names, *(MESSAGE_FIELDS if self.is_log else ())) if "." in name
        ]
        whole, table = table, self._with_nested(table, first)
        self.options, passed_on = self._divided(options, table)
        columns = self._matched(table, first, self.options if table.columns else NO_OPTIONS)
        if table.columns:  # it has none if none of the first records could be read
            self._require_arguments(columns, first, signature.task)
        self.roles = _roles_by_column(columns)
        self.dotted += [name for name in self.roles if name not in whole.cells]  # as the file spells them
        given = {column: self.arguments[role] for column, role in self.roles.items() if role in self.arguments}
        notes = [
            f"The column {column!r} is explained as it is given. Where it is blank, the model's own {argument.name} is."
            for column, argument in given.items()
            if argument.forces_output
        ]
        if separator is None and (passage := columns.get("passage")) and whole.counts == "line":
            separator = logs.separator_of(columns, passage, sample(table, passage))
            notes += [f"“{separator}” divides the documents in {passage!r}."] * bool(separator)
        self.separator = separator or ""
        notes += [logs.NEXT_TURN] * (self.is_log and TURN not in shared and logs.some_end_unanswered(columns, first))
        spare = [name for name in columns.unused if name in whole.cells and not self._is_inside_role(name, self.roles)]
        indexes = [column for column in spare if not column.isidentifier() and is_saved_index(whole, column)]
        others = [column for column in spare if column not in indexes]
        if self.any_name:
            columns.fill("arguments", *others)
        elif others:
            notes.append(f"{SLICES}{listed(others)}.")
        self.reading = replace(columns.reading(notes), unused=[*indexes, *columns.dismissed])
        self.unused = {*self.reading.unused, *options.unused}
        self._settled = {*self.roles, *self.unused, *(() if self.any_name else columns.unused)}
        # Where the source has a column of documents, a row that leaves it blank has none, as when a search found none.
        documents = [one.name for one in given.values() if one.lists_texts and one.name not in shared]
        self.defaults: dict[str, Any] = {name: [] for name in documents} | passed_on.arguments()
        numeric = [column for column, one in given.items() if one.type in (int, float) and column in whole.cells]
        self.decimal_marks = marks_shown(text for column in numeric for text in sample(whole, column))
        self._roles_in = lru_cache(1000)(self._match_record)  # a stream may have new names on every line

    def items(self, position: int, record: Any, place: str) -> list[Item]:
        """One, or one for each of the assistant's turns. `record` may be the error that reading it gave."""
        item = self._item(position, record, place)
        if item.error or not self.is_log or item.arguments.get(TURN, self.shared.get(TURN)) != EVERY_TURN:
            return [item]
        try:
            turns = list(logs.turns_of(item.arguments))
        except InputError as error:
            return [Item(item.id, error=str(error))]
        slices = {**item.slices, "conversation": item.slices.get("conversation", item.id)}
        return [  # a label is the right answer to the conversation as it ends
            Item(f"{item.id}/turn-{turn[TURN]}", turn, item.label if turn is turns[-1] else None, slices)
            for turn in turns
        ]

    def _item(self, position: int, record: Any, place: str) -> Item:
        if isinstance(record, InputError):
            return Item(str(position), error=str(record))
        if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
            error = f'{place} is not an object of named arguments. Write it as {{"name": value}}.'
            return Item(str(position), error=error)
        nested = {name: field_of(record, name) for name in self.dotted if name not in record}
        record = {**record, **{name: value for name, value in nested.items() if value is not None}}
        roles = self._roles_in(_Layout(tuple(record), record))
        record = {name: value for name, value in record.items() if name not in self.unused and not _is_blank(value)}
        known = {roles[name]: value for name, value in record.items() if name in roles}
        rest = {name: value for name, value in record.items() if name not in roles and name not in nested}
        others = {name: value for name, value in rest.items() if not self._is_inside_role(name, roles)}
        item_id, label = cell_text(known.pop("id", position)), known.pop("label", None)
        try:
            if twice := [name for name in others if key_of(name) in map(key_of, roles)]:
                raise InputError(f"{place} gives {twice[0]!r} twice, in two spellings. Keep one.")
            self._require_nesting(record, place)
            self._require_documents(record, place)
            is_generated = any(role == "label" and key_of(name) in _GENERATED for name, role in roles.items())
            label = label if is_generated and isinstance(label, str) else _label_in(label)
            if self.any_name:
                known, others = known | others, {}
            arguments = {name: self._value(name, value) for name, value in known.items()}
            if self.is_log:
                column = next((name for name, role in roles.items() if role == MESSAGES), MESSAGES)
                arguments = logs.request_arguments(arguments, rest, column, self.options.columns)
        except InputError as error:
            return Item(item_id, error=str(error))
        slices = {name: _slice(value) for name, value in others.items()}
        return Item(item_id, {**self.defaults, **arguments}, label, slices)

    def _with_nested(self, table: Table, first: Sequence[Mapping[str, Any]]) -> Table:
        """Its first rows, with a further column for each nested field. A table that has none stays whole."""
        whole = (name for name, argument in self.arguments.items() if not argument.text and name != MESSAGES)
        skipped = set(map(key_of, (*whole, *LABEL_NAMES, "functions")))
        offered: dict[str, None] = {}
        for record in first[:_RECORDS_SEARCHED]:
            inside = {name: one for name, one in record.items() if isinstance(name, str)}
            usable = (name for name in nested_names(inside) if skipped.isdisjoint(map(key_of, name.split(".")[:-1])))
            offered |= dict.fromkeys(islice(usable, _MOST_NESTED_NAMES))
        decoded = [{name: as_data(one) for name, one in record.items()} for record in first]
        names = dict.fromkeys([*self.dotted, *islice(offered, _MOST_NESTED_NAMES)])
        found = {name: [field_of(record, name) for record in decoded] for name in names if name not in table.cells}
        cells = {name: as_cells(values) for name, values in found.items() if any(one is not None for one in values)}
        return replace(top := table.head(len(first)), cells={**top.cells, **cells}) if cells else table

    def _require_documents(self, record: Mapping[str, Any], place: str) -> None:
        """The model would go without one that lacks the named field, and the row would look like any other."""
        for name in (name for name, role in self.roles.items() if role == "passage" and name in self.dotted):
            way, _, field = name.rpartition(".")
            documents = field_of(record, way)
            if isinstance(documents, list) and any(isinstance(one, Mapping) and field not in one for one in documents):
                raise InputError(f"{place} has a document with no {field!r}, which would be left out.")

    def _require_nesting(self, record: Mapping[str, Any], place: str) -> None:
        """A cell that was cut short must not pass for one that has no such field."""
        for name in (name for name in self.roles if name in self.dotted and name not in record):
            column = name.partition(".")[0]
            if isinstance(cell := record.get(column), str) and cell != "null" and as_data(cell) is cell:
                raise InputError(f"{place} has no {name!r}, since its {column!r} is not valid JSON. Mend it.")

    def _is_inside_role(self, column: str, roles: Mapping[str, str]) -> bool:
        """Whether a field of it has a role, or it goes with the messages. It is then nothing to group by."""
        is_request = MESSAGES in roles.values() and column.rpartition(".")[2] in REQUEST_FIELDS
        return is_request or any(name.startswith(f"{column}.") for name in roles if name in self.dotted)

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

    def _matched(self, table: Table, first: Sequence[Mapping[str, Any]], options: ReadOptions) -> ColumnRoles:
        def values(column: str) -> list[Any]:
            return [value for record in first if not _is_blank(value := field_of(record, column))]

        # A role's own name outranks its other names. Between two of those, the user is asked.
        roles = [replace(role, ranked=bool(table.find(role.name))) for role in input_roles(self.arguments)]
        said = logs.with_known_columns(table, first, options) if self.is_log else options
        columns = match_roles(table, roles, said)
        for name, argument in sorted(self.arguments.items(), key=lambda pair: pair[0] != MESSAGES):
            if not (column := columns.get(name)) or name in options.columns:
                continue
            takes_words = argument.choices and not (argument.choices_from or argument.names_file)
            takes_text = argument.text and not argument.lists_texts and name not in (OUTPUT, "system")
            if takes_text and all(map(holds_objects, values(column) or [None])):
                del columns.filled[name]  # one of its fields may be the text
            elif takes_words and holds_numbers(table, column):
                columns.fill(name)  # a review's `score` is not the setting of that name, whose choices are words
            elif self.is_log and logs.is_by_chance(name, columns, values(column)):
                columns.fill(name)
        column = columns.get(OUTPUT)
        if column and columns.is_open("label") and OUTPUT not in options.columns:
            is_call = key_of(column) == OUTPUT and any(map(columns.get, _OUTPUT_SETTINGS))
            if not (is_call or (self.is_log and logs.is_reply(columns, column, values(column)))):
                raise columns.question(
                    f"In {table.name}, {column!r} could hold the right answers, or outputs to explain.",
                    {
                        f"{column!r} holds the right answers, to mark the model's own by": {"label": column},
                        f"{column!r} holds outputs to explain in place of the model's own": {OUTPUT: column},
                    },
                )
        return columns

    def _require_arguments(self, columns: ColumnRoles, records: Sequence[Mapping[str, Any]], task: str) -> None:
        table, first = columns.table, next(iter(self.arguments), None)
        given = {name for name in self.arguments if columns.get(name) and name != "label"}
        # Of a task with several ways to give its input, the way that the columns have begun.
        ways = sorted(task_named(task).recognised_by, key=lambda way: len({*way} - given - {*self.shared}))
        is_whole = not ways or {*ways[0]} <= {*given, *self.shared}
        has_begun = any(name in given for way in ways for name in way) if ways else given
        if first and not has_begun and not self.any_name and first not in self.shared and not (ways and is_whole):
            doubt = (
                f"{table.name} has no column that this model takes, such as {first}. It has {listed(table.columns)}."
            )
            question = columns.unclear(doubt, first, _likeliest(columns, first), optional=False)
            logged = (
                name for name in columns.unused if self.is_log and logs.holds_messages(field_of(records, f"0.{name}"))
            )
            choices = {f"{name!r} holds the messages": {MESSAGES: name} for name in logged}
            question = columns.question(doubt, {**choices, **question.choices})
            if table.may_lack_header and self.options.header is None and not table.find("1"):
                headerless = {
                    f"The first row is data, and column {place} holds the {first}": {first: str(place)}
                    for place, column in enumerate(table.columns, 1)
                    if {first: column} in question.choices.values()
                }
                question = columns.question(doubt, {**question.choices, **headerless})
            raise question
        for name, argument in self.arguments.items():
            is_needed = argument.required or (not is_whole and any(name in way and given & {*way} for way in ways))
            if is_needed and name not in (*given, *self.shared) and (fitting := _likeliest(columns, name)):
                doubt = f"{table.name} has no {name!r} column; {listed(fitting)} could be it."
                raise columns.unclear(doubt, name, fitting, optional=False)

    def _match_record(self, layout: _Layout) -> Mapping[str, str]:
        """The table's roles, unless this record has other names, as records may: it is then matched too."""
        record = layout.record
        roles = {name: role for name, role in self.roles.items() if name in record}
        if len(roles) == len(self.roles) and self._settled.issuperset(record):
            return roles
        cells = {name: as_cells([value]) for name, value in record.items()}
        said = {role: [name for name in names if name in record] for role, names in self.options.chosen}
        said |= {role: [name] for name, role in roles.items()}
        options = replace(ReadOptions.of(said), unused=tuple(self.unused))
        return roles | _roles_by_column(self._matched(Table("a later input", cells, np.zeros(1)), [record], options))

    def _value(self, name: str, value: Any) -> Any:
        """Text becomes what its argument takes. If it cannot, it stays text, and `explain` says what is wrong."""
        if (argument := self.arguments.get(name)) is None:
            return value
        if isinstance(value, str):
            if argument.lists_texts:
                return _texts_in(value, self.separator)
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


def as_cells(values: Sequence[Any]) -> Column:
    """Values of any kind as a table's column."""
    return np.array([_cell_shown(value) for value in values], dtype=object)


def _likeliest(columns: ColumnRoles, role: str) -> list[str]:
    """The candidates, and first the nested fields that have one of the role's names."""
    usual = {key_of(name) for one in columns.roles if one.name == role for name in one.names}
    fitting = columns.candidates(role)
    plain = [name for name in fitting if not any(other.startswith(f"{name}.") for other in columns.table.cells)]
    return sorted(plain, key=lambda name: "." not in name or usual.isdisjoint(map(key_of, name.split("."))))


def _without_separator(options: ReadOptions, table: Table) -> tuple[ReadOptions, str | None]:
    """The documents' column may be named with the sign that divides them: `retrieval_context[;]`."""
    (name, *_) = options.columns.get("passage") or [""]
    if name in table.cells or not (found := re.fullmatch(r"(.+)\[([|;]?)\]", name)):
        return options, None
    return replace(options, chosen=tuple((options.columns | {"passage": (found[1],)}).items())), found[2]


def _cell_shown(value: Any) -> str:
    """A tensor or a table of events is only named."""
    if value is None or isinstance(value, str | int | float):
        return cell_text(value)[:_LONGEST_SLICE]
    if is_conversation(value):
        said = (one.get("content", one.get("value")) for one in value if isinstance(one, Mapping))
        return f"[{len(value):,} messages] {' | '.join(text for text in said if isinstance(text, str))}"[
            :_LONGEST_SLICE
        ]
    return reprlib.repr(value) if isinstance(value, list | dict) else type(value).__name__


def _fits(argument: Argument) -> Callable[[Table, str], bool]:
    if argument.text and not argument.lists_texts:
        return lambda table, column: holds_words(table, column) and not mostly(table, column, _NESTING.match)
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


def _texts_in(cell: str, separator: str) -> Any:
    """The documents that a table's cell lists, as JSON, as pandas saves a list, or with any separator between."""
    if cell in ("null", "None"):
        return []
    if isinstance(texts := as_data(cell), list) and all(isinstance(one, str | dict | None) for one in texts):
        return texts
    return [text.strip() for text in cell.split(separator)] if separator else cell


def _written_answers(text: str) -> Any:
    """Text that only looks like a list, such as `[1]` or `[laughs]`, stays as it is."""
    data = parsed(text) if len(text) <= _LONGEST_WRITTEN else None
    answers = _label_in(data) if isinstance(data, list | dict) else None
    if isinstance(answers, str) or (isinstance(answers, list) and all(isinstance(one, str) for one in answers)):
        return answers
    if "answer_start" in text:
        raise InputError(f"The answers {text[:60]!r} cannot be read. Write them as JSON, or give the answer alone.")
    return text
