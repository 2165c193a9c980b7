"""Several results and the user's notes, as one report."""

from dataclasses import replace

import streamlit as st

from heedmap.app.figures.blocks import Folded, Note
from heedmap.app.report.files import contents
from heedmap.app.views.base import view_of
from heedmap.app.views.checks import verdict_sentence
from heedmap.app.workbench import navigation
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.exports import collection
from heedmap.app.workbench.inputs import KEPT

navigation.title("collection")
entries = collection()
if not entries:
    draw(Note("Nothing has been collected yet. On any task's page, choose Export, then Add to report.", "remark"))
    st.stop()

top = st.container(horizontal=True, vertical_alignment="bottom")
title = top.text_input("Title", "Heedmap report", key="report_title", **KEPT)
for at, entry in enumerate(entries):
    view = view_of(entry.result.task)
    key = f"entry.{entry.id}"
    with st.container(border=True):
        with st.container(horizontal=True):
            draw(Note(f"{at + 1}. {view.title}: {entry.result.model}"))
            st.button("Remove", key=f"{key}.remove", type="tertiary", on_click=entries.__delitem__, args=(at,))
        draw(view.headline(entry.result), verdict_sentence(entry.result, entry.target))
        draw(Folded("Evidence", view.evidence(entry.result, entry.target)), key=key)
        entries[at] = replace(entry, note=st.text_area("Your note", key=f"{key}.note", height=80, **KEPT) or "")

top.download_button(
    "Download report",
    lambda: contents(entries, ".html", title),
    "heedmap-report.html",
    "text/html",
    on_click="ignore",
    type="primary",
    icon=":material/download:",
)
