"""A table of nodes as ids, labels, titles and features."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.reading import PREVIEW_ROWS, Cells, listed
from heedmap.models.data.files.roles import ColumnRoles, Role, match_roles
from heedmap.models.data.files.tables import Table, folded, key_of
from heedmap.models.data.graphs.features import (
    FEW_NODES,
    NO_VALUE,
    YES_NO,
    features_of,
    identities,
    likely_features,
)
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints
from heedmap.models.data.graphs.options import NODE_ROLE_NAMES, GraphOptions

ID = ("id", "node", "node_id", "vertex")
LABEL = ("class", "label", "category", "y")
TITLE = ("title", "name", "label")
NO_LABEL = NO_VALUE | {"-1", "unlabelled", "unlabeled"}
SPLIT_NAMES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
MASK_COLUMNS = {f"{name}mask": SPLITS[part] for name, part in SPLIT_NAMES.items()}  # PyG's `train_mask`
PREVIEW_FEATURES = 4

NODE_ROLES = (
    Role("id", ID, "the nodes' ids", required=True, ranked=True),
    Role("label", holds="the nodes' classes"),
    Role("title", holds="the nodes' titles"),
    Role("split", holds="the split into training, validation and test nodes"),
    Role("features", several=True),
)


def nodes_of(table: Table, options: GraphOptions, ends: Collection[str] = ()) -> Graph:
    """The nodes, as a graph with no edges yet. `ends` are the nodes that the edges name, which show the id column."""
    if not len(table):
        raise InputError(f"{table.name} lists no nodes. Add a row for each.")
    columns = _match_node_roles(table, options, ends)
    ids = _ids(table, columns.require("id"))
    label, title = columns.get("label"), columns.get("title")
    if columns.is_open("features"):
        features = likely_features(table, columns.unused, options)
    else:
        features = features_of(table, columns.all("features"), options)
        if idle := [column for column in columns.all("features") if column not in features.columns]:
            raise InputError(f"In {table.name}, {listed(idle)} is empty or holds free text. Choose other features.")
    columns.fill("features", *features.columns)

    notes = list(features.notes)
    if not features.values:
        notes.append(f"{table.name} gives its nodes no features, so each node's own identity is its feature.")
    values = features.values or identities(table.name, ids)
    labels, class_names = _labels(table.text(label)) if label else (None, None)
    graph = Graph(
        name=table.name,
        features=np.stack(list(values.values()), axis=1, dtype=np.float64),
        edges=np.empty((2, 0), dtype=np.int64),
        labels=labels,
        class_names=class_names,
        feature_names=list(values),
        ids=ids,
        titles=table.text(title).tolist() if title else None,
        splits=_splits(table, columns.all("split")),
        notes=notes,
    )
    return replace(graph, readings=[replace(columns.settle(), parsed=_preview(graph))])


def loose_id(text: str) -> str:
    """The same for any letter case, and for `3` and `3.0`."""
    return folded(plain_number(text))


def loose_ids(table: Table, column: str) -> set[str]:
    return {loose_id(text) for text in table.distinct(column)[1]} - {""}


def could_be_ids(table: Table, column: str) -> bool:
    texts = table.distinct(column)[1]
    return len(texts) == len(table) and "" not in texts


def _match_node_roles(table: Table, options: GraphOptions, ends: Collection[str]) -> ColumnRoles:
    """Names mean different things in different programs, so only the id and the split are found by name alone."""
    chosen = options.for_table(table, NODE_ROLE_NAMES)
    columns = match_roles(table, NODE_ROLES, chosen)
    for role in ("label", "title", "features"):
        if role not in chosen.columns:
            columns.filled.pop(role, None)
    if columns.is_open("label") and options.label:
        columns.fill("label", *_unused_called(columns, [options.label]))
    if columns.is_open("id"):
        columns.fill("id", _id_column(columns, ends))
    if columns.is_open("label"):
        columns.fill("label", *_label_columns(columns)[:1])
    if columns.is_open("title"):
        columns.fill("title", *_unused_called(columns, TITLE)[:1])
    if columns.is_open("split"):
        spare = [column for column in columns.unused if key_of(column) not in options.model_features]
        masks = [column for column in spare if key_of(column) in MASK_COLUMNS]
        columns.fill("split", *([column for column in spare if _holds_splits(table, column)][:1] or masks))
    return columns


def _unused_called(columns: ColumnRoles, names: Sequence[str]) -> list[str]:
    return [column for name in names if (column := columns.table.find(name)) and column in columns.unused]


def _id_column(columns: ColumnRoles, ends: Collection[str]) -> str:
    """The column that holds the nodes which the edges name. Any that it lacks are named with their edge."""
    table, wanted = columns.table, {loose_id(end) for end in ends}
    distinct = [column for column in columns.unused if could_be_ids(table, column)]
    counts = {column: len(wanted & loose_ids(table, column)) for column in distinct}
    most = max(counts.values(), default=0)
    best = [column for column, count in counts.items() if count == most]
    if not best or (2 * most <= len(wanted) and wanted):
        question = f"In {table.name}, none of {listed(table.columns)} gives each node of the edges an id of its own."
        raise columns.unclear(question, "id", distinct, optional=False)
    if any((table.text(column) != table.text(best[0])).any() for column in best[1:]):
        question = f"In {table.name}, each of {listed(best)} could hold the ids that the edges use."
        raise columns.unclear(question, "id", best, optional=False)
    return best[-1]  # a saved index comes before the column that it repeats


def _label_columns(columns: ColumnRoles) -> list[str]:
    """Drawing programs keep a node's name under `label` and its place under `x` and `y`."""
    table = columns.table
    named = _unused_called(columns, [name for name in LABEL if name != "y" or not table.find("x")])
    repeating = [column for column in named if len(table.distinct(column)[1]) < len(table)]
    if repeating or len(table) >= FEW_NODES:
        return repeating
    return [column for column in named if (table.text(column) != table.text(columns.require("id"))).any()]


