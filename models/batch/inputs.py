"""The inputs of a batch, from any source, as records: a table's rows, JSON, SQuAD or MRQA, graphs, or a cohort."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError, Question
from heedmap.models.batch.columns import LABEL_NAMES, Item, RecordReader, Signature, as_cells, input_roles, main_roles
from heedmap.models.batch.logs import EVERY_TURN, MESSAGES, TURN, are_messages, as_log_row
from heedmap.models.core.registry import task_named
from heedmap.models.data.files.cells import readings
from heedmap.models.data.files.reading import NO_OPTIONS, Reading, ReadOptions, listed
from heedmap.models.data.files.roles import (
    ColumnRoles,
    Role,
    holds_words,
    is_saved_index,
    match_roles,
    sample,
    usual_names,
)
from heedmap.models.data.files.rows import counts_columns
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
from heedmap.models.data.files.streams import encoding_of, filled_lines, json_lines, parquet_records
from heedmap.models.data.files.tables import Table, key_of, read_table, require_no_sheet, rows_of, table_of
from heedmap.models.data.patients.columns import COLUMN_NAMES, ROLES
from heedmap.models.data.patients.reading import (
    Outcomes,
    Unreadable,
    for_records,
    iter_patients_or_errors,
    read_outcomes,
)
from heedmap.models.data.patients.tables import records_from_table
from heedmap.models.data.squad import parse_squad

Inputs: TypeAlias = Source | pd.DataFrame | Iterable[Mapping[str, Any]]
Placed: TypeAlias = Iterator[tuple[str, Any]]  # each record, after the start of a message about it

_LINE_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SAMPLE_RECORDS = 100  # which stand for a stream when its roles are settled
_MOST_SAMPLED_NAMES = 200
_MOST_WORDS_IN_A_NAME = 4
SMILES = "smiles"  # a model with this argument reads the formats of molecules and of sets of graphs
_EVENTS = "events"  # the argument that each patient of a cohort fills; a table with this column lists inputs instead


@dataclass(frozen=True)
class DataSet:
    name: str
    items: Iterable[Item]
    total: int = 0  # 0 where it is not known beforehand
    reading: Reading | None = None  # None where there are many files, each with its own
    is_cohort: bool = False


def read_inputs(
    signature: Signature,
    inputs: Inputs,
    options: ReadOptions = NO_OPTIONS,
    labels: Source | None = None,
    shared: Mapping[str, Any] = MappingProxyType({}),
) -> DataSet:
    """The inputs as a batch reads them. A bad record becomes an item with an error.

    `labels` is a table of a cohort's outcomes, and `shared` holds the arguments that every input gets from elsewhere.
    """
    if isinstance(inputs, str | os.PathLike) and not os.path.exists(inputs):  # noqa: PTH110
        raise InputError(f"{inputs} does not exist. Check the path.")
    if SMILES in signature.fields and (graphs := _graph_set(inputs)):
        name, records = graphs
        return replace(read_inputs(signature, records, options, labels, shared), name=name)
    reader = _SourceReader(signature, inputs, options, labels, shared)
    if isinstance(inputs, str | os.PathLike | Upload):
        return reader.from_file(inputs)
    if isinstance(inputs, pd.DataFrame):
        return reader.from_frame(inputs)
    if not isinstance(inputs, Iterable) or isinstance(inputs, Mapping | bytes):
        raise InputError(f"The inputs must be a file, a data frame or a list of dicts, not {type(inputs).__name__}.")
    return reader.from_records("The list", inputs)


def signature_for(
    signatures: Sequence[Signature], inputs: Inputs, options: ReadOptions, arguments: Mapping[str, Any]
) -> Signature:
    """The task that these inputs are meant for: a chat model's may be prompts to continue, or questions."""

    def names_found(signature: Signature) -> set[str]:
        try:
            data = read_inputs(signature, inputs, options, None, arguments)
            items = list(islice(data.items, _SAMPLE_RECORDS))
            unread = data.reading.roles if data.reading and all(item.error for item in items) else ()
            return {*arguments, *unread, *(name for item in items for name in item.arguments)}
        except InputError as error:  # which is raised again when the inputs are read to be run
            so_far: list[str] = []
            if isinstance(error, Question) and error.preview:
                # The first choice is the likeliest. It tells of the task where it is a nested field or a conversation.
                first = next(iter(error.choices.values()), None) if error.argument == "columns" else None
                hints = (role for role, name in (first or {}).items() if role == MESSAGES or "." in str(name))
                so_far = [*error.preview.roles, *(hints if signature is not signatures[0] else ())]
            return {*arguments, *options.columns, *so_far}

    own, *others = signatures
    for other in others:
        found, wanted = names_found(other), task_named(other.task).recognised_by
        if any(found.issuperset(names) for names in wanted):
            return other
        if not found.isdisjoint(chain(*wanted)) and next(iter(own.fields)) not in names_found(own):
            return other
    return own


