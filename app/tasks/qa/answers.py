"""Choosing which answer to explain: the model's own, a runner-up, or any words of the passage."""

from collections.abc import Hashable, Mapping

import streamlit as st

from heedmap.app.tasks.qa.view import chance_of, name_of
from heedmap.app.workbench.inputs import KEPT, short_key
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.qa.schema import QADisplay


class AnswerPicker:
    """It is read before the result is made and drawn after, since the result supplies its options."""

    def __init__(self, model: Hashable, inputs: Mapping[str, str]) -> None:
        self._key = f"qa.answer.{short_key((model, inputs))}"

    def chosen(self) -> dict[str, str]:
        """The `answer` argument, if there is one. It is text, so that it still holds when the passage is edited."""
        label = st.session_state.get(self._key)
        return {"answer": self._runners_up().get(label, label)} if label else {}

    def draw(self, result: Explanation | None) -> None:
        if result:
            st.session_state[f"{self._key}.runners_up"] = {
                f"{name_of(answer)} ({chance_of(answer)})": answer.answer
                for answer in QADisplay.of(result).context.runners_up
            }
        st.selectbox(
            "Explain another answer",
            list(self._runners_up()),
            index=None,
            placeholder="Pick a runner-up, or type words of the passage",
            accept_new_options=True,
            key=self._key,
            **KEPT,
        )

    def _runners_up(self) -> dict[str, str]:
        """Each answer by its label. They are kept for as long as the box's own value is."""
        answers: dict[str, str] = st.session_state.get(f"{self._key}.runners_up", {})
        return answers
