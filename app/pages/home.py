"""What Heedmap does, in one screen, and the way to each task."""

import streamlit as st

from heedmap.app.widgets.navigation import PLACES, page, page_file

st.set_page_config(page_title="Heedmap")
st.title("See why a model gave its output", anchor=False)
st.markdown(
    "Heedmap paints attention and attributions on your own text, graph or patient record. Then it **tests each "
    "explanation on the model**, and tells you whether to believe it. Your data stays on this machine."
)

steps = {
    "1. Bring an input": "Paste or upload one, or start from a worked example.",
    "2. Read the evidence": "Orange raises the model's score, and blue lowers it.",
    "3. See the verdict": "The top evidence is removed and the model is rerun.",
}
for column, (step, meaning) in zip(st.columns(3), steps.items(), strict=True):
    column.markdown(f"**{step}**  \n{meaning}")

names = [name for name, place in PLACES.items() if place.group and page_file(name).exists()]
for start in range(0, len(names), 3):
    for column, name in zip(st.columns(3), names[start : start + 3], strict=False):
        with column.container(border=True, height="stretch", gap="xsmall"):
            st.page_link(page(name), label=f"**{PLACES[name].title}**", width="stretch")
            st.caption(PLACES[name].purpose)
