"""Everything that the workspace keeps, to open, rename, download or delete."""

import math
import time
from collections.abc import Sequence

import streamlit as st

from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.workbench import keeping, navigation
from heedmap.app.workbench.models import picker_key
from heedmap.app.workbench.questions import errors_shown
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import KEPT, choose, draw, short_key
from heedmap.app.workspace import DAYS_IN_BIN, Item
from heedmap.attribution.catalogue import title_of
from heedmap.models.core.registry import task_named

HEADINGS = {"model": "Trained models", "run": "Data set runs", "vectors": "Word vectors", "entry": "In the report"}
PAGE_SIZE = 10  # items under one heading. Each has four controls, and a browser slows down faster than those add up.


def _about(item: Item) -> str:
    details = item.details
    facts = [
        item.task and task_named(item.task).title,
        details.get("model"),
        title_of(details.get("method", "")),
        time.strftime("%d %b %Y, %H:%M", time.localtime(item.created)),
        "Stopped early" if details["stopped"] else "",
        details["summary"],
    ]
    return " · ".join(filter(None, facts))


def _has_all(item: Item, words: Sequence[str]) -> bool:
    text = f"{item.name} {_about(item)}".casefold()
    return all(word in text for word in words)


def _open_item(item: Item) -> None:
    page = {"model": item.task, "run": "dataset", "vectors": "embeddings", "entry": "collection"}[item.kind]
    if item.kind == "model":
        choose(picker_key(item.task), item.id)
        navigation.close_result(page)
    elif item.kind == "run":
        from heedmap.app.workbench.pages.dataset import show_run  # these two pages take a second or more to import

        show_run(item)
    elif item.kind == "vectors":
        from heedmap.app.workbench.pages.embeddings import show_vectors

        show_vectors(item)
    st.switch_page(navigation.page(page))


def _one_page(heading: Heading | Note, items: Sequence[Item], search: str) -> Sequence[Item]:
    """Draws the heading, with the way to the other pages if there are any. A new search starts at its first page."""
    draw(heading)
    if len(items) <= PAGE_SIZE:
        return items
    page = st.pagination(math.ceil(len(items) / PAGE_SIZE), key=f"workspace.{short_key((heading, search))}", **KEPT)
    return items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]


workspace = keeping.workspace()
with errors_shown():
    items = workspace.items(removed=True)[::-1]
draw(keeping.where_kept())
keeping.show_failures()
if not any(map(keeping.is_listed, items)):
    draw(Note("Nothing is kept yet. What you train, run over a data set or add to a report appears here.", "remark"))

search = ""
if len(items) > PAGE_SIZE:
    search = st.text_input("Search", key="workspace.search", placeholder="A name, task, model or date", **KEPT) or ""
if words := search.casefold().split():
    items = [item for item in items if _has_all(item, words)]
    if not items:
        draw(Note("Nothing that is kept matches.", "remark"))

for kind, heading in HEADINGS.items():
    if not (listed := [item for item in items if item.kind == kind and keeping.is_listed(item)]):
        continue
    for item, card in keeping.cards(_one_page(Heading(heading), listed, search)):
        with card:
            with st.container(horizontal=True):
                keeping.name_box(item)
                if st.button("Open", key=f"open.{item.id}"):
                    _open_item(item)
                keeping.download_button(item)
                keeping.action("Delete", workspace.remove, item)
            draw(Note(_about(item)))

if removed := [item for item in items if item.removed]:
    with st.expander("Recently deleted"):
        erased = Note(f"These are erased {'when your visit ends' if is_shared() else f'after {DAYS_IN_BIN} days'}.")
        for item in _one_page(erased, removed, search):
            with st.container(horizontal=True, vertical_alignment="center"):
                draw(Note(f"{item.name} · {_about(item)}"))
                keeping.action("Restore", workspace.restore, item)
                with st.popover("Erase now", key=f"erase.{item.id}"):
                    keeping.action("Erase for good", workspace.erase, item, type="primary")
