"""Explain a property of a molecule, or of any other whole graph."""

from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.graph.inputs import class_pickers
from heedmap.app.tasks.whole_graph.inputs import one_of, training, typed_molecule, uploaded_set
from heedmap.app.tasks.whole_graph.sections import LAYOUT
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import LINKED, pick
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench
from heedmap.models.tasks.graph.schema import nouns_of

LEVELS = ("nodes_and_edges", "nodes", "edges", "features")

start_page("whole_graph")
with st.container(border=True):
    row = st.container(horizontal=True)
    with row.container(width=190):
        model: Any = model_picker("whole_graph")
    with row:
        is_typed = pick("Input", ["A SMILES string", "A file"], "whole_graph.source") != "A file"
    inputs = None
    if is_typed:
        inputs = typed_molecule(row)
    elif data := uploaded_set():
        with st.expander("Train a model on this file", expanded=True):
            training(data)
        inputs = one_of(data)
    if model is None or inputs is None:
        st.stop()
    if "graph" in inputs and model.config.get("molecules"):
        draw(Note(f"{model.name} reads SMILES strings. Train a model on these graphs, or choose one.", "remark"))
        st.stop()

    with row:
        titles = {over: nouns_of(over, is_molecule="smiles" in inputs).capitalize() for over in LEVELS}
        inputs["over"] = pick("Explain over", list(titles), "whole_graph_over", titles.__getitem__, **LINKED)
    inputs |= class_pickers(row, model, "whole_graph")

workbench(model, {**inputs, "undirected": True}, LAYOUT)
