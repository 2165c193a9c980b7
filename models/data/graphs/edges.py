"""A table of edges: which columns are their ends, which nodes those name, and which way they run."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.contents import is_row_number, is_saved_index
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles, Role, match_roles
from heedmap.models.data.files.tables import Table, folded, key_of
from heedmap.models.data.graphs.graph import Graph, Ints, both_ways, unused_on_edges
from heedmap.models.data.graphs.nodes import loose_id
from heedmap.models.data.graphs.options import EDGE_ROLE_NAMES, LINKED, GraphOptions


def _spellings(*words: str) -> tuple[str, ...]:
    return tuple(f"{word}{ending}" for ending in ("", "_id", "_node", "_node_id") for word in words)


def _could_say_unlinked(table: Table, column: str) -> bool:
    """A matrix in long form lists every pair of nodes, most with a weight of 0."""
    return key_of(column) in ("weight", "count", "value", "freq") and bool(_is_zero(table, column).any())


def _is_zero(table: Table, column: str) -> NDArray[np.bool_]:
    index, texts = table.distinct(column)
    return np.array([bool(re.fullmatch(r"(?i)-?0([.,]0*)?|false|no", text)) for text in texts], dtype=bool)[index]


SOURCE = (*_spellings("source", "from", "src", "citing"), "start_id", "node1", "vertex1", "id1")
TARGET = (*_spellings("target", "to", "dst", "cited"), "end_id", "node2", "vertex2", "id2")
EDGE_ROLES = (
    Role("source", SOURCE, "the nodes that edges start at", required=True),
    Role("target", TARGET, "the nodes that edges end at", required=True),
    Role(LINKED, (), "a 0 for rows that are no edges", _could_say_unlinked, label="Column whose 0 means no edge"),
)
WEIGHT = ("weight", "value", "count", "rating", "time", "timestamp")
MOST_EDGE_LIST_COLUMNS = 4  # source, target, weight, time
# Words and last letters that put two columns in order: `from_user` and `to_user`, `gene1` and `gene2`, `u` and `v`.
START_AND_END = (("from", "to"), ("source", "target"), ("src", "dst"), ("start", "end"), ("citing", "cited"))
FIRST_AND_SECOND = ("01", "12", "ab", "ij", "uv")
# A column's name, and what its cells say of whether an edge runs one way. The first is Gephi's.
DIRECTION_COLUMNS = {
    "type": {"directed": True, "undirected": False, "mutual": False},
    "directed": {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False},
}


def match_edge_roles(table: Table, options: GraphOptions, names_nodes: Callable[[str], bool]) -> ColumnRoles:
    """An end with no usual name is found only where no other column could be it. `names_nodes` judges a column."""
    if len(table.columns) < 2:
        raise InputError(f"{table.name} needs two columns, source and target. Check its separator.")
    columns = match_roles(table, EDGE_ROLES, options.for_table(table, (*EDGE_ROLE_NAMES, LINKED)))
    for name, meanings in DIRECTION_COLUMNS.items():
        column = table.find(name)
        if column and column in columns.unused and {*map(folded, table.distinct(column)[1])} <= meanings.keys():
            columns.fill("direction", column)
    if not (open_roles := [role for role in EDGE_ROLE_NAMES if columns.is_open(role)]):
        return columns

    fitting = columns.unused
    for could_be_end in (lambda name: not is_saved_index(table, name) and key_of(name) not in WEIGHT, names_nodes):
        if len(fitting) > len(open_roles):
            fitting = [column for column in fitting if could_be_end(column)]
    ordered = [list(pair) for pair in permutations(fitting[:MOST_EDGE_LIST_COLUMNS], 2) if _are_in_order(*pair)]
    if table.has_header and len(open_roles) == 2 and len(ordered) == 1:
        fitting = ordered[0]
    elif not table.has_header and len(open_roles) == 2 and _is_edge_list(table, fitting):
        fitting = table.columns[:2]
    elif len(fitting) > MOST_EDGE_LIST_COLUMNS and len(table.columns) - len(table) in (0, 1):
        question = f"{table.name} looks like an adjacency matrix, which is not read. Give a row for each edge."
        raise columns.unclear(question, open_roles[0], [], optional=False)
    elif len(fitting) != len(open_roles):
        question = f"In {table.name}, any of {listed(fitting or columns.unused)} could hold the edges' {open_roles[0]}."
        raise columns.unclear(question, open_roles[0], fitting, optional=False)
    elif len(open_roles) == 2 and _one_way(columns, options.directed).any():
        question = f"The edges of {table.name} are directed, and either of {listed(fitting)} could be their source."
        raise columns.unclear(question, "source", fitting, optional=False)
    for role, column in zip(open_roles, fitting, strict=True):
        columns.fill(role, column)
    return columns


def with_edges(graph: Graph, columns: ColumnRoles, directed: bool | None) -> Graph:
    reading, table = columns.settle(), columns.table
    listed_edges = np.stack([_node_numbers(graph, table, columns.require(role)) for role in EDGE_ROLE_NAMES])
    one_way, notes = _one_way(columns, directed), unused_on_edges(columns.unused)
    if linked := columns.get(LINKED):
        is_edge = ~_is_zero(table, linked)
        listed_edges, one_way = listed_edges[:, is_edge], one_way[is_edge]
        notes.append(f"Rows whose {linked!r} is 0 are no edges ({(~is_edge).sum():,}). The others all weigh the same.")
    edges = both_ways(listed_edges, one_way)
    if directed is None and columns.is_open("direction") and edges.shape != listed_edges.shape:
        notes.insert(0, "Each edge was read as running both ways. Say that the graph is directed if it is.")
    return replace(graph, edges=edges, notes=[*graph.notes, *notes], readings=[*graph.readings, reading])


def _are_in_order(first: str, second: str) -> bool:
    first_words, second_words = (re.split(r"[\W_]+", folded(name)) for name in (first, second))
    if any(start in first_words and end in second_words for start, end in START_AND_END):
        return True
    first, second = key_of(first), key_of(second)
    return first[:-1] == second[:-1] and first[-1:] + second[-1:] in FIRST_AND_SECOND


def _is_edge_list(table: Table, fitting: Sequence[str]) -> bool:
    """With no header the ends come first, unless the table could be a matrix or start with its rows' numbers."""
    if list(fitting[:2]) != table.columns[:2]:
        return False
    if len(fitting) == 2:
        return True
    is_matrix = len(table) == len(table.columns) and all({*table.distinct(name)[1]} <= {"0", "1"} for name in fitting)
    is_numbered = is_row_number(table, fitting[0]) and len(table.distinct(fitting[2])[1]) > 1
    return len(table.columns) <= MOST_EDGE_LIST_COLUMNS and not is_matrix and not is_numbered


