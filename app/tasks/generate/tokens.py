"""Choosing the output token to explain, and another token to set against it."""

from collections.abc import Hashable, Mapping
from typing import Any

import streamlit as st

from heedmap.app.tasks.generate.view import marked
from heedmap.app.workbench.inputs import KEPT, literal, short_key
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.generate.schema import Seq2SeqDisplay

MOST_BUTTONS = 48
KNOWN = "seq2seq.alternatives"


class TokenPicker:
    """It is read before the result is made and drawn after, since the result supplies its options."""

    def __init__(self, model: Hashable, inputs: Mapping[str, str]) -> None:
        self._key = f"seq2seq.token.{short_key((model, inputs))}"
        self._drawn = False

    def contrast(self) -> dict[str, Any]:
        """A listed alternative goes by its id, since two tokens may differ only in a space that no label shows."""
        chosen = st.session_state.get(self._contrast_key)
        return {"token": self._step, "contrast": self._listed.get(chosen, chosen)} if chosen else {}

    def pick_target(self, result: Explanation) -> int:
        context = Seq2SeqDisplay.of(result).context
        steps = {step.step: at for at, step in enumerate(context.steps)}
        missed = {step: result.targets[at].converged for step, at in steps.items()}
        labels = [marked(label, missed.get(step)) for step, label in enumerate(context.tokens)]
        title = f"Output {context.noun} to explain"
        left, right = st.columns([3, 1], vertical_alignment="bottom")
        if len(labels) <= MOST_BUTTONS:
            # Streamlit tells buttons apart by their text, so a repeated token gets invisible padding.
            names = [literal(label) + "\u200b" * labels[:at].count(label) for at, label in enumerate(labels)]
            settings = {"format_func": names.__getitem__, "key": self._key, **KEPT}
            left.pills(title, range(len(labels)), default=0, required=True, **settings)
        else:
            names = [f"{at}. {label}" for at, label in enumerate(labels, start=1)]
            left.selectbox(title, range(len(labels)), format_func=names.__getitem__, key=self._key, **KEPT)
        target = steps.get(self._step, 0)
        listed: dict[str, int | str] = {}
        for other in context.steps[target].alternatives:
            if not other.chosen:
                name = f"{other.label} (token {other.token})" if other.label in listed else other.label
                listed[name] = other.label if other.token is None else other.token
        st.session_state.setdefault(KNOWN, {})[self._contrast_key] = listed
        with right:
            self._contrast_box()
        return target

    def offer_way_back(self) -> None:
        """A contrast that was refused leaves no result, and so no box in which to change it."""
        if self.contrast() and not self._drawn:
            with st.container(width=260):
                self._contrast_box()

    @property
    def _step(self) -> int:
        return int(st.session_state.get(self._key) or 0)

    @property
    def _contrast_key(self) -> str:
        return f"{self._key}.contrast.{self._step}"

    @property
    def _listed(self) -> Mapping[str, int | str]:
        return st.session_state.get(KNOWN, {}).get(self._contrast_key, {})

    def _contrast_box(self) -> None:
        self._drawn = True
        st.selectbox(
            "Why this, and not…",
            list(self._listed),
            index=None,
            placeholder="Pick or type another",
            accept_new_options=True,
            key=self._contrast_key,
            **KEPT,
        )
