"""The data set page's experiments: a batch's findings, each of which opens its rows, and an edit to try."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.views import dataset as view
from heedmap.app.views import findings as findings_view
from heedmap.app.workbench.batch_results import TEXT_WIDTH, Results, input_table
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.widgets import KEPT, draw, pick, table_height
from heedmap.models.batch.folder import FINDINGS
from heedmap.models.batch.found import UNTESTED, Finding, Group

REPLACE = "replace"
EDITS = {REPLACE: "Replace words", "": "Add at the end", "^": "Add at the start"}  # the last two are `try_edit`'s `old`


def findings_section(results: Results, key: str) -> None:
    draw(Heading(findings_view.TITLE))
    if (found := results.summary.findings) is None:
        _test_now(results, key)
        return
    draw(findings_view.verdict(found))
    shown = found.confirmed[: None if st.session_state.get(f"{key}.all") else findings_view.MOST_SHOWN]
    _cards(results, shown, f"{key}.finding")
    if rest := len(found.confirmed) - len(shown):
        st.button(f"Show {rest} more", type="tertiary", on_click=st.session_state.update, args=({f"{key}.all": True},))
    draw(*findings_view.method(found))
    if found.groups_searched:
        draw(Heading(findings_view.GROUPS_TITLE))
        _cards(results, found.groups, f"{key}.group")
        draw(findings_view.groups_caption(found))


def _test_now(results: Results, key: str) -> None:
    """For a batch that was run without its findings, or by an earlier release."""
    if not st.session_state.get(f"{key}.testing"):
        with st.container(horizontal=True, vertical_alignment="center"):
            draw(Note(UNTESTED))
            st.button("Test patterns on the model", on_click=st.session_state.update, args=({f"{key}.testing": True},))
    elif background(("findings", results), results.with_model(results.batch.findings), "Finding patterns") is not None:
        del st.session_state[f"{key}.testing"]
        if (results.batch.folder / FINDINGS).is_file():
            st.rerun()
        draw(Note("The findings cannot be kept in this folder. Open a copy that can be written to.", "error"))


@st.fragment
def _cards(results: Results, found: Sequence[Finding | Group], key: str) -> None:
    """Each opens its rows beneath it, and one is open at a time."""
    opened = st.session_state.get(key)
    for at, one in enumerate(found):
        with st.container(border=True):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                draw(findings_view.statement(one))
                label, then = ("Hide rows", None) if at == opened else ("Show rows", at)
                st.button(label, f"{key}.{at}", on_click=st.session_state.update, args=({key: then},))
            if at == opened:
                rows = view.rows_of(results.summary, one)
                if (position := input_table(results.summary, rows, f"{key}.{at}.rows")) is not None:
                    results.open(position)


def edit_section(results: Results, texts: Sequence[str], key: str) -> None:
    draw(Heading("Try an edit"))
    kind = pick("Edit", list(EDITS), f"{key}.kind", EDITS.__getitem__, label_visibility="collapsed")
    with st.form(f"{key}.form", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        old = st.text_input("Words", key=f"{key}.old", **KEPT) if kind == REPLACE else kind
        label, hint = ("Become", "Nothing, to delete them") if kind == REPLACE else ("Phrase", None)
        new, within = st.text_input(label, key=f"{key}.new", placeholder=hint, **KEPT), None
        if len(texts) > 1:
            choices = [None, *texts] if kind == REPLACE else texts[::-1]
            within = st.selectbox("In", choices, format_func=lambda name: (name or "every text").replace("_", " "))
        if st.form_submit_button("Try it"):
            st.session_state[key] = old or "", new or "", within, kind == REPLACE
    if (asked := st.session_state.get(key)) is None:
        draw(Note("It is run on every input that it applies to."))
        return
    old, new, within, is_replacing = asked
    if is_replacing and not old.strip():
        draw(Note("Type the words to replace.", "remark"))
        return
    work = results.with_model(lambda model: results.batch.try_edit(old, new, within=within, model=model))
    if (tried := background(("edit", results, asked), work, "Running the edit")) is None:
        return
    draw(Note(findings_view.edit_verdict(tried), "remark", lead=findings_view.edit_title(old, new)))
    if not (changed := findings_view.edit_listing(tried)).empty:
        wide = dict.fromkeys(("Text", "Edited"), st.column_config.Column(width=TEXT_WIDTH + 60))
        st.dataframe(changed, hide_index=True, column_config=wide, height=table_height(len(changed)))
    if not tried.empty:
        table = partial(view.csv_of, tried)
        st.download_button("Every edited row (CSV)", table, "heedmap-edit.csv", "text/csv", on_click="ignore")
