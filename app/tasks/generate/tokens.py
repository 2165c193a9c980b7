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
        rival = st.session_state.get(self._rival_key)
        return {"token": self._step, "contrast": rival} if rival else {}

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
        others = [token.label for token in context.steps[target].alternatives if not token.chosen]
        st.session_state[KNOWN] = others
        with right:
            self._rival_box()
        return target

    def offer_way_back(self) -> None:
        """A contrast that was refused leaves no result, and so no box in which to change it."""
        if self.contrast() and not self._drawn:
            with st.container(width=260):
                self._rival_box()

    @property
    def _step(self) -> int:
        return int(st.session_state.get(self._key) or 0)

    @property
    def _rival_key(self) -> str:
        return f"{self._key}.rival.{self._step}"

    def _rival_box(self) -> None:
        self._drawn = True
        st.selectbox(
            "Why this, and not…",
            list(dict.fromkeys(st.session_state.get(KNOWN, ()))),
            index=None,
            placeholder="Pick or type another",
            accept_new_options=True,
            key=self._rival_key,
            **KEPT,
        )
