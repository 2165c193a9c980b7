"""Explain a generated output, token by token."""

from typing import TYPE_CHECKING, Any, cast

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.generate.inputs import source_and_output, training
from heedmap.app.tasks.generate.tokens import TokenPicker
from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import LINKED
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench

if TYPE_CHECKING:
    from heedmap.models.tasks.generate.task import Seq2SeqTask

SCORES = {"log_probability": "Log-probability", "probability": "Probability"}
PREFIXES = {"attributed": "Attributed, like the source", "fixed": "Held fixed"}


def settings(contrasted: bool) -> dict[str, Any]:
    left, middle, right = st.columns(3)
    score = left.selectbox("Score", list(SCORES), format_func=SCORES.__getitem__, key="seq2seq_score", **LINKED)
    prefix = middle.selectbox(
        "Earlier output", list(PREFIXES), format_func=PREFIXES.__getitem__, key="seq2seq_prefix", **LINKED
    )
    limit = right.number_input("Most tokens", 1, 512, None, placeholder="The model's", key="seq2seq_tokens", **LINKED)
    return {"prefix": prefix, "max_tokens": limit} | ({} if contrasted else {"score": score})


start_page("seq2seq")
with st.container(border=True):
    left, right = st.columns([3, 2])
    choices = right.container(horizontal=True)
    examples = choices.container()
    with choices, st.container():
        model = cast("Seq2SeqTask | None", model_picker("seq2seq"))
    inputs = model and source_and_output(model, left, examples, right)
    with st.expander("Train a model on my own pairs"):
        training()

if model and inputs and not inputs["source"].strip():
    draw(Note("Type a source, and press Enter.", "remark"))
elif model and inputs:
    picker = TokenPicker(model.token, inputs)
    contrast = picker.contrast()
    layout = Layout(pick_target=picker.pick_target, settings=lambda: settings(bool(contrast)))
    workbench(model, inputs | contrast, layout)
    picker.offer_way_back()
