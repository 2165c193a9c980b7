"""Where a model fails over a data set, and what it leans on."""

import streamlit as st

from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.views import dataset as view
from heedmap.app.workbench.blocks import draw, errors_shown
from heedmap.app.workbench.dataset_source import Results, chosen_results
from heedmap.app.workbench.inputs import KEPT, pick, short_key
from heedmap.app.workbench.navigation import open_result, title
from heedmap.attribution.batch.summary import FILTERS, Summary

RANKINGS = {"overall": "Over all inputs", "where_present": "Where it is present"}
RANKING_HELP = "The second finds what is rare, but decisive when it occurs."


def exports(summary: Summary) -> None:
    files = {
        "Summary report (HTML)": (lambda: view.summary_report(summary).encode(), "html", "text/html"),
        "Table (CSV)": (lambda: view.listing_csv(summary), "csv", "text/csv"),
    }
    with st.popover("Export", icon=":material/download:"):
        for label, (content, suffix, mime) in files.items():
            st.download_button(label, content, f"heedmap-data-set.{suffix}", mime, on_click="ignore", width="stretch")


@st.fragment
def patterns(results: Results) -> None:
    summary = results.summary
    left, right = st.columns(2, gap="large")
    with left:
        draw(Heading("What matters most"))
        ranking = pick("Rank", list(RANKINGS), "dataset.ranking", RANKINGS.__getitem__, help=RANKING_HELP)
        draw(*results.blocks(view.leading_features, ranking), key="dataset.features")
    with right:
        draw(Heading("By slice"))
        if names := list(summary.slices):
            name = st.selectbox("Group by", names, key=f"dataset.slice.{short_key(names)}", **KEPT)
            draw(*results.blocks(view.sliced_features, name or names[0], ranking), key="dataset.slices")
        else:
            draw(Note("There is nothing to group by. Give the inputs a label, or any further column."))
    if not summary.head_values.empty:
        draw(Heading("Attention heads"), *results.blocks(view.head_importance), key="dataset.heads")


@st.fragment
def inputs_table(results: Results) -> None:
    summary = results.summary
    draw(Heading("Inputs"))
    counts = {name: summary.count(name) for name in FILTERS}
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        kind = pick("Show", list(FILTERS), "dataset.filter", lambda name: f"{name} ({counts[name]:,})")
    search = right.text_input("Search", key="dataset.search", **KEPT) or ""
    rows = view.listing(summary.filtered(kind, search))
    if rows.empty:
        draw(Note("No input matches.", "remark"))
        return
    percent = st.column_config.NumberColumn(format="percent", step=0.001)
    picked = st.dataframe(
        rows,
        hide_index=True,
        column_config=dict.fromkeys(summary.scoring.probabilities.values(), percent),
        placeholder="",
        on_select="rerun",
        selection_mode="single-cell",
        key=f"dataset.table.{short_key((id(results), kind, search))}",
    )
    draw(Note("Click a row to open its explanation, or a column's title to sort."))
    for row, _ in picked["selection"]["cells"]:
        position = int(rows.index[row])
        chosen = summary.rows.loc[position]
        with errors_shown(stop=False):
            if isinstance(chosen["error"], str):
                draw(Note(chosen["error"], "error"))
            else:
                model, inputs = results.live(position)
                open_result(results.batch.explanation(position), model, inputs, f"input {chosen['id']}")


title("dataset")
with st.container(border=True):
    results = chosen_results()

if results:
    figures, menu = st.columns([7, 1])
    with figures:
        draw(*results.blocks(view.overview))
    with menu:
        exports(results.summary)
    if not results.summary.explained.empty:
        patterns(results)
    inputs_table(results)
