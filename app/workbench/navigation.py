"""The pages, and the frame that they share.

Their files are not in a `pages/` beside main.py, since Streamlit would serve a server's first link straight from there.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from heedmap.app.figures.blocks import STYLE
from heedmap.app.workbench.widgets import PAGE_TASK
from heedmap.models.core.registry import MORE_MODELS, TASKS, task_named
from heedmap.models.data.files.source import ASSETS

if TYPE_CHECKING:
    from heedmap.attribution.explanation import Explanation
    from heedmap.models.core.model import Model

HERE = Path(__file__).resolve().parent
PAGE_STYLE = (HERE / "page.css").read_text(encoding="utf-8")
GENERAL = "general.py"  # whose form follows from a task's `Inputs` alone
TASK_FILES = {
    "qa": "qa.py",
    "seq2seq": "seq2seq.py",
    "chat": "chat.py",
    "graph": "graph.py",
    "link": "graph.py",
    "whole_graph": "whole_graph.py",
    "risk": "risk.py",
    "module": "module.py",
}


@dataclass(frozen=True)
class Page:
    """An entry of the menu."""

    group: str
    title: str
    icon: str
    file: str = GENERAL
    purpose: str = ""


PAGES = {  # by address
    "home": Page("", "Home", "home", "home.py"),
    **{
        name: Page("Explain", task.title, task.icon, TASK_FILES.get(name, GENERAL), task.purpose)
        for name, task in TASKS.items()
        if not task.page
    },
    MORE_MODELS: Page(
        "Explain", "More models", "apps", GENERAL, "Why this masked word, tag, similarity or image class?"
    ),
    "dataset": Page(
        "Explore", "Data set", "table_chart", "dataset.py", "Where does a model fail, and what does it lean on?"
    ),
    "embeddings": Page(
        "Explore", "Embeddings", "scatter_plot", "embeddings.py", "What does a model's table of word vectors hold?"
    ),
    "saved": Page("Keep", "Open a result", "folder_open", "saved.py", "Read a saved result again, with no model."),
    "collection": Page(
        "Keep", "Report", "description", "collection.py", "Several results and your notes, in one file."
    ),
    "workspace": Page(
        "Keep", "Workspace", "inventory_2", "workspace.py", "The models, runs and results that you have kept."
    ),
}


def page_of(task: str) -> str:
    """The address of the page that a task's models are explained on."""
    return task_named(task).page or task


def page(name: str) -> StreamlitPage:
    about = PAGES[name]
    source = HERE / "pages" / about.file
    return st.Page(source, title=about.title, icon=f":material/{about.icon}:", url_path=name, default=name == "home")


def frame() -> StreamlitPage:
    """Draws the logo, the menu and the title. Returns the page that was asked for, to be run."""
    icon = str(ASSETS / "icon.svg")
    st.set_page_config(page_icon=icon, layout="wide")
    st.logo(str(ASSETS / "logo.svg"), size="large", icon_image=icon)
    st.html(f"<style>{STYLE}{PAGE_STYLE}</style>")
    groups: dict[str, list[StreamlitPage]] = {}
    for name, about in PAGES.items():
        groups.setdefault(about.group, []).append(page(name))
    asked = st.navigation(groups, expanded=True)
    former = st.session_state.get("page")
    st.session_state["page"] = st.session_state[PAGE_TASK] = name = asked.url_path or "home"
    if former not in (None, name) and not st.query_params:
        # Streamlit empties a page's address as its user leaves, so a run that Back began would reset every setting.
        st.rerun()
    st.set_page_config(page_title="Heedmap" if name == "home" else f"{asked.title} · Heedmap")
    if name != "home":
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.title(asked.title, anchor=False, width="content")
            st.caption(PAGES[name].purpose)
    return asked


def current_page() -> str:
    """Its address. One file may serve several."""
    name: str = st.session_state["page"]
    return name


@dataclass(frozen=True, eq=False)
class Opened:
    """A result sent to its task's page from elsewhere. With its model and inputs, it can be explored further."""

    result: "Explanation"
    model: "Model[Any, Any] | None"
    inputs: Mapping[str, Any] | None
    name: str
    remark: str = ""  # such as its right answer
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])


def open_result(opened: Opened) -> None:
    """Go to the result's own page and show it there. The page's own input comes back when it is closed."""
    name = page_of(opened.result.task)
    name = name if name in PAGES else "saved"
    st.session_state[f"opened.{name}"] = opened
    st.switch_page(page(name))


def close_result(name: str) -> None:
    st.session_state.pop(f"opened.{name}", None)
