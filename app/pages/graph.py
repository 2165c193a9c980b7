"""Explain a graph attention network's decision about a node."""

from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.graph.inputs import NodeBox, training
from heedmap.app.tasks.graph.sections import GraphSections
from heedmap.app.tasks.graph.upload import uploaded_graph
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, LINKED, pick, short_key
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench
from heedmap.attribution.errors import InputError

ABOUT = {
    "motifs": (
        "A generated graph in which the true reason is known. A member's class is the motif that hangs from it: "
        "a relay to A (chain), a relay to B and C (fork), or relays to D and to E (wings). Only members have a class."
    ),
    "cora": "Papers and their citations. A paper's features are the words that it uses, and its class is its topic.",
}

start_page("graph")
with st.container(border=True):
    row = st.container(horizontal=True)
    with row.container(width=160):
        model: Any = model_picker("graph")
    with row:
        own = pick("Graph", ["The model's", "My own"], "graph.source") == "My own"
    graph = None
    if own:
        graph = uploaded_graph(model.config if model else {})
    elif model and model.own_graph:
        graph = background(("graph", model.own_graph), lambda: model.fit().graph, "Loading the graph")
    elif model:
        draw(Note("This model's graph is not bundled. Choose “My own” and add its files.", "remark"))
    if graph is None:
        st.stop()

    misfit = None
    try:
        if model:
            model.fit(graph)
    except InputError as error:
        misfit = str(error)
    if own:
        labelled = 0 if graph.labels is None else int((graph.labels >= 0).sum())
        sizes = f"{graph.node_count:,} nodes ({labelled:,} labelled), {graph.edge_count:,} one-way edges"
        features = "1 feature" if graph.feature_count == 1 else f"{graph.feature_count:,} features"
        draw(Note(f"{graph.name}: {sizes}, {features}."))
        if misfit:
            draw(*(Note(text, "warning") for text in (misfit, *graph.notes)))
        with st.expander("Train a model on this graph", expanded=True):
            training(graph)
    elif misfit:
        draw(Note(misfit, "error"))
    if model is None or misfit:
        st.stop()

    box = NodeBox(graph, bundled=not own)
    node = box.show(row.container(width=110))
    with row:
        over = pick("Explain over", ["edges", "nodes", "features"], "graph_over", str.capitalize, **LINKED)
    classes, kept = model.class_names, KEPT if own else LINKED
    key = short_key(classes) if own else graph.name
    label = row.selectbox("Class", classes, None, placeholder="Predicted", key=f"{key}_class", **kept)
    against = row.selectbox("Against", classes, None, placeholder="All others", key=f"{key}_against", **kept)

if node is not None:
    inputs = {"graph": graph, "node": node, "over": over, "label": label, "against": against}
    workbench(model, inputs, GraphSections(model, box, "" if own else ABOUT.get(graph.name, "")).layout())
