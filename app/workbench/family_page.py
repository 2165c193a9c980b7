"""The whole page of a family whose inputs are all plain."""

from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.form import control, controls
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench
from heedmap.models.families import FAMILIES


def family_page(task: str) -> None:
    family = FAMILIES[task]
    start_page(task)
    inputs: dict[str, Any] = {}
    with st.container(border=True):
        left, right = st.columns([3, 2])
        with left:
            for field in family.texts:
                inputs |= control(field, task)
        with right:
            model = model_picker(task)
            others = [field for field in family.inputs if field.label and not field.text and not field.expert]
            inputs |= controls(others, task, model)
    if model and (missing := [name for name in model.required_inputs if name not in inputs]):
        draw(Note(f"Fill in “{family.fields[missing[0]].label}”.", "remark"))
    elif model:
        workbench(model, inputs)
    elif not family.bundled and not st.session_state.get(f"{task}_model"):
        draw(Note("No such model is bundled. Choose one; a model from huggingface.co is downloaded once.", "remark"))
