"""Experiments: change the input or the model, and see before and after."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.markup import number
from heedmap.app.views.base import view_of
from heedmap.app.views.checks import what_was_explained
from heedmap.app.views.whole import warnings
from heedmap.app.workbench.attention import head_importance
from heedmap.app.workbench.bench import Bench, Layout
from heedmap.app.workbench.blocks import draw, side_by_side
from heedmap.app.workbench.inputs import KEPT, pick, short_key
from heedmap.app.workbench.models import model_picker
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps
from heedmap.models.families import family_named

if TYPE_CHECKING:
    from heedmap.attribution.problem import Head

MOST_LISTED = 2_000


def what_if(result: Explanation, target: int, layout: Layout, bench: Bench) -> None:
    nouns = view_of(result.task).nouns(result)
    experiments = {"units": f"Switch {nouns} off", "edit": "Edit the input", "heads": "Switch heads off"}
    experiments["model"] = "Try another model"
    if not result.attention:
        del experiments["heads"]
    if not layout.edit and not view_of(result.task).texts(result):
        del experiments["edit"]
    chosen = pick("Experiment", list(experiments), f"{result.task}.experiment", experiments.__getitem__)
    key = f"{chosen}.{short_key((result.model, result.inputs, len(result.units)))}"
    if chosen == "units":
        _switch_units(result, target, bench, key)
    elif chosen == "heads":
        _switch_heads(result, target, bench, key)
    elif chosen == "edit":
        if edited := layout.edit(result) if layout.edit else _edited_text(bench, key):
            _beside(result, target, replace(bench, inputs={**bench.inputs, **edited}), "Before", "After")
    elif other := model_picker(result.task, f"{result.task}_other_model", "Second model"):
        inputs = {name: value for name, value in bench.inputs.items() if name != "baseline" or value in other.baselines}
        _beside(result, target, replace(bench, model=other, inputs=inputs), result.model, other.name)


def _switch_units(result: Explanation, target: int, bench: Bench, key: str) -> None:
    view = view_of(result.task)
    values = result.targets[target].values.tolist()
    off = st.multiselect(
        f"The {view.nouns(result)} to switch off, strongest first",
        np.argsort(-np.abs(values), kind="stable")[:MOST_LISTED].tolist(),
        format_func=lambda unit: f"{view.unit_name(result, unit)}  (no. {unit + 1}, {number(values[unit], sign=True)})",
        key=key,
        **KEPT,
    )
    if not off:
        return
    work = lambda study: study.without_units(off, bench.method, **bench.options)  # noqa: E731
    if found := bench.run(("without", *sorted(off)), work, "Rerunning"):
        now = (
            Headline("The model now gives", found.outcome.text, _stands(found.outcome.holds)) if found.outcome else None
        )
        after = replace(found.after, experiments={"switched_off": off})
        side_by_side(_panel("Before", found.before, target), _panel("After", after, target, now))
        draw(Note(f"Both sides show {what_was_explained(after, target)}. Each has its own colour scale."))


def _switch_heads(result: Explanation, target: int, bench: Bench, key: str) -> None:
    if (importance := head_importance(bench)) is None:
        return
    ranked = sorted(importance, key=lambda head: -importance[head][target])
    off = st.multiselect(
        "The heads to switch off, most important first",
        ranked,
        format_func=lambda head: _head_name(result, head),
        key=key,
        **KEPT,
    )
    if off and (found := bench.run(("headless", frozenset(off)), lambda study: study.without_heads(off), "Rerunning")):
        outcome, scores = found
        side_by_side(
            [Heading("Before"), view_of(result.task).headline(result), _score(result, target)],
            [
                Heading("After"),
                Headline("The model now gives", outcome.text, _stands(outcome.holds)),
                _score(result, target, scores[target]),
            ],
        )
    rows = [(_head_name(result, head), importance[head][target]) for head in ranked[:10]]
    draw(Heading("The most important heads"), Table(["Head", "Fall in score without it"], rows))


def _edited_text(bench: Bench, key: str) -> Mapping[str, Any] | None:
    labels = {field.name: field.label.lower() for field in family_named(bench.model.task).texts}
    texts = {name: bench.inputs[name] for name in labels if name in bench.inputs}
    edited = {
        name: st.text_area(
            f"Edited {labels[name]}", text, height=68 if len(text) < 120 else 160, key=f"{key}.{name}", **KEPT
        )
        for name, text in texts.items()
    }
    if edited == texts:
        draw(Note("Change the text, then press Ctrl+Enter or click outside the box."))
        return None
    return edited


def _beside(result: Explanation, target: int, other: Bench, first: str, second: str) -> None:
    if found := other.explained():
        after = found[0]
        own = min(target, len(after.targets) - 1)
        side_by_side(_panel(first, result, target), _panel(second, after, own))
        instead = f" {second} has no {title_of(other.method).lower()}, and shows {title_of(after.method).lower()}."
        differs = after.method != other.method
        draw(Note(f"Each side explains its own prediction, on its own colour scale.{instead * differs}"))


def _panel(title: str, result: Explanation, target: int, headline: Headline | None = None) -> list[Block]:
    view = view_of(result.task)
    top: list[Block] = [Heading(title), headline or view.headline(result), _score(result, target)]
    return [*top, *warnings(result), *view.evidence(result, target)]


def _score(result: Explanation, target: int, score: float | None = None) -> Note:
    subject = view_of(result.task).explained(result, target)
    return Note(f"Score {number(result.targets[target].score if score is None else score)}: {subject}.")


def _stands(holds: bool) -> str:
    return "The prediction stands." if holds else "The prediction has changed."


def _head_name(result: Explanation, head: "Head") -> str:
    maps = next((maps for maps in result.attention if maps.name == head.maps), None)
    layer = f", {maps.layers[head.layer]}" if isinstance(maps, AttentionMaps) else ""
    return f"{head.maps}{layer}, head {head.head + 1}"