def roles_for(signature: Signature) -> list[Role]:
    """For a page's pickers."""
    roles = [*(ROLES if _EVENTS in signature.fields else ()), *main_roles(signature.fields)]
    return list({role.name: role for role in roles}.values())  # both have a `label`


class _SourceReader:
    """One reading of inputs, with a method for each form that they can take."""

    def __init__(
        self,
        signature: Signature,
        inputs: Inputs,
        options: ReadOptions,
        labels: Source | None,
        shared: Mapping[str, Any],
    ) -> None:
        self.signature, self.shared = signature, shared
        self.options = _options_for(inputs, signature.fields, options)
        own = self.options.arguments()
        self.passed_on = {name: value for name, value in options.arguments().items() if value != own.get(name)}
        base = Path(inputs).resolve().parent if isinstance(inputs, str | os.PathLike) else Path()
        self.base = None if isinstance(inputs, Upload) else base
        may_be_cohort = _EVENTS in signature.fields and _EVENTS not in shared
        if may_be_cohort and shared.get("age") is not None:
            raise InputError("age= is one patient's. For many, give each an age of their own, in a column.")
        self.cohort = _Cohort(labels, replace(options, header=None), shared) if may_be_cohort else None

    def from_file(self, source: Source) -> DataSet:
        name, suffix, cohort = name_of(source), suffix_of(source), self.cohort
        if cohort and _is_streamed_cohort(source):
            return DataSet(name, cohort.streamed(source), is_cohort=True)
        if suffix in (*_LINE_SUFFIXES, ".json", ".txt"):  # tools save a list and lines under each other's suffix
            first = [line for _, line in islice(filled_lines(source, self.options.encoding), 2)]
            is_list = bool(first and re.match(r"\[\s*([{\[]|$)", first[0]))
            is_lines = len(first) == 2 and first[0][0] + first[0][-1] in ("{}", "[]")
            if is_lines or (suffix in _LINE_SUFFIXES and not is_list):
                return self._from_lines(source, is_nested=any('"qas"' in line for line in first))
            if suffix != ".txt":
                return self._from_json(source)
        if suffix == ".parquet":
            columns, count, records = parquet_records(source)
            if not self._cohort_in(columns):
                return replace(self.from_records(name, records), total=count)
        if SMILES in self.signature.fields and find_spec("rdkit"):
            return self._from_molecules(source)
        table = self._table(source)
        if cohort := self._cohort_in(table.columns):
            return cohort.tabled(name, table)
        return self._from_table(replace(table, may_lack_header=True))

    def _from_molecules(self, source: Source) -> DataSet:
        """The one column that holds molecules needs no name, and nor do their labels in a file that has no names."""
        from heedmap.models.data.graphs.molecule_files import ROLES as MOLECULE_ROLES
        from heedmap.models.data.graphs.molecule_files import molecule_table

        table, options = molecule_table(source, self.options), self.options
        roles = [role for role in MOLECULE_ROLES if role.name in (SMILES, "label")]
        columns = match_roles(table, roles, options.only([SMILES]))
        columns.fill_in_order(SMILES)
        if (column := columns.get(SMILES)) and column not in options.column_names and not table.find("graph"):
            options = replace(options, chosen=(*options.chosen, (SMILES, (column,))))
        if column and "label" not in options.columns and (label := _unnamed_label(columns, options)):
            options = replace(options, chosen=(*options.chosen, ("label", (label,))))
        self.options = options
        return self._from_table(table)

    def _from_table(self, table: Table) -> DataSet:
        rows = zip(*map(table.text, table.columns), strict=True)
        placed = ((table.where(at), dict(zip(table.columns, row, strict=True))) for at, row in enumerate(rows))
        first = list(islice(placed, _SAMPLE_RECORDS))
        if self._is_one_conversation(first):
            return self._from_stream(table.name, chain(first, placed), 1, table.encoding)
        return self._data_set(table, [record for _, record in first], chain(first, placed), len(table))

    def from_frame(self, frame: pd.DataFrame) -> DataSet:
        """Cells are taken as they are, since they may hold lists of answers or tables of events."""
        if cohort := self._cohort_in(list(map(str, frame))):
            return cohort.tabled("The table", table_of(frame))
        if not frame.columns.is_unique:
            raise InputError("The table has two columns with the same name. Rename one.")
        frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
        frame = frame.rename(columns=str).convert_dtypes().astype(object)
        return self.from_records("The table", frame.where(frame.notna(), None).to_dict("records"))

    def from_records(self, name: str, records: Iterable[Any], encoding: str | None = None) -> DataSet:
        placed = ((f"{name}, input {number},", record) for number, record in enumerate(records, 1))
        return self._from_stream(name, placed, len(records) if isinstance(records, Sized) else 0, encoding)

    def _from_lines(self, source: Source, *, is_nested: bool) -> DataSet:
        given = self.options.encoding
        placed = (
            (place, question) for place, record in json_lines(source, given) for question in _questions_in(record)
        )
        total = 0 if is_nested else sum(1 for _ in filled_lines(source, given))
        return self._from_stream(name_of(source), placed, total, given or encoding_of(source, _SAMPLE_RECORDS))

    def _from_json(self, source: Source) -> DataSet:
        name = name_of(source)
        text, encoding = text_and_encoding(read_bytes(source), name, self.options.encoding)
        data = parse_json(text, name)
        records = data if isinstance(data, list) else rows_of(data) if isinstance(data, dict) else [data]
        if records == [data] and isinstance(data, dict) and isinstance(data.get("data"), list):
            records = data["data"]
        if not any(isinstance(article, dict) and "paragraphs" in article for article in records):
            return self.from_records(name, [*chain.from_iterable(map(_questions_in, records))], encoding)
        if not {"question", "context"} <= set(usual_names(input_roles(self.signature.fields))):
            raise InputError(
                f"{name} is a SQuAD file, and this is a {self.signature.task} model. "
                "Choose a model that answers questions."
            )
        return self.from_records(name, _squad_records(data, name), encoding)

    def _from_stream(self, name: str, placed: Placed, total: int, encoding: str | None) -> DataSet:
        """Its first records are made into a table, to settle the roles by."""
        require_no_sheet(name, self.options)
        if MESSAGES in self.signature.fields:
            placed = ((place, as_log_row(record)) for place, record in placed)
        first = list(islice(placed, _SAMPLE_RECORDS))
        if self._is_one_conversation(first):
            messages = [record for _, record in chain(first, placed)]
            if unread := next((record for record in messages if isinstance(record, InputError)), None):
                raise unread
            first, total = [(name, {MESSAGES: messages})], 1
        rows = [record for _, record in first if isinstance(record, Mapping)]
        names = islice(dict.fromkeys(key for row in rows for key in row if isinstance(key, str)), _MOST_SAMPLED_NAMES)
        cells = {column: as_cells([row.get(column) for row in rows]) for column in names}
        notes = encoding_notes(name, encoding, self.options.encoding) if encoding else []
        table = Table(name, cells, np.arange(1, len(rows) + 1), counts="input", encoding=encoding, notes=notes)
        return self._data_set(table, rows, chain(first, placed), total)

    def _is_one_conversation(self, first: Sequence[tuple[str, Any]]) -> bool:
        return MESSAGES in self.signature.fields and are_messages([record for _, record in first])

    def _data_set(self, table: Table, first: Sequence[Mapping[str, Any]], placed: Placed, total: int) -> DataSet:
        reader = RecordReader(self.signature, table, first, self.options, self.base, self.shared)
        reader.defaults |= self.passed_on
        items = (item for at, (place, record) in enumerate(placed) for item in reader.items(at, record, place))
        total = 0 if self.shared.get(TURN) == EVERY_TURN else total
        return DataSet(table.name, items, total, reader.reading if table.columns else None)

    def _table(self, source: Source) -> Table:
        names = usual_names(input_roles(self.signature.fields))
        expected = [*names, *((*COLUMN_NAMES, *self.options.column_names) if self.cohort else ())]
        table = read_table(source, expect=expected, options=self.options)
        is_named = table.find(*expected, *(name for name in self.options.column_names if not name.isdecimal()))
        is_open = self.options.header is None and not is_named and not self.cohort
        by_place = any(name.isdecimal() and not table.find(name) for name in self.options.column_names)
        if is_open and (by_place or _starts_with_data(table)):
            return read_table(source, options=replace(self.options, header=False))
        return table

    def _cohort_in(self, columns: Collection[str]) -> "_Cohort | None":
        """The cohort, unless these are the columns of a list of inputs."""
        roles = (*self.options.columns, *map(key_of, columns))
        return None if _EVENTS in roles else self.cohort


