"""A task's arguments as controls. Labels, help, bounds and choices come from its `Inputs`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.widgets import KEPT, LINKED, choice, choose, draw, pick, short_key, upload
from heedmap.attribution.arguments import Argument
from heedmap.attribution.options import Options
from heedmap.models.core.registry import task_named

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

LONGEST_EDITED = 20_000  # characters; a longer document would make the text box slow
OWN_TEXT = "My own text"
_OWN = "\0"  # its key among the examples, which may have any name

Texts = Mapping[str, str]


def widget(argument: Argument, scope: str, *, linked: bool = False) -> dict[str, Any]:
    """What any widget for this argument takes: its label, help and key.

    A `linked` one goes in the page's address. That is for settings and bundled examples, never for a user's own data.
    """
    key = f"{scope}_{argument.link or argument.name}" if linked else f"{scope}.{argument.name}"
    return {"label": argument.label, "help": argument.help, "key": key, **(LINKED if linked else KEPT)}


def control(
    argument: Argument, scope: str, model: "Model[Any, Any] | None" = None, *, linked: bool = False, **settings: Any
) -> dict[str, Any]:
    """Draw the widget that suits the argument's type, and return {name: value} unless it was left as it was."""
    usual = None if argument.default is None or argument.choices else str(argument.default)
    settings = {**widget(argument, scope, linked=linked), "placeholder": argument.placeholder or usual, **settings}
    value: Any
    if argument.choices:
        options = list(argument.choices)
        start = options.index(argument.default) if argument.default in options else 0 if argument.required else None
        value = st.selectbox(options=options, index=start, format_func=argument.choices.__getitem__, **settings)
        value = None if value == argument.default else value
    elif argument.choices_from:
        options = list(getattr(model, argument.choices_from, ()))
        settings["key"] += f".{short_key(options)}"
        value = st.selectbox(options=options, index=None, accept_new_options=True, **settings)
    elif argument.suffixes:
        value = upload(argument.label, settings["key"], argument.suffixes)
    elif argument.type is bool:
        titles = {True: "Yes", False: "No"}
        value = st.selectbox(options=list(titles), index=None, format_func=titles.__getitem__, **settings)
    elif argument.type in (int, float):
        least, most = (None if bound is None else argument.type(bound) for bound in argument.bounds)
        value = st.number_input(min_value=least, max_value=most, value=None, step=argument.type(1), **settings)
    elif argument.text:
        value = st.text_area(value=argument.example, **{"height": 122 if argument.example else 68, **settings})
    else:
        value = st.text_input(value=argument.example, **settings)
    return {} if value in (None, "") else {argument.name: value}


def controls(
    arguments: Sequence[Argument], scope: str, model: "Model[Any, Any] | None" = None, *, linked: bool = False
) -> dict[str, Any]:
    """Several side by side."""
    values: dict[str, Any] = {}
    for column, argument in zip(st.columns(max(len(arguments), 1)), arguments, strict=False):
        with column:
            values |= control(argument, scope, model, linked=linked)
    return values


def buttons(argument: Argument, scope: str) -> dict[str, Any]:
    """A setting's choices as a row of buttons, which opens on the first."""
    settings = widget(argument, scope, linked=True)
    return {argument.name: pick(options=list(argument.choices), name=argument.choices.__getitem__, **settings)}


def expert_settings(
    model: "Model[Any, Any]", changed: Mapping[str, Argument | None], scope: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Further inputs for the task, and options for the method. Only what differs from the library's defaults.

    `changed` stand in for the task's own arguments of those names, and None leaves one out.
    """
    arguments = {**task_named(model.task).arguments, **changed}
    experts = {name: argument for name, argument in arguments.items() if argument and argument.expert}
    inputs: dict[str, Any] = {}
    with st.expander("Expert settings"):
        if (baseline := experts.pop("baseline", None)) and len(model.baselines) > 1:
            names = {name: name for name in model.baselines}
            meanings = "\n".join(f"- **{name}**: {meaning}" for name, meaning in model.baselines.items())
            baseline = replace(baseline, choices=names, default=next(iter(names)), help=meanings)
            inputs |= control(baseline, scope, linked=True)
        for text in (argument for argument in experts.values() if argument.text):
            inputs |= control(text, scope)
        inputs |= controls([argument for argument in experts.values() if not argument.text], scope, model, linked=True)
        options = controls([option for option in Options.declared().values() if option.label], scope, linked=True)
    return inputs, options


def is_editable(text: str, noun: str) -> bool:
    """A text that is too long for a box has its beginning drawn instead."""
    if len(text) > LONGEST_EDITED:
        draw(Note(f"The {noun} has {len(text):,} characters, and begins: {text[:500]}…"))
    return len(text) <= LONGEST_EDITED


class Alternative:
    """A picker of something to explain other than the prediction, which may also be typed.

    It is read before the result is made and drawn after, since the result supplies its options.
    """

    def __init__(self, argument: Argument, scope: str) -> None:
        self._settings: dict[str, Any] = widget(argument, scope) | {"placeholder": argument.placeholder}
        self._options: dict[str, Any] = st.session_state.setdefault(f"{self._settings['key']}.options", {})
        label = st.session_state.get(self._settings["key"])
        self.given = {argument.name: self._options.get(label, label)} if label else {}
        self.is_drawn = False

    def show(self, options: Mapping[str, Any] | None) -> None:
        """`options` are values by their labels. With no result to give any, the last ones stay."""
        if options is not None:
            self._options.clear()
            self._options.update(options)
        self.is_drawn = True
        st.selectbox(options=list(self._options), index=None, accept_new_options=True, **self._settings)


@dataclass
class ExampleBoxes:
    """Text boxes that start from the example in a picker. Typing in one turns the picker to "My own text"."""

    key: str
    start: Texts
    example: str | None = None  # the one that they hold, until they are typed in
    own: Texts | None = None  # the latest typed texts, which stay in the picker
    version: int = 0  # of the boxes, which are made afresh at each pick

    @classmethod
    def pick(cls, label: str, examples: Mapping[str, Texts], key: str, **settings: Any) -> "ExampleBoxes":
        """Draws the picker. `key` must change with `examples`, and `settings` go to `choice`."""
        first = next(iter(examples))
        boxes: ExampleBoxes = st.session_state.setdefault(f"{key}.boxes", cls(key, examples[first], first))
        names = {name: name for name in examples} | ({_OWN: OWN_TEXT} if boxes.own else {})
        chosen = choice(label, names, key, first, **settings) or first
        example = None if chosen == _OWN else chosen
        if example != boxes.example:
            boxes.start = (boxes.own or {}) if example is None else examples[example]
            boxes.example = example
            boxes.version += 1
        return boxes

    def box(self, argument: Argument, height: int | None = None) -> str:
        """Draws the argument's box, and returns its text. With no `height` it is one line."""
        start, key = self.start[argument.name], self._box_key(argument.name)
        if height is None:
            return st.text_input(argument.label, start, key=key, on_change=self._keep_typed, **KEPT)
        return st.text_area(argument.label, start, height, key=key, on_change=self._keep_typed, **KEPT)

    def _box_key(self, name: str) -> str:
        return f"{self.key}.{name}.{self.version}"

    def _keep_typed(self) -> None:
        self.own = {name: st.session_state.get(self._box_key(name), text) for name, text in self.start.items()}
        if self.example is not None:
            self.example = None
            choose(self.key, _OWN)
