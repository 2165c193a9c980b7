"""The inputs of a batch: JSON Lines, a JSON list, a SQuAD or MRQA file, a table, a cohort, or records in memory."""

import json
import os
import re
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from heedmap.attribution.batch.items import Item
from heedmap.attribution.errors import InputError
from heedmap.models.batch.answers import questions_in
from heedmap.models.batch.input_roles import input_roles, is_spare_index, settle_inputs
from heedmap.models.batch.lines import encoding_of, filled_lines, json_lines
from heedmap.models.batch.parquet import parquet_records
from heedmap.models.batch.records import RecordReader
from heedmap.models.data.files.contents import holds_words, is_saved_index
from heedmap.models.data.files.headers import counts_columns
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.options import NO_OPTIONS, ReadOptions
from heedmap.models.data.files.reading import LONGEST_PREVIEW, Reading, listed
from heedmap.models.data.files.roles import Role
from heedmap.models.data.files.sheets import cell_text
from heedmap.models.data.files.source import (
    Source,
    Upload,
    encoding_notes,
    name_of,
    parse_json,
    read_bytes,
    suffix_of,
    text_and_encoding,
)
from heedmap.models.data.files.tables import Table, key_of, read_table, require_no_sheet, table_of
from heedmap.models.data.squad import Example, parse_squad
from heedmap.models.family import Field

Inputs: TypeAlias = Source | pd.DataFrame | Iterable[Mapping[str, Any]]

LINE_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SAMPLE_RECORDS = 100  # which stand for a stream when its roles are settled
MOST_SAMPLED_NAMES = 200
MOST_WORDS_IN_A_NAME = 4
SQUAD_TEXTS = ("question", "context")  # as that format names them
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class DataSet:
    name: str
    items: Iterable[Item]
    total: int = 0  # 0 where it is not known beforehand
    reading: Reading | None = None  # None where there are many files, each with its own
    is_cohort: bool = False


class Cohort(Protocol):
    """Divides one pile of records into inputs, for a family that has `cohorts`."""

    argument: str  # which each input's records fill; a table with this column is a list of inputs instead
    roles: Sequence[Role]

    @property
    def headings(self) -> Sequence[str]:
        """Those to expect in a table of records."""

    def is_streamed(self, source: Source) -> bool: ...

    def streamed(self, source: Source) -> Iterator[Item]: ...

    def tabled(self, table: Table) -> tuple[Iterator[Item], int, Reading]: ...


def read_inputs(
    inputs: Inputs,
    task: str,
    arguments: Mapping[str, Field],
    *,
    open_ended: bool = False,
    cohort: Cohort | None = None,
    options: ReadOptions = NO_OPTIONS,
    shared: Collection[str] = (),
) -> DataSet:
    """`arguments` are what the model's `explain` takes. A bad record becomes an item with an error.

    With `cohort`, a source that holds patients' observations is read as one input for each patient. `shared` names the
    arguments that every input gets from elsewhere.
    """
    if isinstance(inputs, str | os.PathLike) and not os.path.exists(inputs):  # noqa: PTH110
        raise InputError(f"{inputs} does not exist. Check the path.")
    base = Path(inputs).resolve().parent if isinstance(inputs, str | os.PathLike) else Path()
    own = _options_for(inputs, arguments, options)
    passed_on = {name: value for name, value in options.arguments().items() if name not in own.arguments()}
    reader = RecordReader(arguments, open_ended, None if isinstance(inputs, Upload) else base, defaults=passed_on)
    request = _Request(reader, own, shared, cohort)
    if isinstance(inputs, str | os.PathLike | Upload):
        return request.from_file(inputs, task)
    if isinstance(inputs, pd.DataFrame):
        return request.from_frame(inputs)
    if not isinstance(inputs, Iterable) or isinstance(inputs, Mapping | bytes):
        raise InputError(f"The inputs must be a file, a data frame or a list of dicts, not {type(inputs).__name__}.")
    return request.from_records("The list", inputs)


def _options_for(inputs: Inputs, arguments: Mapping[str, Field], options: ReadOptions) -> ReadOptions:
    """Where inputs name files of their own, an option that cannot be about `inputs` is left for those."""
    if "columns" not in arguments:
        return options
    file = inputs if isinstance(inputs, str | os.PathLike | Upload) else None
    knows_roles = set(options.columns) <= {role.name for role in input_roles(arguments)}
    return replace(
        options,
        chosen=options.chosen if knows_roles else (),
        sheet=options.sheet if file and suffix_of(file) in WORKBOOK_SUFFIXES else None,
        encoding=options.encoding if file else None,
    )


