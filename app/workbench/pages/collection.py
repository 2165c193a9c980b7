"""Several results and the user's notes, as one report."""

from contextlib import suppress

import streamlit as st

from heedmap.app.figures.blocks import Folded, Note
from heedmap.app.report.files import Entry, contents, made_with
from heedmap.app.views.checks import verdict_sentence
from heedmap.app.views.registry import view_of
from heedmap.app.workbench import keeping
from heedmap.app.workbench.exports import MOST_COLLECTED
from heedmap.app.workbench.questions import errors_shown
from heedmap.app.workbench.widgets import draw
from heedmap.app.workspace import Item, Workspace, read_entry
from heedmap.attribution.errors import InputError

TITLE = "report_title"
USUAL_TITLE = "Heedmap report"


@st.cache_resource(show_spinner=False, scope="session", max_entries=MOST_COLLECTED)
def _entry_of(item_id: str, _item: Item) -> Entry:
    return read_entry(_item)


def _preview(item: Item) -> None:
    entry = _entry_of(item.id, item)
    view = view_of(entry.result)
    headline = view.marked_output(entry.target) or view.headline()
    draw(Note(made_with(entry.result)), headline, verdict_sentence(entry.result, entry.target))
    draw(Folded("Evidence", view.evidence(entry.target, entry.level)), key=f"evidence.{item.id}")
    if entry.what_if:
        draw(Folded("What if", entry.what_if.blocks()[1:]), key=f"what_if.{item.id}")


def _note_box(workspace: Workspace, item: Item) -> None:
    key = f"note.{item.id}"

    def keep() -> None:
        keeping.attempt(workspace.annotate, item.id, st.session_state[key])

    st.text_area("Your note", item.note, height=80, key=key, on_change=keep)


def _report(workspace: Workspace) -> bytes:
    """Read at the click, so that it has the note that was typed just before."""
    entries = []
    for item in workspace.items("entry"):
        with suppress(InputError):  # its card says that it is left out
            entries.append(read_entry(item))
    return contents(entries, ".html", workspace.setting(TITLE, USUAL_TITLE))


workspace = keeping.workspace()
with errors_shown():
    items = workspace.items("entry", removed=True)
    title = workspace.setting(TITLE, USUAL_TITLE)
draw(keeping.where_kept())
if not any(map(keeping.is_listed, items)):
    draw(Note("Nothing has been collected yet. On any task's page, choose Export, then Add to report.", "remark"))
    st.stop()

with st.container(horizontal=True, vertical_alignment="bottom"):
    st.text_input(
        "Title", title, key=TITLE, on_change=lambda: keeping.attempt(workspace.set, TITLE, st.session_state[TITLE])
    )
    st.download_button(
        "Download report",
        lambda: _report(workspace),
        "heedmap-report.html",
        "text/html",
        on_click="ignore",
        type="primary",
        icon=":material/download:",
        disabled=all(item.removed for item in items),
    )
for item, card in keeping.cards(items):
    with card:
        with st.container(horizontal=True):
            keeping.name_box(item)
            keeping.action("Remove", workspace.remove, item)
        try:
            _preview(item)
        except InputError as error:
            draw(Note(f"Left out of the report. {error}", "error"))
        _note_box(workspace, item)
