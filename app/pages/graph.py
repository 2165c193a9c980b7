"""Explain a graph attention network's decision about a node."""

import streamlit as st

from heedmap.app.tasks.graph.inputs import ABOUT, NodeBox, chosen_graph, class_pickers, opening_node
from heedmap.app.tasks.graph.sections import GraphSections
from heedmap.app.tasks.graph.view import VIEW
from heedmap.app.workbench.inputs import LINKED, pick
from heedmap.app.workbench.sections import start_page, workbench

start_page("graph")
with st.container(border=True):
    row = st.container(horizontal=True)
    model, graph, is_bundled = chosen_graph("graph", row)
    box = NodeBox(graph, is_bundled, "Node", opening_node(graph))
    node = box.show(row.container(width=90))
    with row:
        over = pick("Explain over", ["edges", "nodes", "features"], "graph_over", str.capitalize, **LINKED)
    asked = class_pickers(row, model, graph.name, linked=is_bundled)

if node is not None:
    subject = {"graph": graph, "node": node}
    sections = GraphSections(model, VIEW, subject, box, ABOUT.get(graph.name, "") if is_bundled else "")
    workbench(model, {**subject, "over": over, **asked}, sections.layout())