def _options_for(inputs: Inputs, arguments: Mapping[str, Argument], options: ReadOptions) -> ReadOptions:
    """Where inputs name files of their own, an option that cannot be about `inputs` is left for those."""
    file = inputs if isinstance(inputs, str | os.PathLike | Upload) else None
    if "header" in arguments and (not file or suffix_of(file) in (*_LINE_SUFFIXES, ".json", ".parquet")):
        options = replace(options, header=None)
    if "columns" not in arguments:
        return options
    return replace(
        options,
        sheet=options.sheet if file and suffix_of(file) in _WORKBOOK_SUFFIXES else None,
        encoding=options.encoding if file else None,
    )


def _unnamed_label(columns: ColumnRoles, options: ReadOptions) -> str | None:
    """The column that training would take, where no header says what it is. Codes and categories are asked about."""
    table = columns.table
    first = 2 if table.has_header else 1  # under a header, an unnamed first column is pandas' index
    unnamed = {str(place) for place in range(first, len(table.columns) + 1)} - {*options.column_names}
    fitting = [column for column in columns.candidates("label") if column in unnamed]
    if not fitting or table.find(*LABEL_NAMES):
        return None
    cells = sample(table, fitting[0])
    are_codes = all(map(str.isdecimal, cells)) and len({*cells}) == len(cells) and not {*cells} <= {"0", "1"}
    if len(fitting) > 1 or are_codes or not any(map(readings, cells)):
        raise columns.unclear(f"In {table.name}, {listed(fitting)} could hold the right answers.", "label", fitting)
    return fitting[0]


