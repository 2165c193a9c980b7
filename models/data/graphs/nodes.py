"""A table of nodes as ids, labels, titles and features."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.tables import Table, folded
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints, require_size

ID = ("id", "node", "node_id")
LABEL = ("class", "label", "category", "y")
TITLE = ("title", "name")
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
NO_LABEL = NO_VALUE | {"-1", "unlabelled", "unlabeled"}
YES_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
SPLIT_NAMES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
MAX_CATEGORIES = 100
MAX_FEATURELESS_NODES = 5000

Features = dict[str, NDArray[Any]]


def nodes_of(table: Table, label: str | None) -> Graph:
    """The nodes, as a graph with no edges yet. Every column that is no id, label, title or split is a feature."""
    if not len(table):
        raise InputError(f"{table.name} lists no nodes. Add a row for each.")
    id_column = table.find(*ID) or table.columns[0]
    ids = node_ids(table, id_column)
    label_column = table.find(label) if label else _label_column(table, id_column)
    split_column = table.find("split")
    title_column = next(
        (one for name in (*TITLE, "label") if (one := table.find(name)) not in (None, label_column)), None
    )
    notes = [f"{table.name} has no {label!r} column, so no node has a label."] if label and not label_column else []

    features: Features = {}
    for column in table.columns:
        if column not in (id_column, label_column, split_column, title_column) and not _is_row_count(table, column):
            found = _features(table, column)
            features |= found
            require_size(len(ids), 0, len(features))
            if not found:
                notes.append(f"The column {column!r} is empty or holds free text, so it is not a feature.")
    if not features:
        features = _identities(table, ids)
        notes.append(f"{table.name} has no features, so each node's own identity is its feature.")
    labels, class_names = _labels(table.text(label_column)) if label_column else (None, None)
    return Graph(
        name=table.name,
        features=np.stack(list(features.values()), axis=1, dtype=np.float64),
        edges=np.empty((2, 0), dtype=np.int64),
        labels=labels,
        class_names=class_names,
        feature_names=list(features),
        ids=ids,
        titles=table.text(title_column).tolist() if title_column else None,
        splits=_splits(table, split_column) if split_column else {},
        notes=notes,
    )


def node_ids(table: Table, column: str) -> list[str]:
    ids = table.text(column).tolist()
    if "" in ids:
        raise InputError(f"{table.where(ids.index(''))}: the cell in {column!r} is empty. Name a node there.")
    return ids


def plain_number(text: str) -> str:
    """`3` for `3.0`, which is how pandas writes whole numbers in a column with gaps."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def _label_column(table: Table, id_column: str) -> str | None:
    """Drawing programs keep a node's name under `label` and its place under `x` and `y`."""
    for name in LABEL:
        column = table.find(name)
        if column not in (None, id_column) and not (name == "y" and table.find("x")):
            assert column is not None
            if len(table) < 10 or len(table.distinct(column)[1]) < len(table):
                return column
    return None


def _labels(texts: Sequence[str] | NDArray[Any]) -> tuple[Ints, list[str]]:
    texts = [plain_number(text) for text in texts]
    spellings = {folded(text): text for text in reversed(texts) if folded(text) not in NO_LABEL}
    keys = sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else np.inf, key))
    numbers = {key: at for at, key in enumerate(keys)}
    return np.array([numbers.get(folded(text), -1) for text in texts], np.int64), [spellings[key] for key in keys]


def _is_row_count(table: Table, column: str) -> bool:
    """The unnamed first column that pandas and R write."""
    if column != table.columns[0] or column not in ("1", "Unnamed: 0"):
        return False
    return bool((np.diff(table.numbers(column, strict=False)) == 1).all())


def _features(table: Table, column: str) -> Features:
    """Numbers as they are, yes and no as 1 and 0, and a column of categories as one feature for each."""
    index, texts = table.distinct(column)
    keys = [folded(text) for text in texts]
    filled = np.array([key not in NO_VALUE for key in keys])[index]
    if not filled.any():
        return {}
    yes_no = np.array([YES_NO.get(key, np.nan) for key in keys])[index]
    numbers = table.numbers(column, strict=False) if np.isnan(yes_no[filled]).any() else yes_no
    if 2 * (~np.isnan(numbers)).sum() > filled.sum():
        if np.isnan(numbers).any():
            row = int(np.isnan(numbers).argmax())
            found = f"{texts[index[row]][:40]!r} is not a number" if filled[row] else "a value is missing"
            raise InputError(f"{table.where(row)}: {found} in {column!r}. Put a number there, or remove the column.")
        return {column: numbers}
    categories = sorted(set(keys) - NO_VALUE)
    if len(categories) > MAX_CATEGORIES or len(categories) == len(table) >= 10:
        return {}
    return {f"{column}={category}": np.array([key == category for key in keys])[index] for category in categories}


def _identities(table: Table, ids: Sequence[str]) -> Features:
    if len(ids) > MAX_FEATURELESS_NODES:
        raise InputError(
            f"{table.name} has no features, which is allowed up to {MAX_FEATURELESS_NODES:,} nodes. Add some."
        )
    return {f"node={name}": row for name, row in zip(ids, np.eye(len(ids), dtype=bool), strict=True)}


def _splits(table: Table, column: str) -> dict[str, Ints]:
    texts = [folded(text) for text in table.text(column)]
    for row, text in enumerate(texts):
        if text not in SPLIT_NAMES and text not in NO_VALUE:
            raise InputError(f"{table.where(row)}: {text[:40]!r} is not a split. Use train, validation or test.")
    part = np.array([SPLIT_NAMES.get(text, -1) for text in texts])
    return {name: np.flatnonzero(part == at) for at, name in enumerate(SPLITS) if (part == at).any()}
