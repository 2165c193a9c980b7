"""The arguments that get values, read from whatever a user gives: a tensor, a list, typed text, a table or an array."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.module.backbone import Slot
from heedmap.models.data.files.arrays import read_array
from heedmap.models.data.files.contents import holds_numbers, is_saved_index
from heedmap.models.data.files.numbers import readings
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.source import Source, Upload, name_of, parse_json, read_json, read_text, suffix_of
from heedmap.models.data.files.tables import Table, key_of, read_table, table_of
from heedmap.models.tasks.module.vocabulary import Vocabulary

MOST_POSITIONS = 10_000
MOST_CELLS = 200_000
TIME_COLUMNS = ("time", "timestamp", "datetime", "date", "step", "hour", "t")


@dataclass(frozen=True, eq=False)
class Given:
    """One sequence of an input."""

    slot: Slot
    rows: Tensor  # [1, time, feature]; ids have one feature
    labels: Sequence[str]  # of each position
    features: Sequence[str] = ()
    separator: str = " "  # between tokens
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Reader:
    """How one argument is read."""

    slot: Slot
    example: Tensor  # in the network's own layout
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    names: Sequence[str] = ()  # of the features, or of the positions of a single row of features

    def read(self, value: Any) -> Given:
        """Text is always what was typed, and never a file's name."""
        name = self.slot.name
        if isinstance(value, os.PathLike | Upload):
            value = self._in_file(value)
        if self.slot.is_tokens:
            given = self._tokens(value)
        else:
            value = _typed_numbers(name, value) if isinstance(value, str) else value
            value = table_of(value, name) if isinstance(value, pd.DataFrame) else value
            given = self._from_table(value) if isinstance(value, Table) else self._numbers(tensor_of(name, value))
        if not given.rows.isfinite().all():
            step = int((~given.rows.isfinite()).any(dim=2).int().argmax())
            raise InputError(f"{name} has a missing or infinite number in its row {step + 1}. Fill it in.")
        return given

    def _in_file(self, source: Source) -> Any:
        suffix = suffix_of(source)
        if suffix in (".npy", ".npz"):
            return read_array(source, self.slot.name)
        if suffix in (".pt", ".pth", ".pkl"):
            raise InputError(f"{name_of(source)} is a pickle, which is never opened. Save it with numpy.save.")
        if suffix == ".json":
            return _framed(read_json(source), self.slot.name)
        if self.slot.is_tokens:
            return read_text(source).strip()
        return read_table(source, header=_header_row)

    def _tokens(self, value: Any) -> Given:
        name = self.slot.name
        if isinstance(value, pd.DataFrame):
            value = value.to_numpy().squeeze().tolist()
        if isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(one, str) for one in value)):
            value = self.vocabulary.ids(value)
        ids = tensor_of(name, value)
        if sum(size > 1 for size in ids.shape) > 1:
            raise InputError(f"{name} is shaped {list(ids.shape)}. Give one sequence at a time, such as {name}[:1].")
        if ids.dtype == torch.bool or (ids.is_floating_point() and (ids != ids.round()).any()):
            raise InputError(f"{name} must hold token ids, which are whole numbers.")
        rows = self._limited(ids.reshape(1, -1, 1).to(self.example.dtype))
        labels = list(map(self.vocabulary.name, rows.flatten().tolist()))
        return Given(self.slot, rows, labels, separator=self.vocabulary.separator)

    def _numbers(self, values: Tensor) -> Given:
        """In the example's layout, with or without its batch axis."""
        slot, axes = self.slot, self.slot.axes
        if "f" not in axes or (slot.features == 1 and values.dim() == 1):
            axes, flat = "t", values.squeeze().reshape(-1) if sum(size > 1 for size in values.shape) < 2 else values
        else:
            axes, flat = axes if values.dim() == len(axes) else axes.replace("b", ""), values
            if axes == "ft" and flat.dim() == 2 and flat.shape[0] != slot.features:
                axes = "tf"
            elif "b" not in axes and flat.dim() == 3:
                axes = f"b{axes}"
        rows = replace(slot, axes=axes).rows(flat) if flat.dim() == len(axes) else None
        if rows is None or (len(rows), rows.shape[2]) != (1, slot.features):
            shape = [{"b": "1", "t": "time", "f": str(slot.features)}[axis] for axis in slot.axes]
            raise InputError(
                f"{slot.name} is shaped {list(values.shape)}. Give one input, shaped [{', '.join(shape)}]."
            )
        count = self._limited(rows).shape[1]
        if self._names_positions:
            if count != len(self.names):
                raise InputError(f"{slot.name} has {count:,} numbers, and the model takes {len(self.names):,}.")
            return Given(slot, rows.double(), self.names, [slot.name])
        unnamed = [f"feature {index}" for index in range(slot.features)] if slot.features > 1 else [slot.name]
        return Given(slot, rows.double(), [f"step {index}" for index in range(count)], self.names or unnamed)

    @property
    def _names_positions(self) -> bool:
        return len(self.names) > self.slot.features

    def _from_table(self, table: Table) -> Given:
        """A row for each step. Columns are found by the features' names, and without names are taken in order."""
        keys = set(map(key_of, self.names))
        time = table.find(*(name for name in TIME_COLUMNS if name not in keys))
        index = [column for column in table.columns if not column.isdecimal() and is_saved_index(table, column)]
        others = [column for column in table.columns if column not in (time, *index)]
        is_named = not all(column.isdecimal() for column in others)
        if is_named and self.names:
            columns = [table.require(name) for name in self.names]
        else:
            columns = [column for column in others if not is_named or holds_numbers(table, column)]
        numbers = np.array([table.numbers(column) for column in columns]).T.reshape(len(table), len(columns))
        if self.slot.features > 1 and len(columns) != self.slot.features:
            found = f"{len(columns)} columns of numbers ({listed(columns)})"
            raise InputError(f"{table.name} has {found}, and the model takes {self.slot.features}. Keep only those.")
        is_upright = self.slot.features > 1 or len(columns) == 1
        upright = replace(self, slot=replace(self.slot, axes="tf" if is_upright else "t"))
        given = replace(upright._numbers(tensor_of(table.name, numbers)), slot=self.slot)
        has_times = time is not None and is_upright and not self._names_positions
        unused = [column for column in others if column not in columns]
        return replace(
            given,
            labels=list(table.text(time)) if time and has_times else given.labels,
            features=columns if is_named and is_upright and not self.names else given.features,
            notes=[*table.notes, *([f"The model does not read {listed(unused)} in {table.name}."] if unused else [])],
        )

    def _limited(self, rows: Tensor) -> Tensor:
        if rows.shape[1] > MOST_POSITIONS or rows.numel() > MOST_CELLS:
            raise InputError(
                f"{self.slot.name} has {rows.shape[1]:,} positions and {rows.numel():,} numbers. "
                f"The limits are {MOST_POSITIONS:,} and {MOST_CELLS:,}. Shorten it."
            )
        return rows


