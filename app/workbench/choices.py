"""A select box that the app can set as well as its user, and a picker of examples that may be typed over."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import streamlit as st

from heedmap.app.workbench.inputs import KEPT, LINKED

OWN_TEXT = "My own text"
_OWN = "\0"  # its key among the examples, which may have any name

Texts = Mapping[str, str]


def choose(key: str, value: str | None) -> None:
    """Set the `choice` with this key.

    It becomes a new widget. Were the old one given the value, a request already on its way from the browser could
    put the former value back, and the page would show one option's result under another's name.
    """
    st.session_state[f"{key}.set"] = value, f"{key}.{uuid.uuid4().hex}"


def choice(
    label: str, names: Mapping[str, str], key: str, default: str | None, *, linked: bool, **settings: Any
) -> str | None:
    """One of the keys of `names`. If `linked`, what its user picks goes in the page's address."""
    value, widget = st.session_state.get(f"{key}.set", (default, key))

    def hand_back() -> None:
        st.session_state[key] = st.session_state[widget]
        st.session_state.pop(f"{key}.set", None)

    if widget == key:
        settings |= LINKED if linked else KEPT
    else:
        settings |= {"on_change": hand_back, **KEPT}
    options, start = list(names), value if value in names else default
    index = None if start is None else options.index(start)
    chosen = st.selectbox(label, options, index, names.__getitem__, key=widget, **settings)
    return chosen if chosen in names else None


@dataclass
class ExampleBoxes:
    """Text boxes that start from the example in a picker. Typing in one turns the picker to "My own text"."""

    key: str
    start: Texts
    example: str | None = None  # the one that they hold, until they are typed in
    own: Texts | None = None  # the latest typed texts, which stay in the picker
    version: int = 0  # of the boxes, which are made afresh at each pick
    is_handed_on: bool = False  # another form has taken the latest typed texts

    @classmethod
    def pick(
        cls, label: str, examples: Mapping[str, Texts], key: str, *, replaces: str | None = None, **settings: Any
    ) -> "ExampleBoxes":
        """Draws the picker. `key` must change with `examples`, and `settings` go to `choice`.

        `replaces` is the key of boxes whose place these take on the page. What was being typed there carries over.
        """
        first = next(iter(examples))
        boxes: ExampleBoxes = st.session_state.setdefault(f"{key}.boxes", cls(key, examples[first], first))
        if replaces and (former := st.session_state.get(f"{replaces}.boxes")):
            boxes._take_over(former)
        names = {name: name for name in examples} | ({_OWN: OWN_TEXT} if boxes.own else {})
        chosen = choice(label, names, key, first, **settings) or first
        example = None if chosen == _OWN else chosen
        if example != boxes.example:
            boxes.start = (boxes.own or {}) if example is None else examples[example]
            boxes.example = example
            boxes.version += 1
        return boxes

    def box(self, name: str) -> dict[str, Any]:
        """The arguments of the text widget for `name`, besides its label."""
        return {"value": self.start[name], "key": self._box_key(name), "on_change": self._keep_typed, **KEPT}

    def _box_key(self, name: str) -> str:
        return f"{self.key}.{name}.{self.version}"

    def _take_over(self, former: "ExampleBoxes") -> None:
        if former.own and former.example is None and not former.is_handed_on:
            self.start = self.own = former.own
            self.example, self.version = None, self.version + 1
            self.is_handed_on = former.is_handed_on = True
            choose(self.key, _OWN)

    def _keep_typed(self) -> None:
        self.is_handed_on = False
        self.own = {name: st.session_state.get(self._box_key(name), text) for name, text in self.start.items()}
        if self.example is not None:
            self.example = None
            choose(self.key, _OWN)
