"""Choosing a graph and a node, and training on the visitor's own graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, LINKED, short_key
from heedmap.app.workbench.training import Training, training_panel
from heedmap.app.workbench.workspace_jobs import Monitor
from heedmap.attribution.errors import InputError
from heedmap.models.data.graphs.graph import Graph, NodeId

if TYPE_CHECKING:
    from heedmap.models.checkpoint import Checkpoint

LAYERS = {"GAT": "gat", "GATv2": "gatv2"}
MOST_FOUND = 50


@dataclass(frozen=True, eq=False)
class NodeBox:
    """The box that holds the node's id. A bundled graph's goes in the page's address, and a visitor's own does not."""

    graph: Graph
    bundled: bool

    @property
    def key(self) -> str:
        if self.bundled:
            return f"{self.graph.name}_node"
        return f"graph.node.{short_key((self.graph.name, self.graph.node_count, self.graph.id_of(0)))}"

    def go_to(self, node: NodeId) -> None:
        """For callbacks."""
        st.session_state[self.key] = str(node)

    def show(self, place: Any) -> NodeId | None:
        """The box goes in `place`, which may be narrow, and what a search finds goes in the page."""
        graph = self.graph
        kept = LINKED if self.bundled else KEPT
        text = place.text_input(
            "Node", str(_opening_node(graph)), key=self.key, help="An id, or words of a title.", **kept
        )
        try:
            return graph.id_of(graph.number_of(text))
        except InputError:
            found = graph.search(text, MOST_FOUND)
        if not found:
            draw(Note(f"No node has {text[:60]!r} in its id or title.", "warning"))
            return None
        chosen = st.selectbox(
            f"Matches (the first {MOST_FOUND})" if len(found) == MOST_FOUND else "Matches",
            found,
            format_func=lambda node: f"{graph.id_of(node)}  {graph.title_of(node)}",
            key=f"graph.match.{short_key((self.key, text))}",
            **KEPT,
        )
        return graph.id_of(chosen)


def training(graph: Graph) -> None:
    with st.container(horizontal=True):
        layer = LAYERS[st.selectbox("Layer", list(LAYERS), key="graph.train.layer", **KEPT)]
        epochs = st.number_input("Most epochs", 1, 5000, 500, key="graph.train.epochs", **KEPT)
    training_panel("graph", Training(graph.name, graph, _trainer(graph, layer=layer, epochs=epochs)))


def _trainer(graph: Graph, **changes: Any) -> "Callable[[Monitor], Checkpoint]":
    def run(monitor: Monitor) -> "Checkpoint":
        from heedmap.models.settings import changed
        from heedmap.models.training.graph import GraphRecipe, settings_for, summary_of

        checkpoint = monitor.train(GraphRecipe(graph, changed(settings_for(graph), changes)))
        monitor.summary = summary_of(checkpoint)
        return checkpoint

    return run


def _opening_node(graph: Graph) -> NodeId:
    """An unseen node with enough around it to be worth a look, and little enough to take in."""
    tested = graph.splits.get("test", ())
    nodes = np.asarray(tested if len(tested) else np.arange(graph.node_count))[:200]
    degrees = dict(zip(*np.unique(graph.edges_into(nodes)[1], return_counts=True), strict=True))
    return graph.id_of(max(nodes, key=lambda node: (len(graph.planted.get(node, ())), -abs(degrees.get(node, 0) - 5))))
