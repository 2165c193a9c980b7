"""Explain a Hugging Face text classifier."""

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, short_key
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench

EXAMPLE = "The first hour drags, but the ending is so warm and clever that I would gladly watch it again."

start_page("classify")
with st.container(border=True):
    left, right = st.columns([3, 2])
    text = left.text_area("Text", EXAMPLE, height=122, key="classify.text", **KEPT)
    with right:
        model = model_picker("classify")
        labels = getattr(model, "labels", [])
        key = f"classify.label.{short_key(labels)}"
        label = st.selectbox("Label to explain", labels, None, placeholder="The predicted one", key=key, **KEPT)

if model:
    workbench(model, {"text": text, "label": label})
elif not st.session_state.get("classify_model"):
    draw(Note("No classifier is bundled. Choose a model; one from huggingface.co is downloaded once.", "remark"))
