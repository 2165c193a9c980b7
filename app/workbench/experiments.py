"""The sections in which the user experiments: What if changes the input or the model, and Inside patches its parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.blocks import Chart, Heading, Headline, Note, Table
from heedmap.app.figures.theme import marks_of, strongest
from heedmap.app.views.attention import head_blocks, still
from heedmap.app.views.checks import what_was_explained
from heedmap.app.views.experiments import BeforeAndAfter, Panel
from heedmap.app.views.inside import InsideView, inner_blocks
from heedmap.app.views.registry import view_of
from heedmap.app.workbench.analysis import Analysis, Layout
from heedmap.app.workbench.attention import chosen_attention, head_importance, input_key
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.widgets import KEPT, chart, clicked_in, draw, identity, pick, short_key, side_by_side
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps
from heedmap.models.core.registry import task_named
from heedmap.models.text.spans import OWN

if TYPE_CHECKING:
    from heedmap.attribution.units import Head, Outcome

MOST_LISTED = 2_000  # units in a picker
MOST_HEADS_LISTED = 10
PARTS = {"heads": "Heads", "mlps": "MLPs", "residual": "Residual stream", "lens": "Lens"}
PATCHING = (
    "Make a corrupted copy of the input, on which the model should answer otherwise. Each part of the model then takes "
    "its activation from that copy in turn."
)
EXACT_HELP = "Otherwise all are estimated from gradients, and the ten strongest are really patched."


@dataclass(frozen=True, eq=False)
class _Experiment:
    """What both sections work on, and the two ways in which both change the input."""

    result: Explanation
    target: int
    layout: Layout
    analysis: Analysis

    def _key(self, name: str) -> str:
        """Of a widget that starts afresh with each input."""
        return f"{name}.{input_key(self.result)}"

    def _picked_units(self, purpose: str, key: str) -> list[int]:
        marks = marks_of(self.result, self.target)

        def name(unit: int) -> str:
            evidence = ", evidence" * ("evidence" in marks[unit].states)
            return f"{self._unit_name(unit)}  (no. {unit + 1}, {marks[unit].text(signed=True)}{evidence})"

        label = f"The {view_of(self.result).nouns()} to {purpose}, strongest first"
        return st.multiselect(label, strongest(marks, MOST_LISTED), format_func=name, key=self._key(key), **KEPT)

    def _edited_texts(self, adjective: str) -> dict[str, str]:
        """A box for each text of the input. Returns those that were changed."""
        changed = {}
        for text in task_named(self.result.task).texts:
            if (given := self.analysis.inputs.get(text.name)) is not None:
                label, key = f"{adjective} {text.label.lower()}", self._key(f"{adjective}.{text.name}")
                if (typed := st.text_area(label, given, 68 if len(given) < 120 else 160, key=key, **KEPT)) != given:
                    changed[text.name] = typed
        if not changed:
            draw(Note("Change the text, then press Ctrl+Enter or click outside the box."))
        return changed

    def _unit_name(self, unit: int) -> str:
        """Where there are several texts, it says which one the unit is in."""
        view, word = view_of(self.result), self.result.units[unit]
        texts = view.texts()
        if len(texts) > 1 and word.kind in texts:
            return f"{word.label}, in the {texts[word.kind].title.lower()}"
        return view.unit_name(unit)


class WhatIf(_Experiment):
    """Each experiment draws its controls, and returns the two sides once it has run."""

    def show(self) -> None:
        view = view_of(self.result)
        titles = {"units": ("Delete {}" if view.deletes() else "Switch {} off").format(view.nouns())}
        if self.layout.edit or view.texts():
            titles["edit"] = "Edit the input"
        if self.result.attention:
            titles["heads"] = "Switch heads off"
        titles["model"] = "Try another model"
        experiments = {"units": self._units, "edit": self._edit, "heads": self._heads, "model": self._model}
        chosen = pick("Experiment", list(titles), f"{self.result.task}.experiment", titles.__getitem__)
        self.analysis.shown(self.target)["what_if"] = experiments[chosen]()

    def _units(self) -> BeforeAndAfter | None:
        analysis, target = self.analysis, self.target
        remove, removed = ("delete", "Deleted") if view_of(self.result).deletes() else ("switch off", "Switched off")
        if not (off := self._picked_units(remove, "units")):
            return None
        rerun = analysis.run(
            ("without", *sorted(off)),
            lambda study: study.without_units(off, analysis.method, **analysis.options),
            "Rerunning",
        )
        if rerun is None:
            return None
        after = replace(rerun.after, experiments={"switched_off": off})
        return _drawn(
            f"{removed}: {', '.join(map(self._unit_name, off))}.",
            Panel("Before", rerun.before, target),
            Panel("After", after, target, self._headline(rerun.outcome) if rerun.outcome else None),
            f"Both sides show {what_was_explained(after, target)}. Each has its own colour scale.",
        )

    def _heads(self) -> BeforeAndAfter | None:
        result, target = self.result, self.target
        if (importance := head_importance(self.analysis)) is None:
            return None
        ranked = sorted(importance, key=lambda head: -importance[head][target])
        label = "The heads to switch off, most important first"
        off = st.multiselect(label, ranked, format_func=self._head_name, key=self._key("heads"), **KEPT)
        name, shown = ("headless", frozenset(off)), None
        if off and (rerun := self.analysis.run(name, lambda study: study.without_heads(off), "Rerunning")):
            outcome, scores = rerun
            shown = _drawn(
                f"Switched off: {'; '.join(map(self._head_name, off))}.",
                Panel("Before", result, target, painted=False),
                Panel("After", result, target, self._headline(outcome), scores[target], painted=False),
                "Both scores are of the output that was first explained.",
            )
        rows = [(self._head_name(head), importance[head][target]) for head in ranked[:MOST_HEADS_LISTED]]
        draw(Heading("The most important heads"), Table(["Head", "Fall in score with its mean output"], rows))
        return shown

    def _edit(self) -> BeforeAndAfter | None:
        edited = self.layout.edit(self.result) if self.layout.edit else self._edited_texts("Edited")
        if not edited:
            return None
        inputs, change = {**self.analysis.inputs, **edited}, "The input was edited."
        if self.result.settings.get("units") == OWN:  # they count characters of the text as it was
            del inputs["units"]
            change += " Your spans do not fit the new text, so it has the usual units."
        return self._beside(replace(self.analysis, inputs=inputs), change, "Before", "After")

    def _model(self) -> BeforeAndAfter | None:
        task, inputs = self.result.task, dict(self.analysis.inputs)
        if not (model := model_picker(task, f"{task}_other_model", "Second model")):
            return None
        if inputs.get("baseline") not in model.baselines:
            inputs.pop("baseline", None)
        other = replace(self.analysis, model=model, inputs=inputs)
        return self._beside(other, f"The same input was given to {model.name}.", self.result.model, model.name)

    def _beside(self, other: Analysis, change: str, first: str, second: str) -> BeforeAndAfter | None:
        if (after := other.explained()) is None:
            return None
        caption = "Each side explains its own prediction, on its own colour scale."
        if after.method != other.method:
            caption += f" {second} has no {title_of(other.method).lower()}, and shows {title_of(after.method).lower()}."
        other_target = min(self.target, len(after.targets) - 1)
        return _drawn(change, Panel(first, self.result, self.target), Panel(second, after, other_target), caption)

    def _headline(self, outcome: "Outcome") -> Headline:
        prediction = self.result.prediction
        verdict = "The prediction stands." if outcome.holds else "The prediction has changed."
        if outcome.clause and prediction.keys() & {"value", "risk"}:  # a number never simply stands
            verdict = f"{outcome.clause.capitalize()}."
        elif "output" in prediction and "against" in self.result.inputs:
            return Headline(
                "The model now prefers", outcome.text, "As before." if outcome.holds else "That is a change."
            )
        elif prediction.get("forced"):  # the output beside it is the user's, and not the one that it is compared with
            verdict = f"That {'is also' if outcome.holds else 'is not'} what it gives by itself without this change."
        return Headline("The model now gives", outcome.text, verdict)

    def _head_name(self, head: "Head") -> str:
        maps = next((maps for maps in self.result.attention if maps.name == head.maps), None)
        layer = f", {maps.layers[head.layer]}" if isinstance(maps, AttentionMaps) else ""
        return f"{head.maps}{layer}, head {head.head + 1}"


class Inside(_Experiment):
    """Patching from a corrupted copy of the input, and the lens."""

    def show(self) -> None:
        analysis, target = self.analysis, self.target
        if (offered := analysis.run("inside", lambda study: study.inside, "Finding its layers")) is None:
            return
        if not offered:
            draw(Note("None of this model's heads or layers could be found and confirmed for patching.", "remark"))
            return
        controls = st.container(horizontal=True, vertical_alignment="bottom", gap="large")
        with controls:
            over = pick("Look at", offered, f"inside.{short_key(offered)}", PARTS.__getitem__)
        if over != "lens":
            analysis.shown(target)["patching"] = self._patching(over, controls)
            return
        if lens := analysis.run(("lens", target), lambda study: study.lens(target), "Reading each layer"):
            draw(*inner_blocks(lens), key="lens")
        analysis.shown(target)["lens"] = lens

    def _patching(self, over: str, controls: DeltaGenerator) -> Explanation | None:
        view = view_of(self.result)
        ways = {"edit": "Edit a copy", "units": f"Switch {view.nouns()} off"}
        with controls:
            # A page's own editor deletes edges or changes a length, after which the two inputs no longer line up.
            can_edit = view.texts() and not self.layout.edit
            way = pick("Corrupt the input", list(ways), "inside.way", ways.__getitem__) if can_edit else "units"
            exact = st.toggle("Measure every part", key="inside.exact", help=EXACT_HELP, **KEPT)
        copy: dict[str, Any]  # the argument of `patch` that makes the corrupted copy
        if way == "edit":
            copy = {"corrupted": self._edited_texts("Corrupted")}
        else:
            copy = {"without": sorted(self._picked_units("switch off in the copy", "inside.without"))}
        if not any(copy.values()):
            draw(Note(PATCHING))
            return None
        name = ("patch", over, identity(copy), exact)
        patched = self.analysis.run(name, lambda study: study.patch(over=over, exact=exact, **copy), "Patching")
        if patched and over == "heads":
            return self._patched_heads(patched, copy)
        if patched:
            draw(*inner_blocks(patched, self.target), key="patching")
        return patched

    def _patched_heads(self, patched: Explanation, copy: Mapping[str, Any]) -> Explanation:
        """A click on a head shows its attention, and several can be patched together, which joins the result."""
        chart_key = self._key("inside.heads")
        *blocks, strongest_parts = inner_blocks(patched, self.target)
        for block in blocks:
            if isinstance(block, Chart):
                chart(block, chart_key, on_select="rerun", selection_mode="points")
            else:
                draw(block)
        left, right = st.columns(2, gap="large")
        with left:
            order = np.argsort(-np.abs(patched.targets[self.target].values), kind="stable").tolist()
            names, key = [unit.label for unit in patched.units], self._key("inside.together")
            if heads := st.multiselect("Heads to patch together", order, None, names.__getitem__, key, **KEPT):
                name, doing = ("together", identity(copy), *sorted(heads)), "Patching them together"
                if together := self.analysis.run(name, lambda study: study.patch_together(heads, **copy), doing):
                    patched = replace(patched, experiments={"together": together})
                    draw(*InsideView(patched).together(self.target))
            draw(strongest_parts)
        with right:
            if clicked := clicked_in(chart_key):
                head = patched.units[clicked[0]]
                record = next(record for record in self.result.attention if record.name == head.stack)
                chosen_attention(self.result).pick(record.name, (head.map, head.head))
                draw(*still(head_blocks(self.result, record, (head.map, head.head))), key="patched_head")
            else:
                draw(Note("Click a head in the chart to see its attention on the input."))
        return patched


def _drawn(change: str, before: Panel, after: Panel, caption: str) -> BeforeAndAfter:
    side_by_side(before.blocks(), after.blocks())
    draw(Note(caption))
    return BeforeAndAfter(change, before, after, caption)