def _one_way(columns: ColumnRoles, directed: bool | None) -> NDArray[np.bool_]:
    """[row]"""
    column = columns.get("direction")
    if directed is not None or column is None:
        return np.full(len(columns.table), bool(directed))
    index, texts = columns.table.distinct(column)
    return np.array([DIRECTION_COLUMNS[key_of(column)][folded(text)] for text in texts], dtype=bool)[index]


def _node_numbers(graph: Graph, table: Table, column: str) -> Ints:
    """Each row's node. An id spelt in another letter case is accepted where only one node can be meant."""
    ids: Sequence[str] = graph.ids or ()
    exact = {name: node for node, name in enumerate(ids)}
    index, texts = table.distinct(column)
    loose = {}
    if not all(text in exact for text in texts):
        keys = [loose_id(name) for name in ids]
        counts = Counter(keys)
        loose = {key: node for node, key in enumerate(keys) if counts[key] == 1}
    numbers = [exact[text] if text in exact else loose.get(loose_id(text), -1) for text in texts]
    nodes = np.array(numbers, dtype=np.int64)[index]
    if (nodes < 0).any():
        row = int((nodes < 0).argmax())
        text, id_column = texts[index[row]], graph.readings[0].roles["id"][0]
        cause = f"{text[:40]!r} is not in {graph.name}, under {id_column!r}. Add it there"
        cause = cause if text else f"{column!r} is empty. Fill it in"
        raise InputError(f"{table.where(row)}: {cause}, remove the edge, or choose other columns with columns=.")
    return nodes
