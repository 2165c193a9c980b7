"""Input widgets whose values survive a change of page."""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.models.data.files.source import Upload

Choice = TypeVar("Choice")

# For a setting or a bundled example, never for a user's own data: it goes in the page's address, so a link reopens it.
LINKED: Mapping[str, Any] = {"bind": "query-params", "persist_state": "session"}
KEPT: Mapping[str, Any] = {"persist_state": "session"}
INPUT_NOTES = "input_notes"  # in the session, for one run of a page


def upload(label: str, key: str, types: Sequence[str] | None = None, help: str | None = None) -> Upload | None:
    """A file uploader that keeps its file, which Streamlit's own forgets when the page changes."""
    kept, widget = f"{key}.file", f"{key}.uploader"

    def keep() -> None:
        file = st.session_state[widget]
        st.session_state[kept] = file and Upload(file.name, file.getvalue())

    shown = st.file_uploader(label, type=types, key=widget, on_change=keep, help=help)
    file: Upload | None = st.session_state.get(kept)
    if file and not shown:
        _say_kept(file.name, key, kept)
    return file


def uploads(label: str, key: str, types: Sequence[str], help: str) -> list[Upload]:
    """As `upload`, for several files."""
    kept, widget = f"{key}.files", f"{key}.uploader"

    def keep() -> None:
        st.session_state[kept] = [Upload(file.name, file.getvalue()) for file in st.session_state[widget]]

    shown = st.file_uploader(label, type=types, accept_multiple_files=True, key=widget, on_change=keep, help=help)
    files: list[Upload] = st.session_state.get(kept, [])
    if files and not shown:
        _say_kept(", ".join(file.name for file in files), key, kept)
    return files


def _say_kept(names: str, key: str, kept: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        draw(Note(f"Using {names}"))
        st.button("Remove", key=f"{key}.remove", type="tertiary", on_click=lambda: st.session_state.pop(kept))


def note_on_input(notes: Sequence[str]) -> None:
    """What a reader left out of this run's input. It joins the result's warnings, and so reaches its exports too."""
    st.session_state.setdefault(INPUT_NOTES, []).extend(notes)


def pick(
    label: str, options: Sequence[Choice], key: str, name: Callable[[Choice], str] = str, **settings: Any
) -> Choice:
    """A row of buttons of which one is always chosen. Their names are Markdown, so they must be our own words."""
    chosen = st.segmented_control(
        label, options, default=options[0], required=True, format_func=name, key=key, **{**KEPT, **settings}
    )
    return options[0] if chosen is None else chosen


def literal(text: str) -> str:
    """A user's text for a label that is read as Markdown: a code span, in which nothing is markup."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {' '.join(text.split()) or '␣'} {fence}"


def identity(value: Any) -> Hashable:
    """A key for a job. Plain data counts by its content; any other object must be the very same one each run."""
    if isinstance(value, Mapping):
        return tuple(sorted((name, identity(item)) for name, item in value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return value if isinstance(value, Hashable) else SameObject(value)


def short_key(value: object) -> str:
    """A part of a widget's key that changes when `value` does, so that the widget starts afresh."""
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:12]


class SameObject:
    """Holds its object, so that the object's id cannot pass to another while a key lives."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameObject) and other.value is self.value
