"""The whole page of a family whose inputs are all plain."""

from dataclasses import replace
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.form import control, controls
from heedmap.app.workbench.inputs import short_key, upload
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.models import model_picker, picker_key
from heedmap.app.workbench.sections import start_page, workbench
from heedmap.models.data.documents import SUFFIXES, read_document
from heedmap.models.data.files.source import PACKED_SUFFIXES, Upload
from heedmap.models.families import FAMILIES
from heedmap.models.family import Field

LONGEST_EDITED = 20_000  # characters; a longer document would make the text box slow


def family_page(task: str) -> None:
    family = FAMILIES[task]
    start_page(task)
    inputs: dict[str, Any] = {}
    with st.container(border=True):
        left, right = st.columns([3, 2])
        with right:
            model = model_picker(task)
            files = {field.name: _uploader(field, task) for field in family.texts if field.document}
        with left:
            for field in family.texts:
                file = files.get(field.name)
                inputs |= _from_file(field, task, file) if file else control(field, task)
        with right:
            others = [field for field in family.inputs if field.label and not field.text and not field.expert]
            inputs |= controls(others, task, model)
    if model and (missing := [name for name in model.required_inputs if name not in inputs]):
        draw(Note(f"Fill in “{family.fields[missing[0]].label}”.", "remark"))
    elif model:
        workbench(model, inputs)
    elif not family.bundled and not st.session_state.get(f"{picker_key(task)}.chosen"):
        draw(Note("No such model is bundled. Choose one; a model from huggingface.co is downloaded once.", "remark"))


def _uploader(field: Field, task: str) -> Upload | None:
    label = f"Or read the {field.label.lower()} from a file"
    return upload(label, f"{task}.{field.name}", [*SUFFIXES, *PACKED_SUFFIXES], "Text, Markdown, PDF or Word.")


def _from_file(field: Field, task: str, file: Upload) -> dict[str, Any]:
    """The file's text goes in a box of its own, so what was typed is still there when the file is removed."""
    document = background(("document", file), lambda: read_document(file), "Reading the file")
    if document is None:
        return {}
    draw(*(Note(note, "warning") for note in document.notes))
    if len(document.text) > LONGEST_EDITED:
        draw(Note(f"The file has {len(document.text):,} characters, and begins: {document.text[:500]}…"))
        return {field.name: document.text}
    return control(replace(field, example=document.text), f"{task}.{short_key(document.text)}")