def _starts_with_data(table: Table) -> bool:
    """A header holds neither numbers nor sentences. An unnamed column is called by its place."""
    names = [name for place, name in enumerate(table.columns, 1) if name != str(place)]
    if counts_columns(table.columns) and holds_words(table, table.columns[0]):
        return False
    has_index = is_saved_index(table, table.columns[0])
    return not has_index and any(readings(name) or len(name.split()) > _MOST_WORDS_IN_A_NAME for name in names)


def _squad_records(data: Any, name: str) -> list[dict[str, Any]]:
    records = []
    for example in parse_squad(data, name):
        answers = list(dict.fromkeys(answer.text for answer in example.answers))
        record = {"question": example.question, "context": example.passage, "id": example.id, "title": example.title}
        records.append(record | {"label": answers if answers or example.impossible else None})
    return records


def _questions_in(record: Any) -> Iterator[Any]:
    """MRQA puts a passage with all its questions on each line, under a header line. Any other record is itself."""
    if not isinstance(record, Mapping):
        yield record
    elif isinstance(questions := record.get("qas"), list):
        for question in questions:
            yield _with_passage(question, record) if isinstance(question, Mapping) else question
    elif not (list(record) == ["header"] and isinstance(record["header"], Mapping)):
        yield record


def _with_passage(question: Mapping[str, Any], passage: Mapping[str, Any]) -> dict[str, Any]:
    """Lists of tokens and spans are left behind, since they can neither be explained nor grouped by."""
    shared = {name: value for name, value in passage.items() if name != "id"}
    plain = {name: value for name, value in {**shared, **question}.items() if not isinstance(value, list | dict)}
    return plain | {"id": plain.pop("qid", plain.get("id")), "answers": question.get("answers")}