@dataclass(frozen=True)
class _Request:
    """One reading of inputs, with a method for each form that they can take."""

    reader: RecordReader
    options: ReadOptions
    shared: Collection[str]
    cohort: Cohort | None

    def from_file(self, source: Source, task: str) -> DataSet:
        name, suffix, cohort = name_of(source), suffix_of(source), self.cohort
        if cohort and cohort.is_streamed(source):
            return DataSet(name, cohort.streamed(source), is_cohort=True)
        if suffix in LINE_SUFFIXES and _has_list(source, self.options.encoding):
            return self._from_json(source, task)
        if suffix in LINE_SUFFIXES or (suffix in (".json", ".txt") and _has_lines(source, self.options.encoding)):
            return self._from_lines(source)
        if suffix == ".json":
            return self._from_json(source, task)
        if suffix == ".parquet":
            columns, count, records = parquet_records(source)
            if not self._cohort_in(columns):
                return replace(self.from_records(name, records), total=count)
        table = self._table(source, self.options.header)
        if cohort := self._cohort_in(table.columns):
            return self._from_cohort(cohort, table)
        if self.options.header is None and not self.reader.meanings(table.columns) and _starts_with_data(table):
            table = self._table(source, header=False)
        return self._from_table(replace(table, may_lack_header=True))

    def from_frame(self, frame: pd.DataFrame) -> DataSet:
        """Cells are taken as they are, since they may hold lists of answers or tables of events."""
        if cohort := self._cohort_in(list(map(str, frame))):
            return self._from_cohort(cohort, table_of(frame))
        if not frame.columns.is_unique:
            raise InputError("The table has two columns with the same name. Rename one.")
        frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
        frame = frame.rename(columns=str).convert_dtypes().astype(object)
        return self.from_records("The table", frame.where(frame.notna(), None).to_dict("records"))

    def from_records(self, name: str, records: Iterable[Any], encoding: str | None = None) -> DataSet:
        placed = ((f"{name}, input {number},", record) for number, record in enumerate(records, 1))
        return self._from_placed(name, placed, len(records) if isinstance(records, Sized) else 0, encoding)

    def _from_lines(self, source: Source) -> DataSet:
        given = self.options.encoding
        placed = ((place, question) for place, record in json_lines(source, given) for question in questions_in(record))
        is_nested = any('"qas"' in line for _, line in islice(filled_lines(source, given), 2))
        total = 0 if is_nested else sum(1 for _ in filled_lines(source, given))
        return self._from_placed(name_of(source), placed, total, given or encoding_of(source, SAMPLE_RECORDS))

    def _from_json(self, source: Source, task: str) -> DataSet:
        name = name_of(source)
        text, encoding = text_and_encoding(read_bytes(source), name, self.options.encoding)
        data = parse_json(text, name)
        listed = data.get("data") if isinstance(data, dict) else data
        records = listed if isinstance(listed, list) else [data]
        if not any(isinstance(article, dict) and "paragraphs" in article for article in records):
            return self.from_records(name, [*chain.from_iterable(map(questions_in, records))], encoding)
        if len(self.reader.meanings(SQUAD_TEXTS)) < len(SQUAD_TEXTS):
            raise InputError(
                f"{name} is a SQuAD file, and this is a {task} model. Choose a model that answers questions."
            )
        return self.from_records(name, [_squad_record(example) for example in parse_squad(data, name)], encoding)

    def _from_placed(self, name: str, placed: Iterator[tuple[str, Any]], total: int, encoding: str | None) -> DataSet:
        """`placed` holds each record with the start of a message about it. The first ones settle the roles."""
        require_no_sheet(name, self.options)
        first = list(islice(placed, SAMPLE_RECORDS))
        notes = encoding_notes(name, encoding, self.options.encoding) if encoding else []
        sample = replace(self._sample(name, [record for _, record in first]), encoding=encoding, notes=notes)
        reader, reading = self._settled(sample, self.reader) if sample.columns else (self.reader, None)
        spare = _spare_columns(sample, reading) if reading else set()
        items = (
            reader.item(position, _without(record, spare), place)
            for position, (place, record) in enumerate(chain(first, placed))
        )
        return DataSet(name, items, total, reading and _with_slices(reading, spare))

    def _sample(self, name: str, records: Sequence[Any]) -> Table:
        """Records may differ in their names, so one that would give a role twice is left to speak for itself."""
        rows = [record for record in records if isinstance(record, Mapping)]
        names: list[str] = []
        for column in dict.fromkeys(key for row in rows for key in row if isinstance(key, str)):
            with suppress(InputError):
                self.reader.meanings([*names, column])
                names.append(column)
            if len(names) == MOST_SAMPLED_NAMES:
                break
        cells = {column: np.array([_shown(row.get(column)) for row in rows], dtype=object) for column in names}
        return Table(name, cells, np.arange(1, len(rows) + 1), counts="input")

    def _table(self, source: Source, header: bool | None) -> Table:
        aliases = chain.from_iterable(self.reader.aliases.values())
        expected = (*self.reader.arguments, "id", "label", *aliases, *(self.cohort.headings if self.cohort else ()))
        return read_table(source, expect=expected, options=replace(self.options, header=header))

    def _from_table(self, table: Table) -> DataSet:
        reader, reading = self._settled(table, replace(self.reader, is_sheet=True))
        meanings, spare = reader.meanings(table.columns), _spare_columns(table, reading)
        columns = {
            column: _cells(table, column, reader.arguments.get(meanings.get(column, ""), Field(column)))
            for column in table.columns
            if column not in spare
        }
        items = (
            reader.item(row, {column: cells[row] for column, cells in columns.items()}, table.where(row))
            for row in range(len(table))
        )
        return DataSet(table.name, items, len(table), _with_slices(reading, spare))

    def _settled(self, table: Table, reader: RecordReader) -> tuple[RecordReader, Reading]:
        chosen, reading = settle_inputs(table, reader, self.options, self.shared)
        reader = reader.choosing(chosen)
        # Where the source has a column of documents, a row that leaves it blank has none, as when a search found none.
        given = set(reader.meanings(table.columns).values()).difference(self.shared)
        blank: dict[str, Any] = {
            name: [] for name, one in reader.arguments.items() if one.lists_texts and name in given
        }
        return replace(reader, defaults={**blank, **reader.defaults}), reading

    def _cohort_in(self, columns: Collection[str]) -> Cohort | None:
        """The cohort, unless these are the columns of a list of inputs."""
        roles = (*self.options.columns, *map(key_of, columns))
        return self.cohort if self.cohort and self.cohort.argument not in roles else None

    def _from_cohort(self, cohort: Cohort, table: Table) -> DataSet:
        return DataSet(table.name, *cohort.tabled(table), is_cohort=True)