def _ids(table: Table, column: str) -> list[str]:
    ids: list[str] = table.text(column).tolist()
    if "" in ids:
        raise InputError(f"{table.where(ids.index(''))}: the cell in {column!r} is empty. Name a node there.")
    return ids


def plain_number(text: str) -> str:
    """`3` for `3.0`, which is how pandas writes whole numbers in a column with gaps."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def _labels(texts: Sequence[str] | NDArray[Any]) -> tuple[Ints, list[str]]:
    texts = [plain_number(text.rstrip(" .,;") or text) for text in texts]
    spellings = {folded(text): text for text in reversed(texts) if folded(text) not in NO_LABEL}
    keys = sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else np.inf, key))
    numbers = {key: number for number, key in enumerate(keys)}
    return np.array([numbers.get(folded(text), -1) for text in texts], np.int64), [spellings[key] for key in keys]


def _holds_splits(table: Table, column: str) -> bool:
    names = {folded(text) for text in table.distinct(column)[1][:20]} - NO_VALUE
    return names <= SPLIT_NAMES.keys() and len(names) > 1 and not names.isdisjoint(("train", "training"))


def _splits(table: Table, columns: Sequence[str]) -> dict[str, Ints]:
    """From one column that names each node's split, or from PyG's masks."""
    if all(key_of(column) in MASK_COLUMNS for column in columns):
        marked = {column: np.flatnonzero([_is_marked(text) for text in table.text(column)]) for column in columns}
        return {MASK_COLUMNS[key_of(column)]: nodes for column, nodes in marked.items() if len(nodes)}
    texts = [folded(text) for text in table.text(columns[0])]
    for row, text in enumerate(texts):
        if text not in SPLIT_NAMES and text not in NO_VALUE:
            raise InputError(f"{table.where(row)}: {text[:40]!r} is not a split. Use train, validation or test.")
    part = np.array([SPLIT_NAMES.get(text, -1) for text in texts])
    return {name: np.flatnonzero(part == number) for number, name in enumerate(SPLITS) if (part == number).any()}


def _is_marked(text: str) -> bool:
    return loose_id(text) == "1" or bool(YES_NO.get(folded(text)))


def _preview(graph: Graph) -> Cells:
    """The first nodes as the model will see them."""
    nodes = range(min(graph.node_count, PREVIEW_ROWS))
    cells = {"id": [str(graph.id_of(node)) for node in nodes]}
    if graph.labels is not None and graph.class_names:
        cells["label"] = [graph.class_names[graph.labels[node]] if graph.labels[node] >= 0 else "" for node in nodes]
    for name, values in zip((graph.feature_names or ())[:PREVIEW_FEATURES], graph.features.T, strict=False):
        cells.setdefault(name, [f"{values[node]:g}" for node in nodes])
    return cells
