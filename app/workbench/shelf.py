"""The controls of a kept item: rename, download, remove and undo."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import literal, short_key
from heedmap.app.workbench.keeping import workspace
from heedmap.app.workspace.contents import SUFFIXES, as_one_file
from heedmap.app.workspace.store import LONGEST_NAME, Item
from heedmap.attribution.errors import InputError

UNDO_SECONDS = 120


def is_listed(item: Item) -> bool:
    return item.removed is None or time.time() - item.removed < UNDO_SECONDS


def cards(items: Sequence[Item]) -> Iterator[tuple[Item, Any]]:
    """A box for each item that is not removed.

    One that was just removed leaves Undo in its place, on the far side from Remove. So the second click of a double
    click meets neither Undo nor the next item's button.
    """
    for item in filter(is_listed, items):
        card = st.container(border=True, key=f"item-{item.id}")
        if item.removed is None:
            yield item, card
            continue
        with card.container(horizontal=True, vertical_alignment="center"):
            action("Undo", workspace().restore, item)
            draw(Note(f"Removed “{item.name}”."))


def name_box(item: Item) -> None:
    # A name may come back numbered, or be refused, so each attempt is followed by a new box.
    attempts = f"name.{item.id}"
    key = f"{attempts}.{st.session_state.get(attempts, 0)}.{short_key(item.name)}"

    def rename() -> None:
        st.session_state[attempts] = st.session_state.get(attempts, 0) + 1
        attempt(workspace().rename, item.id, st.session_state[key])

    st.text_input("Name", item.name, LONGEST_NAME, key, on_change=rename, label_visibility="collapsed")


def action(label: str, change: Callable[[str], None], item: Item, **settings: Any) -> None:
    """A button that calls `change` with the item's id."""
    st.button(label, key=f"{label}.{item.id}", on_click=attempt, args=(change, item.id), **settings)


def download_button(item: Item, label: str = "Download") -> None:
    name = re.sub(r"\W+", "-", item.name).strip("-") or item.kind
    file = f"{name}{SUFFIXES[item.kind]}"
    st.download_button(label, lambda: as_one_file(item), file, key=f"download.{item.id}", on_click="ignore")


def attempt(change: Callable[..., None], *arguments: str) -> None:
    """For callbacks, which have no place of their own in the page for a message."""
    try:
        change(*arguments)
    except InputError as error:
        st.toast(literal(str(error)), icon=":material/error:", duration="long")
