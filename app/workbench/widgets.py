"""Drawing blocks, and widgets that keep their values across reruns and pages.

A user's text goes through `draw`, and never into Markdown.
"""

import hashlib
import itertools
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import streamlit as st
from cachetools import LRUCache, cached
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.attention import SCRIPT
from heedmap.app.figures.blocks import Block, Chart, Folded, HeadView, Note, to_markup
from heedmap.app.figures.theme import CHART_CONFIG
from heedmap.attribution.options import OPTIONS
from heedmap.attribution.wording import naming_controls
from heedmap.models.core.registry import TASKS
from heedmap.models.data.files.source import Upload

PAGE_TASK = "page_task"  # in the session: the task that the page is explaining
IMAGE_FORMAT = "image_format"
MOUNTED_HEAD_VIEW = f"""{SCRIPT}
export default ({{parentElement, data, setStateValue}}) => {{
  drawHead(parentElement, data, row => setStateValue("row", row));
}};
"""

Choice = TypeVar("Choice")
Value = TypeVar("Value")

# For a setting or a bundled example, never for a user's own data: it goes in the page's address, so a link reopens it.
LINKED: Mapping[str, Any] = {"bind": "query-params", "persist_state": "session"}
KEPT: Mapping[str, Any] = {"persist_state": "session"}
INPUT_NOTES = "input_notes"  # in the session, for one run of a page

_remembering = threading.Lock()  # a rerun starts before the run that it replaces has stopped


def draw(*blocks: Block, key: str | None = None) -> None:
    """Give a `key` to keep a chart's zoom when other charts come and go above it."""
    for at, block in enumerate(blocks):
        own = key and f"{key}.{at}"
        if isinstance(block, Folded):
            with st.expander(block.title):
                draw(*block.blocks, key=own)
        elif isinstance(block, Chart):
            chart(block, key=own)
        elif isinstance(block, HeadView):
            pointable(block, key=own)
        elif isinstance(block, Note) and block.tone in ("error", "warning", "question"):
            st.html(str(to_markup(replace(block, text=naming_controls(block.text, control_labels())))))
        else:
            st.html(str(to_markup(block)))


def control_labels() -> dict[str, str]:
    """What a message calls each argument in a page. Where tasks label one differently, the page's own task decides."""
    tasks = sorted(TASKS.values(), key=lambda task: task.name == st.session_state.get(PAGE_TASK))
    arguments = [*(argument for task in tasks for argument in task.arguments.values()), *OPTIONS.values()]
    return {argument.name: argument.label for argument in arguments if argument.label}


def chart(block: Chart, key: str | None = None, **options: Any) -> Any:
    """`options` go to `st.plotly_chart`, such as `on_select`."""
    image = {"format": st.session_state.get(IMAGE_FORMAT, "PNG").lower(), "filename": block.name, "scale": 2}
    return st.plotly_chart(
        block.figure,
        # Equal charts may stand in one page, and Streamlit tells them apart only by key.
        key=key or f"chart.{next(st.session_state.setdefault('charts_drawn', itertools.count()))}",
        config={**CHART_CONFIG, "toImageButtonOptions": image},
        height=block.figure.layout.height or "content",
        alt=block.name,
        **options,
    )


def clicked_in(key: str) -> list[Any]:
    """The `customdata` of the point that is selected in the chart with this key. Streamlit may send it as a dict."""
    points = st.session_state[key].selection.points if key in st.session_state else []
    data = points[0].get("customdata", []) if points else []
    return list(data.values() if isinstance(data, Mapping) else data)


def pointable(block: HeadView, key: str | None = None) -> int | None:
    """Pointing is handled in the browser. Only a click comes back, as the row of the word that was kept."""
    component = st.components.v2.component("head_view", js=MOUNTED_HEAD_VIEW, isolate_styles=False)
    row: int | None = component(data=block.data, key=key, on_row_change=lambda: None).get("row")
    return row


def side_by_side(*columns: Iterable[Block]) -> None:
    for place, blocks in zip(st.columns(len(columns), gap="large"), columns, strict=True):
        with place:
            draw(*blocks)


def grid(width: int, **settings: Any) -> Iterator[DeltaGenerator]:
    """Places in rows of `width`, for as many as are taken."""
    while True:
        yield from st.columns(width, **settings)


def table_height(rows: int) -> int:
    """In pixels, for a data frame that shows its header and up to seven rows."""
    return 38 + 35 * min(rows, 7)


def remembered(name: str, key: Hashable, make: Callable[[], Value], most: int = 1) -> Value:
    """`make()`, which is the same object on every run while `key` is among the `most` latest under this name."""
    cache = st.session_state.setdefault(name, LRUCache(most))
    return cached(cache, lambda: key, _remembering)(make)()


def upload(label: str, key: str, types: Sequence[str] | None = None, help: str | None = None) -> Upload | None:
    """As `uploads`, for one file."""
    return next(iter(uploads(label, key, types, help, several=False)), None)


def uploads(
    label: str, key: str, types: Sequence[str] | None, help: str | None, *, several: bool = True
) -> list[Upload]:
    """A file uploader that keeps its files, which Streamlit's own forgets when the page changes."""
    kept, widget = f"{key}.files", f"{key}.uploader"

    def keep() -> None:
        given = st.session_state[widget] if several else [st.session_state[widget]]
        st.session_state[kept] = [Upload(file.name, file.getvalue()) for file in given if file]

    shown = st.file_uploader(label, types, accept_multiple_files=several, key=widget, help=help, on_change=keep)
    files: list[Upload] = st.session_state.get(kept, [])
    if files and not shown:
        with st.container(horizontal=True, vertical_alignment="center"):
            draw(Note(f"Using {', '.join(file.name for file in files)}"))
            st.button("Remove", key=f"{key}.remove", type="tertiary", on_click=lambda: st.session_state.pop(kept))
    return files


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


def choose(key: str, value: str | None) -> None:
    """Set the `choice` with this key.

    It becomes a new widget. Were the old one given the value, a request already on its way from the browser could
    put the former value back, and the page would show one option's result under another's name.
    """
    st.session_state[f"{key}.set"] = value, f"{key}.{uuid.uuid4().hex}"


def choice(
    label: str, names: Mapping[str, str], key: str, default: str | None, *, linked: bool, **settings: Any
) -> str | None:
    """One of the keys of `names`. If `linked`, what its user picks goes in the page's address."""
    value, widget = st.session_state.get(f"{key}.set", (default, key))

    def hand_back() -> None:
        st.session_state[key] = st.session_state[widget]
        st.session_state.pop(f"{key}.set", None)

    if widget == key:
        settings |= LINKED if linked else KEPT
    else:
        settings |= {"on_change": hand_back, **KEPT}
    options, start = list(names), value if value in names else default
    index = None if start is None else options.index(start)
    chosen = st.selectbox(label, options, index, names.__getitem__, key=widget, **settings)
    return chosen if chosen in names else None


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
