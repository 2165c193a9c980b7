"""Explain a model that the person who started the app wrapped in a Python file."""

from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.serving import listed_models
from heedmap.app.tasks.module import inputs as form
from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import identity, short_key
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.questions import show_answers
from heedmap.app.workbench.sections import start_page, workbench
from heedmap.attribution.errors import InputError

TASKS = ("module", "custom")
HOW = """# model.py
import heedmap

def build():
    network = ...  # any torch.nn.Module, with its weights loaded
    return heedmap.wrap(network, example={"tokens": ids}, vocabulary=words, class_names=["bad", "good"])"""


def module_inputs(model: Any, key: str, left: Any, right: Any) -> tuple[dict[str, Any], Layout]:
    """Everything goes in `inputs`, where text is never taken for a file's name."""
    with right:
        files, chosen = form.sequence_files(model, key), form.choices(model, key)
    with left:
        arguments = form.sequence_boxes(model, key) | files
        draw(
            *(Note(f"{name} is read from {file.name}, and not from the box.", "remark") for name, file in files.items())
        )
        if others := {name: value for name, value in model.example.items() if name not in model.readers}:
            with st.expander("Masks and other arguments"):
                arguments |= form.other_boxes(others, key)

    def edit(_: object) -> dict[str, Any] | None:
        edited = arguments | form.sequence_boxes(model, f"{key}.edited.{short_key(identity(arguments))}", arguments)
        if identity(edited) == identity(arguments):
            draw(Note("Change the input, then press Ctrl+Enter or click outside the box."))
            return None
        return {"inputs": edited}

    return {"inputs": arguments, **chosen}, Layout(edit=None if files else edit)


start_page("module")
if not any(listed.task in TASKS for listed in listed_models().values()):
    st.markdown("To open a PyTorch model of your own here, write a function that wraps it with one example input:")
    st.code(HOW)
    st.markdown("Then start the app with it. Only the person who starts the app can name code.")
    st.code("heedmap app --model mine=model.py:build", language="bash")
    st.stop()

with st.container(border=True):
    left, right = st.columns([3, 2])
    with right:
        model: Any = model_picker(TASKS)
    if model is None:
        st.stop()
    key = f"module.{short_key(model.name)}"
    try:
        if model.task == "module":
            inputs, layout = module_inputs(model, key, left, right)
        else:
            with left:
                inputs, layout = {**model.example, **form.other_boxes(model.example, key)}, Layout()
    except InputError as error:
        draw(Note(str(error), "error"))
        st.stop()
answers = form.answers_for(model, inputs.get("inputs", inputs))
show_answers(answers)
workbench(model, inputs | answers.arguments, layout, answers=answers)
