"""What Heedmap does, on a worked example, and the way to each task."""

import streamlit as st

from heedmap.app.views.registry import view_of
from heedmap.app.workbench.analysis import Analysis
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.models import listed_model_buttons, model_box, shared_model
from heedmap.app.workbench.navigation import PAGES, page
from heedmap.app.workbench.sections import verdict
from heedmap.app.workbench.widgets import draw, grid

EXAMPLE = {
    "question": "When did the bridge open?",
    "passage": "Work on the harbour bridge began in 1923. After nine hard years, the bridge opened to traffic in 1932.",
}

st.title("See why a model gave its output", anchor=False)
st.markdown(
    "Heedmap paints attention and attributions on your own text, graph or patient record. Then it **tests each "
    "explanation on the model**, and tells you whether to believe it. Your data stays on this machine, unless a "
    "page says that its model is behind a server."
)
listed_model_buttons()
example = st.container(border=True)
model_box()

names = [name for name, about in PAGES.items() if about.group in ("Explain", "Explore")]
for name, place in zip(names, grid(4), strict=False):
    with place.container(border=True, height="stretch", gap="xsmall"):
        st.page_link(page(name), label=f"**{PAGES[name].title}**", width="stretch")
        st.caption(PAGES[name].purpose)

with example:
    model = background("home model", lambda: shared_model("qanet"), "Loading an example")
    if model and (result := (analysis := Analysis(model, EXAMPLE)).explained()):
        answer, evidence = st.columns([1, 4])
        with answer:
            draw(view_of(result).headline())
        checked = verdict(result, 0, analysis, details=False)
        with evidence:
            draw(*view_of(checked).evidence(0))
