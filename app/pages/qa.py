"""Explain an answer to a question about a passage."""

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.chat.inputs import question_and_documents, settings
from heedmap.app.tasks.qa.answers import AnswerPicker
from heedmap.app.tasks.qa.inputs import question_and_passage
from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.models import chosen_task, model_picker, picker_key
from heedmap.app.workbench.sections import start_page, workbench

start_page("qa")
with st.container(border=True):
    left, right = st.columns([4, 3])
    examples, models = right.columns([5, 8])  # the models' names end in their download sizes
    with models:
        model = model_picker(["qa", "chat"])
    is_chat = chosen_task(picker_key("qa")) == "chat"
    inputs = (question_and_documents if is_chat else question_and_passage)(left, examples, right)

if model and inputs and not inputs["question"].strip():
    draw(Note("Type a question about the passage, and press Enter.", "remark"))
elif model and inputs and is_chat:
    workbench(model, inputs, Layout(settings=settings))
elif model and inputs:
    picker = AnswerPicker(model.token, inputs)
    result = workbench(model, inputs | picker.chosen())
    with right:
        picker.draw(result)
