"""Explain a property of a molecule, or of any other whole graph."""

from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.graph.inputs import class_pickers
from heedmap.app.tasks.whole_graph.inputs import one_of, training, typed_molecule, uploaded_set
from heedmap.app.tasks.whole_graph.sections import LAYOUT
from heedmap.app.tasks.whole_graph.view import OF_MOLECULES
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import LINKED, pick
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench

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
        titles = {
            over: (noun if "smiles" in inputs else over.replace("_", " ")).capitalize()
            for over, noun in OF_MOLECULES.items()
        }
        inputs["over"] = pick("Explain over", list(titles), "whole_graph_over", titles.__getitem__, **LINKED)
    inputs |= class_pickers(row, model, "whole_graph")

workbench(model, {**inputs, "undirected": True}, LAYOUT)
