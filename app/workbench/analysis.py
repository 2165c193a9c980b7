"""What a page hands to the workbench, and the analysis that the workbench's sections work on."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st

from heedmap.app.workbench.jobs import PATIENCE, background, session_jobs
from heedmap.app.workbench.questions import Answers
from heedmap.app.workbench.widgets import INPUT_NOTES, identity, remembered
from heedmap.attribution.arguments import Argument
from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD
from heedmap.attribution.explanation import Explanation

if TYPE_CHECKING:
    from heedmap.attribution.study import Study
    from heedmap.models.core.model import Model

Result = TypeVar("Result")
Drawing = Callable[[Explanation, int], None]  # result, target

STUDIES_KEPT = 3  # each holds one forward pass's activations
BLINK = 0.15  # seconds for which a picture that is ready waits for a better one, so that the page is drawn once
_DEEPENED = "deepened"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where a task's page differs from the others. Anything left out is drawn from the task's view."""

    pick_target: Callable[[Explanation], int] | None = None
    evidence: Drawing | None = None  # in place of the view's, where it is interactive
    attention: Drawing | None = None
    sections: Mapping[str, Drawing] = field(default_factory=dict)  # more, after Attention
    expert: Mapping[str, Argument | None] = field(default_factory=dict)  # in place of the task's; None leaves one out
    # For "What if": draws editors and returns the changed inputs, or None. By default, the text inputs are editable.
    edit: Callable[[Explanation], Mapping[str, Any] | None] | None = None


@dataclass(frozen=True, eq=False)
class Analysis:
    """One model, input and method. Its jobs are remembered under all three."""

    model: "Model[Any, Any]"
    inputs: Mapping[str, Any]
    method: str = DEFAULT_METHOD
    options: Mapping[str, Any] = field(default_factory=dict)
    answers: Answers | None = None  # to the questions that the input raises; `inputs` holds them already
    notes: Sequence[str] = field(default_factory=lambda: tuple(st.session_state.get(INPUT_NOTES, ())))

    def run(
        self, name: Hashable, work: "Callable[[Study], Result]", doing: str, patience: float = PATIENCE
    ) -> Result | None:
        study = self._study()
        return background(self.key(name), lambda: work(study), doing, patience=patience, answers=self.answers)

    def checked(self, result: Explanation) -> Explanation | None:
        """`result` with its checks, once they have run. Those of `auto` are often done at once, from its removals."""
        return self.run("checks", partial(_check, result), "Checking it", BLINK)

    def checker(self, result: Explanation) -> Callable[[], Explanation]:
        """The same for another thread, which runs the checks itself if the page has not."""
        jobs, key, study = session_jobs(), self.key("checks"), self._study()
        return lambda: jobs.result(key) or _check(result, study)

    def known(self, name: Hashable) -> Any:
        """What `run` has already found under this name, or None."""
        return session_jobs().result(self.key(name))

    def explained(self, patience: float = PATIENCE) -> Explanation | None:
        """The result, not yet checked so that it shows at once. If the method does not apply, it is another's."""

        def work(study: "Study") -> tuple[Explanation, list[str]]:
            method = self.method if self.method in study.methods else study.methods[0]
            result = study.explain(method, check=False, **self.options)
            return replace(result, warnings=(*self.notes, *result.warnings)), study.methods

        found = self.run("result", work, "Explaining", patience)
        return found[0] if found else None

    def methods(self) -> list[str]:
        """Those that apply to this input, once it has been explained."""
        return list(self.known("result")[1])

    def by(self, method: str) -> "Analysis":
        """The same with another method. `auto` has the budget, if any, that `deepen` gave it for this input."""
        subject, budget = st.session_state.get(_DEEPENED, (None, None))
        is_deepened = method == "auto" and subject == self._subject()
        return replace(self, method=method, options={"budget": budget, **self.options} if is_deepened else self.options)

    def deepen(self, budget: int) -> None:
        """Have `auto` search thoroughly on this input. The next one is quick again."""
        st.session_state[_DEEPENED] = self._subject(), budget

    def for_baselines(self) -> "Analysis":
        """Baselines are compared with one method, whichever is on screen."""
        return replace(self, method="integrated_gradients")

    def shown(self, target: int) -> dict[str, Any]:
        """Where sections leave what they last showed of this very result, so that an export has it too."""
        return remembered(f"{self.model.task}.shown", self.key(target), dict, STUDIES_KEPT)

    def key(self, name: Hashable) -> Hashable:
        return name, self._subject(), self.method, identity(self.options), self.notes

    def _subject(self) -> Hashable:
        return self.model.token, identity(self.inputs)

    def _study(self) -> "Study":
        return remembered("studies", self._subject(), lambda: self.model.study(**self.inputs), STUDIES_KEPT)


def _check(result: Explanation, study: "Study") -> Explanation:
    return study.check(result, DEFAULT_CHECK)
