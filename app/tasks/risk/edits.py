"""Changing or removing a patient's results, to see the curve redrawn."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.figures.marks import marks_of, strongest
from heedmap.app.figures.risk_timeline import Timeline, moment
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, literal, short_key
from heedmap.attribution.explanation import Explanation
from heedmap.models.data.patients.changes import changed_record, with_age
from heedmap.models.data.patients.record import Record
from heedmap.models.data.patients.stay import stay_of
from heedmap.models.data.patients.variables import Variables


def edit_observations(
    result: Explanation, record: Record, variables: Variables, age: float | None, horizon_hours: float
) -> Mapping[str, Any] | None:
    """The edits are made to the record itself, so that the result is that of the edited file."""
    timeline = Timeline(result)
    if not (changes := _changes(timeline)):
        draw(Note("Type a new value and press Enter, or tick Remove."))
        return None
    # A job is known by its record's identity, so the same edits must give the same object on every run.
    edits = (record, variables, age, timeline.at, changes)
    if st.session_state.get("risk.edited", (None, None))[0] != edits:
        record = with_age(record, variables, age)
        stay = stay_of(record, variables, horizon_hours, timeline.at)
        st.session_state["risk.edited"] = edits, changed_record(record, stay, variables, changes)
    # With clock times, hours count from the first observation, which may be the one that is removed.
    at = timeline.origin + timedelta(hours=timeline.at) if timeline.origin else timeline.at
    return {"events": st.session_state["risk.edited"][1], "at": at, "age": None}


def _changes(timeline: Timeline) -> dict[int, float | None]:
    """Each changed step's new value in the file's own unit, or None for its removal."""
    result, curve = timeline.result, timeline.display.context.curve
    ranked = [timeline.first + unit for unit in strongest(marks_of(result, 0))]
    key = f"risk.edit.{short_key((result.inputs, curve.code, curve.value))}"

    def name(step: int) -> str:
        when = moment(curve.hours[step], timeline.origin)
        return f"{timeline.title(curve.code[step])} {timeline.measured(step)}, {when} (no. {step + 1})"

    steps = [*ranked, *reversed(range(timeline.first))]
    chosen = st.multiselect("The results to change, strongest first", steps, ranked[:1], name, key=key, **KEPT)
    changes: dict[int, float | None] = {}
    for step in chosen:
        words, number, box = st.columns([5, 2, 2], vertical_alignment="bottom")
        with words:
            draw(Note(name(step)))
        removed = box.checkbox("Remove", key=f"{key}.{step}.remove", **KEPT)
        before, unit = timeline.written(step)
        label = f"New value, in {literal(unit)}" if unit else "New value"
        value = number.number_input(label, value=before, format="%g", disabled=removed, key=f"{key}.{step}", **KEPT)
        if removed or value != before:
            changes[step] = None if removed else value
    return changes
