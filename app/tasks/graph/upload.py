"""The visitor's own graph: its files, and how they are read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import upload
from heedmap.app.workbench.questions import Answers
from heedmap.app.workbench.reading import file_answers, read_with_pickers
from heedmap.attribution.errors import InputError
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


class _Read(NamedTuple):
    graph: Graph
    reading: Sequence[Reading]


def uploaded_graph(model: Any) -> Graph | None:
    """The chosen model's direction and columns hold until the visitor says otherwise."""
    left, middle, right = st.columns([3, 3, 2])
    with left:
        hint = "One row for each node: an id, a label and features. Or a workbook, GraphML, GEXF, GML or NPZ file."
        first = upload("Node table, or a whole graph", "graph.nodes", [*TABLES, *WHOLE_GRAPHS, *PACKED_SUFFIXES], hint)
    with middle:
        hint = "One row for each edge: its source, its target and any weight. It may come alone."
        second = upload("Edge table", "graph.edges", [*TABLES, *PACKED_SUFFIXES], hint)
    files = [first] if first and suffix_of(first) in WHOLE_GRAPHS else [file for file in (first, second) if file]
    if not files:
        draw(Note("Add a node table and an edge table, an edge list, or one file that holds the whole graph."))
        return None
    if second and second not in files:
        draw(Note(f"{files[0].name} holds its own edges, so {second.name} is not read.", "warning"))
    if first and not second and suffix_of(first) in NODE_TABLES:
        draw(Note(f"Add the edge table too. If {first.name} lists the edges, add it there alone."))
        return None

    answers = file_answers(files, "graph.files")
    directed, config = answers.arguments.get("directed"), model.config if model else {}

    def read(options: ReadOptions) -> _Read:
        given = GraphOptions.of(directed, **options.arguments()).for_model(config)
        graph = read_files(files, given)
        if directed is None and given.trained_one_way is not None and not _fits(model, graph):
            # The graph is for training another model, and this one's direction says nothing about it.
            graph = read_files(files, replace(given, trained_one_way=None, trained_as_told=False))
        return _Read(graph, graph.readings)

    defaults = GraphOptions(directed).for_model(config)
    content, _ = read_with_pickers(
        files, (*NODE_ROLES, *EDGE_ROLES), read, "graph.files", depends_on=defaults, most_sheets=2
    )
    if content is None:
        return None
    with right:
        _direction(answers, content.graph)
    return content.graph


def _fits(model: Any, graph: Graph) -> bool:
    try:
        model.align(graph)
    except InputError:
        return False
    return True


def _direction(answers: Answers, graph: Graph) -> None:
    """Shows how the edges were read, and overrules that when it is changed."""
    is_directed = answers.arguments.get("directed", graph.is_one_way)
    widget = f"{answers.key}.directed.{is_directed}"

    def change() -> None:
        answers.withdraw(["directed"])
        answers.arguments["directed"] = chosen = st.session_state[widget]
        answers.said[titles[chosen]] = "directed"

    titles = {True: "Directed", False: "Undirected"}
    st.selectbox(
        "Edges", list(titles), int(not is_directed), format_func=titles.__getitem__, key=widget, on_change=change
    )
