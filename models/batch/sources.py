"""The inputs of a batch: JSON Lines, a JSON list, a SQuAD file, a table, a cohort, or records in memory."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd

from heedmap.attribution.batch.items import Item
from heedmap.attribution.errors import InputError
from heedmap.models.batch.lines import filled_lines, json_lines
from heedmap.models.batch.parquet import parquet_records
from heedmap.models.batch.records import Reading
from heedmap.models.data.files.source import Source, Upload, name_of, read_json, suffix_of
from heedmap.models.data.files.tables import Table, read_table, table_of
from heedmap.models.data.squad import parse_squad
from heedmap.models.family import Field

Inputs: TypeAlias = Source | pd.DataFrame | Iterable[Mapping[str, Any]]

LINE_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
SQUAD_TEXTS = ("question", "context")  # as that format names them
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class DataSet:
    name: str
    items: Iterable[Item]
    total: int = 0  # 0 where it is not known beforehand
    notes: Sequence[str] = ()
    is_cohort: bool = False


class Cohort(Protocol):
    """Divides one pile of records into inputs, for a family that has `cohorts`."""

    argument: str  # which each input's records fill; a table with this column is a list of inputs instead
    headings: Sequence[str]  # the usual ones in a table of records

    def is_streamed(self, source: Source) -> bool: ...

    def streamed(self, source: Source) -> Iterator[Item]: ...

    def tabled(self, table: Table) -> tuple[Iterator[Item], int]: ...


def read_inputs(
    inputs: Inputs, task: str, arguments: Mapping[str, Field], *, open_ended: bool = False, cohort: Cohort | None = None
) -> DataSet:
    """`arguments` are what the model's `explain` takes. A bad record becomes an item with an error.

    With `cohort`, a source that holds patients' observations is read as one input for each patient.
    """
    reading = Reading(arguments, open_ended, None if isinstance(inputs, Upload) else Path())
    if isinstance(inputs, pd.DataFrame):
        if cohort and cohort.argument not in reading.meanings(list(map(str, inputs))).values():
            return _from_table(table_of(inputs), reading, cohort)
        return _from_frame(inputs, reading)
    if not isinstance(inputs, str | os.PathLike | Upload):
        if not isinstance(inputs, Iterable) or isinstance(inputs, Mapping | bytes):
            raise InputError(
                f"The inputs must be a file, a data frame or a list of dicts, not {type(inputs).__name__}."
            )
        return _from_records("The list", inputs, reading)
    if not isinstance(inputs, Upload):
        if not os.path.exists(inputs):  # noqa: PTH110
            raise InputError(f"{inputs} does not exist. Check the path.")
        reading = replace(reading, base=Path(inputs).resolve().parent)
    if cohort and cohort.is_streamed(inputs):
        return DataSet(name_of(inputs), cohort.streamed(inputs), is_cohort=True)
    if suffix_of(inputs) in LINE_SUFFIXES or (suffix_of(inputs) == ".json" and _has_lines(inputs)):
        items = (reading.item(at, record, place) for at, (place, record) in enumerate(json_lines(inputs)))
        return DataSet(name_of(inputs), items, sum(1 for _ in filled_lines(inputs)))
    if suffix_of(inputs) == ".json":
        return _from_json(inputs, task, reading)
    if suffix_of(inputs) == ".parquet":
        columns, count, records = parquet_records(inputs)
        if not cohort or cohort.argument in reading.meanings(columns).values():
            _require_an_argument(name_of(inputs), columns, reading)
            return replace(_from_records(name_of(inputs), records, reading), total=count)
    expected = (*arguments, "id", "label", *chain(*reading.aliases.values()), *(cohort.headings if cohort else ()))
    return _from_table(read_table(inputs, expect=expected), reading, cohort)


def _has_lines(source: Source) -> bool:
    """Some tools save JSON Lines as .json."""
    first = [line for _, line in islice(filled_lines(source), 2)]
    return len(first) == 2 and first[0].startswith("{") and first[0].endswith("}")


def _from_records(name: str, records: Iterable[Any], reading: Reading) -> DataSet:
    items = (reading.item(at, record, f"{name}, input {at + 1},") for at, record in enumerate(records))
    return DataSet(name, items, len(records) if isinstance(records, Sized) else 0)


def _from_frame(frame: pd.DataFrame, reading: Reading) -> DataSet:
    """Cells are taken as they are, since they may hold lists of answers or tables of events."""
    if not frame.columns.is_unique:
        raise InputError("The table has two columns with the same name. Rename one.")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    frame = frame.rename(columns=str).convert_dtypes().astype(object)
    _require_an_argument("The table", list(frame), reading)
    return _from_records("The table", frame.where(frame.notna(), None).to_dict("records"), reading)


def _require_an_argument(name: str, columns: Collection[str], reading: Reading) -> None:
    if not reading.open_ended and not set(reading.meanings(columns).values()) & set(reading.arguments):
        takes = ", ".join(list(reading.arguments)[:3])
        raise InputError(f"{name} has no column that this model takes, such as {takes}. Name them in its header.")


def _from_json(source: Source, task: str, reading: Reading) -> DataSet:
    name, data = name_of(source), read_json(source)
    articles = data.get("data") if isinstance(data, dict) else data
    if not isinstance(articles, list):
        return _from_records(name, [data], reading)
    if not any(isinstance(article, dict) and "paragraphs" in article for article in articles):
        return _from_records(name, articles, reading)
    if len(reading.meanings(SQUAD_TEXTS)) < len(SQUAD_TEXTS):
        raise InputError(f"{name} is a SQuAD file, and this is a {task} model. Choose a model that answers questions.")
    records = [
        dict(zip(SQUAD_TEXTS, (example.question, example.passage), strict=True))
        | {"id": example.id, "title": example.title}
        | (
            {"label": list(dict.fromkeys(answer.text for answer in example.answers))}
            if example.answers or example.impossible
            else {}
        )
        for example in parse_squad(data, name)
    ]
    return _from_records(name, records, reading)


def _from_table(table: Table, reading: Reading, cohort: Cohort | None) -> DataSet:
    if cohort and not table.find(cohort.argument):
        return DataSet(table.name, *cohort.tabled(table), is_cohort=True)
    meanings = reading.meanings(table.columns)
    _require_an_argument(table.name, table.columns, reading)
    types = {name: field.type for name, field in reading.arguments.items()}
    columns = {column: _cells(table, column, types.get(meanings.get(column, ""), str)) for column in table.columns}

    def items() -> Iterator[Item]:
        for at in range(len(table)):
            yield reading.item(at, {column: cells[at] for column, cells in columns.items()}, table.where(at))

    notes = [f"Left out above the header: {' / '.join(table.skipped)[:200]}"] if table.skipped else []
    return DataSet(table.name, items(), len(table), notes)


def _cells(table: Table, column: str, kind: type) -> list[Any]:
    """A cell that is not what its column needs stays text, so that only its own row fails."""
    texts = [text or None for text in table.text(column)]
    if kind is bool:
        return [text and TRUTH.get(text.casefold(), text) for text in texts]
    if kind in (dict, list):
        return [text and _parsed(text) for text in texts]
    if kind is str:
        return texts
    numbers = table.numbers(column, strict=False).tolist()
    pairs = zip(texts, numbers, strict=True)
    return [text if pd.isna(number) else int(number) if number.is_integer() else number for text, number in pairs]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
