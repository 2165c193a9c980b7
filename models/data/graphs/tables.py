"""A graph from a node table and an edge table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source
from heedmap.models.data.files.tables import Table, folded, read_table
from heedmap.models.data.graphs.graph import Graph, Ints, both_ways, unused_on_edges
from heedmap.models.data.graphs.nodes import ID, LABEL, TITLE, nodes_of, plain_number

SOURCE = ("source", "from", "src", "source_id", "node1", "citing")
TARGET = ("target", "to", "dst", "target_id", "node2", "cited")


def read_tables(one: Source, other: Source, directed: bool | None = None, label: str | None = None) -> Graph:
    """The tables may come in either order."""
    expected = (*ID, *LABEL, *TITLE, *SOURCE, *TARGET, *([label] if label else ()))
    sources = {read_table(source, expect=expected, header="optional"): source for source in (one, other)}
    nodes, edges = sorted(sources, key=_edge_likeness)
    if _edge_likeness(nodes) == _edge_likeness(edges):
        raise InputError(
            f"Cannot tell which of {nodes.name} and {edges.name} lists the edges. "
            "Give one table source and target columns, and the other an id column."
        )
    if not nodes.has_header:
        nodes = read_table(sources[nodes])
    graph = nodes_of(nodes, label)
    if not edges.has_header and len(edges) and not {cells[0] for cells in edges.cells.values()} & {*(graph.ids or ())}:
        edges = read_table(sources[edges])  # its first row names no node, so it is a header in other words
    return _joined(graph, edges, directed)


def _edge_likeness(table: Table) -> tuple[bool, ...]:
    name = table.name.lower()
    has_ends = bool(table.find(*SOURCE) and table.find(*TARGET))
    return has_ends, "edge" in name or "link" in name, "node" not in name, not table.has_header


def _joined(graph: Graph, table: Table, directed: bool | None) -> Graph:
    ends = [table.find(*SOURCE), table.find(*TARGET)]
    columns = table.columns[:2] if None in ends else [column for column in ends if column]
    if len(columns) < 2:
        raise InputError(f"{table.name} needs two columns, source and target. Check its separator.")
    edges = np.stack([_numbers(graph, table, column) for column in columns])
    kind = table.find("type")  # as Gephi writes it
    kinds = {folded(text) for text in table.text(kind)} if kind else set()
    stated = kinds in ({"directed"}, {"undirected"})
    if directed is None and kinds >= {"directed", "undirected"}:
        raise InputError(f"{table.name} mixes directed and undirected edges. Say which of the two the graph is.")
    whole = edges if (kinds == {"directed"} if directed is None else directed) else both_ways(edges)

    notes = list(graph.notes)
    if directed is None and not stated and whole.shape != edges.shape:
        notes.append("Each edge was read as running both ways. Say that the graph is directed if it is.")
    unused = [column for column in table.columns if column not in (*columns, kind if stated else None)]
    return replace(graph, edges=whole, notes=[*notes, *unused_on_edges(unused)])


def _numbers(graph: Graph, table: Table, column: str) -> Ints:
    """Each row's node. An id spelt in another letter case is accepted where only one node can be meant."""
    ids: Sequence[str] = graph.ids or ()
    numbers = {name: at for at, name in enumerate(ids)}
    index, texts = table.distinct(column)
    found = [numbers.get(text, -1) for text in texts]
    if -1 in found:
        loose = [folded(plain_number(name)) for name in ids]
        counts = Counter(loose)
        numbers = {key: at for at, key in enumerate(loose) if counts[key] == 1}
        found = [
            at if at >= 0 else numbers.get(folded(plain_number(text)), -1)
            for at, text in zip(found, texts, strict=True)
        ]
    nodes = np.array(found, dtype=np.int64)[index]
    if (nodes < 0).any():
        row = int((nodes < 0).argmax())
        text = texts[index[row]]
        cause = f"{text[:40]!r} is not in {graph.name}. Add it there" if text else f"{column!r} is empty. Fill it in"
        raise InputError(f"{table.where(row)}: {cause}, or remove the edge.")
    return nodes
