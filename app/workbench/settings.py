"""The method picker, and the expert settings that are folded away."""

from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.inputs import LINKED
from heedmap.attribution.catalogue import title_of

if TYPE_CHECKING:
    from heedmap.models.task import Task


def method_picker(key: str, methods: list[str], first: str) -> str:
    return st.selectbox(
        "Method", methods, methods.index(first), format_func=title_of, key=f"{key}_method", width=230, **LINKED
    )


def expert_settings(model: "Task[Any]", layout: Layout) -> tuple[dict[str, Any], dict[str, Any]]:
    """Further inputs for the task, and options for the method. Only what differs from the default is returned."""
    inputs: dict[str, Any] = {}
    with st.expander("Expert settings"):
        if len(baselines := list(model.baselines)) > 1:
            meanings = "\n".join(f"- **{name}**: {meaning}" for name, meaning in model.baselines.items())
            baseline = st.selectbox("Baseline", baselines, key=f"{model.task}_baseline", help=meanings, **LINKED)
            inputs |= {} if baseline == baselines[0] else {"baseline": baseline}
        inputs |= layout.settings() if layout.settings else {}
        fields = {
            "steps": ("Fixed steps", 2, "Refine as needed", "Integrated gradients uses exactly this many points."),
            "budget": ("Most steps", 2, "The model's default", "How far integrated gradients may refine itself."),
            "samples": ("Shapley samples", 2, "10", "Random orders of adding the units."),
            "seed": ("Seed", 0, "0", "For Shapley's orders and the deletion test's."),
        }
        options = {}
        for place, (name, (label, least, default, meaning)) in zip(st.columns(4), fields.items(), strict=True):
            options[name] = place.number_input(
                label, least, 5_000, None, placeholder=default, help=meaning, key=f"{model.task}_{name}", **LINKED
            )
    return inputs, {name: value for name, value in options.items() if value is not None}
