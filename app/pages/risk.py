"""Explain why a patient's predicted risk rose."""

from typing import TYPE_CHECKING, Any, cast

import streamlit as st

from heedmap.app.tasks.risk.edits import edit_observations
from heedmap.app.tasks.risk.inputs import patient_picker, time_picker
from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.blocks import errors_shown
from heedmap.app.workbench.inputs import LINKED
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.sections import start_page, workbench

if TYPE_CHECKING:
    from heedmap.models.tasks.risk.task import RiskTask

SCORES = {
    "last": "The log-odds at the time of prediction",
    "window_sum": "The sum of the log-odds over the window",
    "window_mean": "The mean log-odds over the window",
}


def score_setting(model: "RiskTask") -> dict[str, Any]:
    if model.network.config.attention:
        return {}
    return {"score": st.selectbox("Score", list(SCORES), format_func=SCORES.__getitem__, key="risk_score", **LINKED)}


start_page("risk")
with st.container(border=True):
    examples, uploads, models = st.columns([4, 4, 3], gap="medium")
    record, is_example = patient_picker(examples, uploads)
    with models:
        model = cast("RiskTask | None", model_picker("risk"))
    if model and record:
        with errors_shown():
            times = time_picker(model, record, linked=is_example)

if model and record:
    task = model
    workbench(task, {"events": record, **times}, Layout(settings=lambda: score_setting(task), edit=edit_observations))