def _has_lines(source: Source, encoding: str | None) -> bool:
    """Some tools save JSON Lines as .json or .txt."""
    first = [line for _, line in islice(filled_lines(source, encoding), 2)]
    return len(first) == 2 and first[0].startswith("{") and first[0].endswith("}")


def _has_list(source: Source, encoding: str | None) -> bool:
    """Others save a JSON list as .jsonl."""
    return any(re.match(r"\[\s*(\{|$)", line) for _, line in islice(filled_lines(source, encoding), 1))


def _starts_with_data(table: Table) -> bool:
    """A header holds neither numbers nor sentences. An unnamed column is called by its place."""
    names = [name for place, name in enumerate(table.columns, 1) if name != str(place)]
    if counts_columns(table.columns) and holds_words(table, table.columns[0]):
        return False
    has_index = is_saved_index(table, table.columns[0])
    return not has_index and any(readings(name) or len(name.split()) > MOST_WORDS_IN_A_NAME for name in names)


def _with_slices(reading: Reading, spare: Collection[str]) -> Reading:
    """A column with no role is not left out: it becomes a slice."""
    slices = [column for column in reading.unused if column not in spare]
    notes = [f"Slices to group by: {listed(slices)}."] if slices else []
    unused = [column for column in reading.unused if column in spare]
    return replace(reading, unused=unused, notes=[*reading.notes, *notes])


def _spare_columns(table: Table, reading: Reading) -> set[str]:
    return {column for column in reading.unused if is_spare_index(table, column)}


def _without(record: Any, names: Collection[str]) -> Any:
    is_affected = names and isinstance(record, Mapping)
    return {name: value for name, value in record.items() if name not in names} if is_affected else record


def _shown(value: Any) -> str:
    """A cell of any kind as short text. A tensor or a table of events is only named."""
    if value is None or isinstance(value, str | int | float):
        return cell_text(value)[:LONGEST_PREVIEW]
    return reprlib.repr(value) if isinstance(value, list | dict) else type(value).__name__


def _squad_record(example: Example) -> dict[str, Any]:
    answers = list(dict.fromkeys(answer.text for answer in example.answers))
    record = dict(zip(SQUAD_TEXTS, (example.question, example.passage), strict=True))
    return record | {
        "id": example.id,
        "title": example.title,
        "label": answers if answers or example.impossible else None,
    }


def _cells(table: Table, column: str, field: Field) -> list[Any]:
    """A cell that is not what its column needs stays text, so that only its own row fails."""
    texts, kind = [text or None for text in table.text(column)], field.type
    if kind is bool:
        return [text and TRUTH.get(text.casefold(), text) for text in texts]
    if kind is str or field.lists_texts:
        return texts
    if kind in (dict, list):
        return [text and _parsed(text) for text in texts]
    numbers = table.numbers(column, strict=False).tolist()
    pairs = zip(texts, numbers, strict=True)
    return [text if pd.isna(number) else int(number) if number.is_integer() else number for text, number in pairs]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