def tensor_of(name: str, value: Any) -> Tensor:
    try:
        tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a tensor, an array, or rows of numbers that are equally long.") from None
    if not tensor.numel():
        raise InputError(f"{name} is empty. Give it at least one position.")
    return tensor


def _typed_numbers(name: str, text: str) -> Any:
    if text.lstrip().startswith(("[", "{")):
        return _framed(parse_json(text, name), name)
    rows = [re.split(r",\s+|\s+", line.strip()) for line in text.splitlines() if line.strip()]
    if all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", cell, re.IGNORECASE) for row in rows for cell in row):
        return [list(map(float, row)) for row in rows]
    return read_table(Upload(name, text.encode(errors="replace")), header=_header_row)


def _framed(data: Any, name: str) -> Any:
    """JSON that names its columns is a table."""
    data = data.get(name, data) if isinstance(data, dict) else data
    if not isinstance(data, dict) and not (isinstance(data, list) and data and isinstance(data[0], dict)):
        return data
    try:
        return pd.DataFrame(data)
    except (ValueError, TypeError):
        raise InputError(f"{name} must be a list of rows, or columns that are equally long.") from None


def _header_row(top: list[list[str]]) -> int | None:
    """The last of the opening rows that hold no number, or pandas' 0, 1, 2 beside its index or above fractions."""
    numbering = [str(index) for index in range(len(top[0]))]
    has_fractions = len(top) > 1 and all("." in cell for cell in top[1])
    if top[0] == ["", *numbering[:-1]] or (top[0] == numbering and len(numbering) > 2 and has_fractions):
        return 0
    first = next((index for index, cells in enumerate(top) if any(map(readings, cells))), 1)
    return first - 1 if first else None
