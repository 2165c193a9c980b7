"""Explain why a graph attention network does or does not expect a link between two nodes."""

import streamlit as st

from heedmap.app.tasks.graph.inputs import ABOUT, NodeBox, chosen_graph, class_pickers, opening_link
from heedmap.app.tasks.graph.sections import GraphSections
from heedmap.app.tasks.link.view import VIEW
from heedmap.app.workbench.inputs import LINKED, pick
from heedmap.app.workbench.sections import start_page, workbench

start_page("link")
with st.container(border=True):
    row = st.container(horizontal=True)
    model, graph, is_bundled = chosen_graph("link", row)
    boxes = [
        NodeBox(graph, is_bundled, label, opening)
        for label, opening in zip(("First node", "Second node"), opening_link(graph), strict=True)
    ]
    link = [box.show(row.container(width=130)) for box in boxes]
    with row:
        over = pick("Explain over", ["edges", "nodes", "features"], "link_over", str.capitalize, **LINKED)
    asked = class_pickers(row, model, "link") if len(model.class_names) > 2 else {}

if None not in link:
    subject = {"graph": graph, "link": link}
    sections = GraphSections(model, VIEW, subject, boxes[1], ABOUT.get(graph.name, "") if is_bundled else "")
    workbench(model, {**subject, "over": over, "undirected": True, **asked}, sections.layout())
