"""A Parquet file's rows, a few at a time and with their lists whole, as Hugging Face data sets need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MAX_UNPACKED_BYTES, MEGABYTE
from heedmap.models.data.files.source import Source, Upload, name_of

ROWS_AT_ONCE = 128


def parquet_records(source: Source) -> tuple[list[str], int, Iterator[dict[str, Any]]]:
    """The columns, the number of rows, and the rows."""
    with _opened(source) as file:
        columns, facts = file.schema_arrow.names, file.metadata
        if any(facts.row_group(at).total_byte_size > MAX_UNPACKED_BYTES for at in range(facts.num_row_groups)):
            raise InputError(
                f"{name_of(source)} has a row group over the limit of {MAX_UNPACKED_BYTES // MEGABYTE} MB. "
                "Write it again with smaller ones."
            )

    def records() -> Iterator[dict[str, Any]]:
        with _opened(source) as file:
            for rows in file.iter_batches(ROWS_AT_ONCE):
                yield from rows.to_pylist()

    return columns, facts.num_rows, records()


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(pa.BufferReader(source.content) if isinstance(source, Upload) else source) as file:
            yield file
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name_of(source)} is a damaged Parquet file. Write it again.") from error
