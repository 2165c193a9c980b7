"""Where a model fails over a data set, what it leans on, and how two runs differ."""

import streamlit as st

from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.views import dataset as view
from heedmap.app.views.inside import inner_blocks
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.dataset_source import Results, chosen_results
from heedmap.app.workbench.failures import failures
from heedmap.app.workbench.inputs import KEPT, pick, short_key
from heedmap.app.workbench.navigation import title
from heedmap.app.workbench.tables import downloads
from heedmap.app.workbench.two_runs import two_runs

RANKINGS = {"overall": "Over all inputs", "where_present": "Where it is present"}
RANKING_HELP = "The second finds what is rare, but decisive when it occurs."


@st.fragment
def patterns(results: Results) -> None:
    summary = results.summary
    left, right = st.columns(2, gap="large")
    with left:
        draw(Heading("What matters most"))
        ranking = pick("Rank", list(RANKINGS), "dataset.ranking", RANKINGS.__getitem__, help=RANKING_HELP)
        draw(*results.blocks(view.leading_features, ranking), key="dataset.features")
    with right:
        draw(Heading("What matters in each slice"))
        if names := list(summary.slices):
            name = st.selectbox("Group by", names, key=f"dataset.slice.{short_key(names)}", **KEPT)
            draw(*results.blocks(view.sliced_features, name or names[0], ranking), key="dataset.slices")
        else:
            draw(Note("There is nothing to group by. Give the inputs a label, or any further column."))


def one_run(results: Results) -> None:
    summary = results.summary
    figures, menu = st.columns([7, 1])
    with figures:
        draw(*results.blocks(view.overview))
    with menu:
        downloads(
            "heedmap-data-set",
            {
                "Summary report (HTML)": ("html", lambda: view.summary_report(summary)),
                "Table (CSV)": ("csv", lambda: view.listing_csv(summary)),
            },
        )
    if not summary.explained.empty:
        patterns(results)
    failures(results)
    if not summary.head_values.empty:
        draw(Heading("Attention heads"), *results.blocks(view.head_importance), key="dataset.heads")
    if summary.patching:
        draw(Heading("Patching"), *inner_blocks(summary.patching), key="dataset.patching")


VIEWS = {"This run": one_run, "Compare with another run": two_runs}

title("dataset")
with st.container(border=True):
    chosen = chosen_results()

if chosen:
    VIEWS[pick("View", list(VIEWS), "dataset.view", label_visibility="collapsed")](chosen)