def _graph_set(inputs: Any) -> tuple[str, list[dict[str, Any]]] | None:
    """The name and the records of a TU-format folder or zip file, a PyG data set or a list of `Data`."""
    from torch_geometric.data import Data, Dataset  # slow to import

    from heedmap.models.data.graphs.graph_set import is_tu, read_tu

    if isinstance(inputs, str | os.PathLike | Upload) and is_tu(inputs):
        data = read_tu(inputs)
        return data.name, [{"graph": graph, "label": data.targets.of(row)} for row, graph in enumerate(data.graphs)]
    if isinstance(inputs, Dataset) or (isinstance(inputs, list) and inputs and isinstance(inputs[0], Data)):
        records = [{"graph": one, "label": _graph_label(one)} for one in inputs]
        return str(getattr(inputs, "name", "The graphs")), records
    return None


def _graph_label(data: Any) -> Any:
    """`y`, where it is one class or one value."""
    y: Any = getattr(data, "y", None)
    return y.item() if hasattr(y, "numel") and y.numel() == 1 and not y.isnan() else None


@dataclass(frozen=True)
class _Cohort:
    """Divides one pile of observations into an input for each patient."""

    labels: Source | None  # a table of each patient's outcome
    options: ReadOptions
    shared: Mapping[str, Any]

    def streamed(self, source: Source) -> Iterator[Item]:
        date_order, partial_bundle = self.shared.get("date_order"), bool(self.shared.get("partial_bundle"))
        for found in iter_patients_or_errors(source, self.labels, date_order, self.options, partial_bundle):
            if isinstance(found, Unreadable):
                yield Item(found.id, error=found.error)
            else:
                yield Item(found.id, {_EVENTS: found}, found.label)

    def tabled(self, name: str, table: Table) -> DataSet:
        options = self.options if self.labels is None else for_records(self.options)
        records = records_from_table(table, self.shared.get("date_order"), options)
        outcomes = Outcomes() if self.labels is None else read_outcomes(self.labels, self.options)
        items = (Item(record.id or table.name, {_EVENTS: record}, outcomes.of(record)) for record in records)
        return DataSet(name, items, len(records.patients), records.reading, is_cohort=True)


def _is_streamed_cohort(source: Source) -> bool:
    """A folder, a tar archive or FHIR."""
    if suffix_of(source) in (".tar", ".tgz") or (not isinstance(source, Upload) and Path(source).is_dir()):
        return True
    is_json = suffix_of(source) in (".json", ".ndjson", ".jsonl")
    return is_json and any('"resourceType"' in line[:10_000] for _, line in islice(filled_lines(source), 20))
