"""The part of a page that every task shares: the prediction, and under it one section at a time.

A task's page draws its form and then calls `workbench`. A saved result has those sections that need no model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.blocks import Folded, Note
from heedmap.app.report.files import Entry
from heedmap.app.views import experiments
from heedmap.app.views.checks import check_details, verdict_notes, what_was_explained
from heedmap.app.views.inside import inside_section
from heedmap.app.views.registry import view_for, view_of
from heedmap.app.views.result import record, warnings
from heedmap.app.workbench import navigation
from heedmap.app.workbench.analysis import BLINK, Analysis, Layout
from heedmap.app.workbench.attention import attention_explorer
from heedmap.app.workbench.experiments import Inside, WhatIf
from heedmap.app.workbench.exports import export_menu
from heedmap.app.workbench.form import expert_settings
from heedmap.app.workbench.jobs import PATIENCE
from heedmap.app.workbench.questions import Answers, answers_about, show_answers
from heedmap.app.workbench.widgets import KEPT, LINKED, PAGE_TASK, draw, identity, pick, short_key
from heedmap.attribution.catalogue import DEFAULT_METHOD, title_of
from heedmap.attribution.explanation import Explanation
from heedmap.models.text.spans import LEVELS

if TYPE_CHECKING:
    from heedmap.attribution.study import Study
    from heedmap.models.core.model import Model

HEADLINE_SCRIPT = (Path(__file__).parent / "headline.js").read_text(encoding="utf-8")
_MORE = "Auto was brief, and tried what seemed likeliest to matter. A thorough run takes several times as long."


def workbench(
    model: "Model[Any, Any]",
    inputs: Mapping[str, Any],
    layout: Layout | None = None,
    first_method: str = DEFAULT_METHOD,
    scope: str | None = None,
    answers: Answers | None = None,
) -> Explanation | None:
    """Explain `inputs` and draw everything. Returns the result, or None while it is being made or if it cannot be.

    An input that is not plain data (a DataFrame, a graph) must be the same object on every run.
    With a `scope`, the method, view and settings are its own, and not those last chosen on the task's page. Putting
    those back in the address would also add a step to the browser's history, so that Back would not leave the page.
    A question that the input raises is asked here. A page that gives its own `answers` has put them in `inputs`.
    """
    st.session_state[PAGE_TASK] = model.task
    layout, scope = layout or Layout(), scope or model.task
    from_hub = hasattr(model, "tokenizer")
    top, body = st.container(), st.container()
    extra, options = expert_settings(model, layout.expert, scope)
    with top:
        if answers is None:
            answers = answers_about(model.token, identity(inputs))
            answers.withdraw(extra)  # a setting that was changed since outranks an answer
            extra = {**answers.arguments, **extra}
            show_answers(answers)
        quick_method = view_for(model.task).quick_method if from_hub else first_method
        first_look = Analysis(model, {**inputs, **extra}, quick_method, options, answers)
        if (first := first_look.explained()) is None:
            return None
        headline, tools = _top_row(first)
    with tools:
        # Two keys, so that a method chosen on a small model is not carried over to one on which it takes minutes.
        key = f"{scope}_hub_method" if from_hub else f"{scope}_method"
        methods = first_look.methods()
        start = methods.index(first_method if first_method in methods else DEFAULT_METHOD)
        analysis = first_look.by(st.selectbox("Method", methods, start, title_of, key, **LINKED))
    with body:
        patience = BLINK if from_hub else PATIENCE  # a small model is soon done, and a first look would only flicker
        result = first if analysis.method == first.method else analysis.explained(patience)
        with headline:
            _headline(analysis.known("checks") or result or first)  # a check may change citations
        if result:
            _body(result, layout, analysis, tools, scope)
        else:
            target = _clicked_target(first)
            draw(Note(f"Meanwhile, a first look that has not been checked: {what_was_explained(first, target)}."))
            draw(*view_of(first).evidence(target), key="first_look")
    return result


def show_result(result: Explanation, scope: str | None = None) -> None:
    """A saved result, with every section that needs no model."""
    headline, tools = _top_row(result)
    with headline:
        _headline(result)
    _body(result, Layout(), None, tools, scope or result.task)


def show_opened_result() -> None:
    """If a result was sent here from another page, show it in place of this one, until it is closed."""
    name = navigation.current_page()
    opened: navigation.Opened | None = st.session_state.get(f"opened.{name}")
    if opened is None:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        draw(
            Note(f"Showing {opened.name} from a data set, on {opened.result.model}. {opened.remark}".strip(), "remark")
        )
        st.button("Back to my own input", on_click=navigation.close_result, args=(name,))
    scope = f"row_{opened.id}"
    if opened.model and opened.inputs:
        workbench(opened.model, opened.inputs, first_method=opened.result.method, scope=scope)
    else:
        show_result(opened.result, scope)
    st.stop()


def verdict(result: Explanation, target: int, analysis: Analysis | None, *, details: bool = True) -> Explanation:
    """Draw the verdict, and return the result with its checks. Until they end, it says only what was explained."""
    with st.container():
        checked = analysis.checked(result) if analysis else result
        if checked is None:
            draw(Note(f"{what_was_explained(result, target)}."))
            return result
        draw(*verdict_notes(checked, target))
        if details and checked.targets[target].checks:
            draw(Folded("How it was checked", check_details(checked, target)), key="checks")
    return checked


def _top_row(result: Explanation) -> tuple[DeltaGenerator, DeltaGenerator]:
    """The places of the headline, and of the tools beside it."""
    headline, right = st.columns([5, 2] if view_of(result).marked_output(0) else [5, 4], vertical_alignment="bottom")
    return headline, right.container(horizontal=True, vertical_alignment="bottom", horizontal_alignment="right")


def _headline(result: Explanation) -> None:
    """The prediction. In an output whose parts are marked, a click chooses the target."""
    view, key = view_of(result), _headline_key(result)
    if (marked := view.marked_output(_clicked_target(result))) is None:
        draw(view.headline())
        return

    def keep() -> None:
        if (target := st.session_state[f"{key}.component"].get("target")) in range(len(result.targets)):
            st.session_state[key] = int(target)

    component = st.components.v2.component("headline", js=HEADLINE_SCRIPT, isolate_styles=False)
    component(data={"markup": str(marked.markup)}, key=f"{key}.component", on_target_change=keep)


def _headline_key(result: Explanation) -> str:
    return f"headline.{short_key([target.label for target in result.targets])}"


def _clicked_target(result: Explanation) -> int:
    return int(st.session_state.get(_headline_key(result), 0))


def _pick_target(result: Explanation) -> int:
    if len(result.targets) == 1 or view_of(result).marked_output(0):
        return _clicked_target(result)
    labels = [f"{at}. {target.label}" for at, target in enumerate(result.targets, 1)]
    key = f"target.{short_key(labels)}"
    return st.selectbox("Target", range(len(labels)), format_func=labels.__getitem__, key=key, width=320, **KEPT)


def _body(result: Explanation, layout: Layout, analysis: Analysis | None, tools: DeltaGenerator, scope: str) -> None:
    draw(*warnings(result))
    target = (layout.pick_target or _pick_target)(result)
    sections = _Sections(result, target, layout, scope)
    offered = sections.with_model(analysis) if analysis else sections.saved()
    name = pick("View", list(offered), f"{scope}_view", label_visibility="collapsed", **LINKED)
    offered.get(name, offered["Evidence"])()
    with tools:
        export_menu(Entry(result, target, level=st.session_state.get(f"{scope}_level", "words")), analysis, name)


@dataclass(frozen=True, eq=False)
class _Sections:
    """What can be drawn under the headline, by the title of its button."""

    result: Explanation
    target: int
    layout: Layout
    scope: str

    def with_model(self, analysis: Analysis) -> dict[str, Callable[[], None]]:
        result, target, layout = self.result, self.target, self.layout
        sections: dict[str, Callable[[], None]] = {"Evidence": partial(self._evidence, analysis)}
        if layout.attention:
            sections["Attention"] = partial(layout.attention, result, target)
        elif result.attention:
            sections["Attention"] = partial(attention_explorer, result, target, analysis)
        elif view_of(result).attention_on_request and not analysis.model.address:
            sections["Attention"] = partial(self._attention_on_request, analysis)
        sections |= {name: partial(drawing, result, target) for name, drawing in layout.sections.items()}
        if result.attention:
            sections["Inside"] = Inside(result, target, layout, analysis).show
        sections["In brief"] = partial(self._brief, analysis)
        sections["Compare methods"] = partial(self._comparison, analysis)
        sections["What if"] = WhatIf(result, target, layout, analysis).show
        return sections

    def saved(self) -> dict[str, Callable[[], None]]:
        result, target = self.result, self.target
        sections: dict[str, Callable[[], None]] = {"Evidence": partial(self._evidence, None)}
        if result.attention:
            sections["Attention"] = partial(attention_explorer, result, target)
        if "inside" in result.experiments:
            sections["Inside"] = lambda: draw(*inside_section(result, target), key="inside")
        if "brief" in result.experiments:
            sections["In brief"] = lambda: draw(*experiments.brief(result))
        if "comparison" in result.experiments:
            sections["Compare methods"] = lambda: draw(*experiments.comparison(result, target))
        sections["Record"] = lambda: draw(record(result))
        return sections

    def _evidence(self, analysis: Analysis | None) -> None:
        view, painted, level = view_of(self.result), st.container(), "words"
        with st.container(horizontal=True, vertical_alignment="center"):
            if not self.layout.evidence and view.texts() and self.result.parts:
                key = f"{self.scope}_level"
                level = pick("Paint by", LEVELS, key, str.capitalize, label_visibility="collapsed", **LINKED)
            if analysis and self.result.settings.get("search") == "short":
                st.button("Measure more", help=_MORE, on_click=analysis.deepen, args=(self.result.settings["budget"],))
        checked = verdict(self.result, self.target, analysis)  # first, since the evidence marks what the check found
        with painted:
            if self.layout.evidence:
                self.layout.evidence(checked, self.target)
            else:
                draw(*view_of(checked).evidence(self.target, level), key="evidence")
        draw(*view_of(checked).details(self.target), key="details")

    def _attention_on_request(self, analysis: Analysis) -> None:
        found = analysis.run("attention", lambda study: study.with_attention(self.result), "Reading the attention")
        if found is None:
            return
        if mean := analysis.run("mean", lambda study: study.explain("attention", check=False), "Averaging the heads"):
            caption = "The mean attention of all heads. It shows where the model looked, and not what it relied on."
            draw(Note(caption), *view_of(mean).compared(self.target))
        if st.toggle("Show each head", key=f"{self.result.task}.each_head", **KEPT):
            attention_explorer(found, self.target)

    def _brief(self, analysis: Analysis) -> None:
        if found := analysis.run(
            ("brief", self.target), lambda study: study.brief(self.result, self.target), "Searching"
        ):
            draw(*experiments.brief(found))

    def _comparison(self, analysis: Analysis) -> None:
        from_baseline = analysis.for_baselines()

        def each_baseline(study: "Study") -> Explanation:
            return study.compare_baselines(study.explain(from_baseline.method, check=False, **analysis.options))

        has_choice = len(analysis.model.baselines) > 1
        if has_choice and pick("Compare", ["Methods", "Baselines"], f"{self.result.task}.compare") == "Baselines":
            if found := from_baseline.run("baselines", each_baseline, "Trying each baseline"):
                draw(*experiments.baselines(found, self.target))
        elif found := analysis.run("comparison", lambda study: study.compare(self.result), "Running every method"):
            draw(*experiments.comparison(found, self.target))
