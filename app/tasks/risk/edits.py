"""Changing or removing a patient's results, to see the curve redrawn."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.figures.risk_timeline import Timeline, amount, moment
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, short_key
from heedmap.attribution.explanation import Explanation


def edit_observations(result: Explanation) -> Mapping[str, Any] | None:
    timeline = Timeline(result)
    curve = {name: values.tolist() for name, values in timeline.curve.items()}
    ranked = (timeline.first + np.argsort(-np.abs(result.targets[0].values), kind="stable")).tolist()
    key = f"risk.edit.{short_key((result.inputs, curve['value']))}"

    def name(step: int) -> str:
        code = curve["code"][step]
        measure = f"{amount(curve['value'][step])} {timeline.unit(code)}".strip()
        return f"{timeline.title(code)} {measure}, {moment(curve['hours'][step], timeline.origin)} (no. {step + 1})"

    steps = [*ranked, *reversed(range(timeline.first))]
    chosen = st.multiselect("The results to change, strongest first", steps, ranked[:1], name, key=key, **KEPT)
    changes: dict[int, float | None] = {}
    for step in chosen:
        words, number, box = st.columns([5, 2, 2], vertical_alignment="center")
        with words:
            draw(Note(name(step)))
        removed = box.checkbox("Remove", key=f"{key}.{step}.remove", **KEPT)
        settings = {"format": "%g", "disabled": removed, "label_visibility": "collapsed", **KEPT}
        value = number.number_input("New value", value=float(curve["value"][step]), key=f"{key}.{step}", **settings)
        if removed or value != curve["value"][step]:
            changes[step] = None if removed else value
    if not changes:
        draw(Note("Type a new value and press Enter, or tick Remove."))
        return None
    return edited_inputs(timeline, changes)


def edited_inputs(timeline: Timeline, changes: Mapping[int, float | None]) -> dict[str, Any]:
    """What the model read, with steps changed, or removed where the change is None."""

    def when(hours: float) -> float | str:
        return (timeline.origin + timedelta(hours=hours)).isoformat() if timeline.origin else hours

    steps = enumerate(zip(*(timeline.curve[name].tolist() for name in ("hours", "code", "value")), strict=True))
    rows = [{"time": when(hours), "code": code, "value": changes.get(at, value)} for at, (hours, code, value) in steps]
    return {"events": [row for row in rows if row["value"] is not None], "patient": None, "at": when(timeline.at)}
