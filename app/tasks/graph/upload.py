"""The visitor's own graph: its files, and how they are read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, upload
from heedmap.app.workbench.reading import SHEET_SEPARATOR, read_with_pickers
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.reading import Reading
from heedmap.models.data.files.source import PACKED_SUFFIXES, suffix_of
from heedmap.models.data.graphs.edges import EDGE_ROLES
from heedmap.models.data.graphs.files import TABLES, WHOLE_GRAPHS, read_files
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.nodes import NODE_ROLES
from heedmap.models.data.graphs.options import GraphOptions
from heedmap.models.data.graphs.table_files import CONTENT

NODE_TABLES = (".csv", ".tsv", ".parquet", CONTENT)  # which wait for their edges
DIRECTIONS = {"Directed": True, "Undirected": False}


class _Read(NamedTuple):
    graph: Graph
    reading: Sequence[Reading]


def uploaded_graph(config: Mapping[str, Any]) -> Graph | None:
    """`config` is the chosen model's, whose direction and columns hold until the visitor says otherwise."""
    left, middle, right = st.columns([3, 3, 2])
    with left:
        hint = "One row for each node: an id, a label and features. Or a workbook, GraphML, GEXF, GML or NPZ file."
        first = upload("Node table, or a whole graph", "graph.nodes", [*TABLES, *WHOLE_GRAPHS, *PACKED_SUFFIXES], hint)
    with middle:
        hint = "One row for each edge: its source and its target. It may come alone."
        second = upload("Edge table", "graph.edges", [*TABLES, *PACKED_SUFFIXES], hint)
    with right:
        directed = _direction(GraphOptions().for_model(config).directed)
    files = [first] if first and suffix_of(first) in WHOLE_GRAPHS else [file for file in (first, second) if file]
    if not files:
        draw(Note("Add a node table and an edge table, an edge list, or one file that holds the whole graph."))
        return None
    if second and second not in files:
        draw(Note(f"{files[0].name} holds its own edges, so {second.name} is not read.", "warning"))
    if first and not second and suffix_of(first) in NODE_TABLES:
        draw(Note(f"Add the edge table too. If {first.name} lists the edges, add it there alone."))
        return None

    def read(options: ReadOptions) -> _Read:
        sheets = options.sheet.split(SHEET_SEPARATOR) if options.sheet else None
        given = GraphOptions.of(directed, columns=options.columns, sheet=sheets, encoding=options.encoding)
        graph = read_files(files, given.for_model(config))
        return _Read(graph, graph.readings)

    defaults = GraphOptions(directed).for_model(config)
    content, _ = read_with_pickers(
        files, (*NODE_ROLES, *EDGE_ROLES), read, "graph.files", depends_on=defaults, most_sheets=2
    )
    return content.graph if content else None


def _direction(trained: bool | None) -> bool | None:
    usual = {None: "As the file says", True: "Directed, as in training", False: "Undirected, as in training"}[trained]
    hint = "Tables that do not say are read as undirected."
    chosen = st.selectbox("Edges", list(DIRECTIONS), None, placeholder=usual, key="graph.directed", help=hint, **KEPT)
    return DIRECTIONS[chosen] if chosen else None
