"""The question-answering task, for any reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.batch.stack import Stack
from heedmap.attribution.chunks import in_chunks
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.problem import Case, Problem
from heedmap.models.data.documents import MAX_CHARACTERS
from heedmap.models.task import Task
from heedmap.models.tasks.qa.answers import Answer, Reading
from heedmap.models.tasks.qa.problem import Goal, Pass, span_problem
from heedmap.models.tasks.qa.reader import Reader
from heedmap.models.tasks.qa.windows import Window
from heedmap.models.text.units import LEVELS, require_text

LONGEST_QUESTION = 2_000  # characters
WINDOWS_AT_ONCE = 16

DOUBT = (
    "The model scores “no answer” above this answer, but does not seem to have been trained to abstain. "
    "Pass abstain=True if it was."
)


@dataclass(frozen=True, eq=False)
class _Request:
    windows: Sequence[Window]
    answer: object
    units: str
    baseline: str
    abstain: bool | None


class QATask(Task[Answer]):
    task = "qa"

    def __init__(self, name: str, reader: Reader) -> None:
        super().__init__(name, reader.network)
        self.reader = reader
        self.abstains = False  # whether "no answer" is among its answers, unless a call says otherwise

    def predict_many(self, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
        """The answer for each (question, passage), from shared passes."""
        with self.running():
            return [self._answer(reading, None) for reading in self._read([self._windows(*pair) for pair in pairs])]

    def stack(self, many: Sequence[Mapping[str, Any]]) -> Stack | None:
        requests = [self._call(self._request, inputs) for inputs in many]
        if any(len(request.windows) > 1 for request in requests):
            return None
        readings = self._read([request.windows for request in requests])
        problems, goals = zip(*map(self._posed, requests, readings), strict=True)
        ends = torch.tensor([[[goal.first, goal.last]] for goal in goals], device=self.device)

        def score(which: Tensor, *vectors: Tensor) -> Tensor:
            logits = self.reader.logits([requests[at].windows[0] for at in which.tolist()], vectors)
            return logits.gather(1, ends[which]).sum(dim=-1)

        return Stack(problems, score)

    def _predict(self, *, question: str, passage: str, abstain: bool | None = None) -> Answer:
        request = self._request(question=question, passage=passage, abstain=abstain)
        return self._answer(self._read([request.windows])[0], abstain)

    def _problem(
        self,
        *,
        question: str,
        passage: str,
        answer: str | Sequence[int] | Answer | None = None,
        units: str = "words",
        baseline: str = "mask",
        abstain: bool | None = None,
    ) -> Problem:
        request = self._request(question, passage, answer, units, baseline, abstain)
        if len(request.windows) > 1:
            return self._posed(request, self._read([request.windows])[0])[0]
        source = Pass(self.reader, request.windows[0])
        return self._posed(request, Reading(request.windows, [source.run()[1]]), source)[0]

    def _request(
        self,
        question: str,
        passage: str,
        answer: object = None,
        units: str = "words",
        baseline: str = "mask",
        abstain: bool | None = None,
    ) -> _Request:
        require_choice("units", units, LEVELS)
        require_choice("baseline", baseline, self.baselines)
        if not isinstance(abstain, bool | None):
            raise InputError(f"abstain must be true or false, not {abstain!r}.")
        windows = self._windows(question, passage)
        if abstain and windows[0].null is None:
            raise InputError(f"{self.name} has no way to say that there is no answer. Leave abstain out.")
        return _Request(windows, answer, units, baseline, abstain)

    def _windows(self, question: str, passage: str) -> list[Window]:
        return self.reader.windows(
            require_text("question", question, LONGEST_QUESTION), require_text("passage", passage, MAX_CHARACTERS)
        )

    @torch.no_grad()
    def _read(self, passages: Sequence[Sequence[Window]]) -> list[Reading]:
        windows = [window for some in passages for window in some]
        longest = max(windows, key=lambda window: len(window.allowed))

        def run(rows: Tensor) -> Tensor:
            some = [windows[at] for at in rows.tolist()]
            logits = self.reader.logits(some, self.reader.vectors(some))
            return functional.pad(logits, (0, 0, 0, len(longest.allowed) - logits.shape[1]))

        size = min(self.reader.chunk(longest), WINDOWS_AT_ONCE)
        stage = "Reading the passage" if len(windows) > len(passages) else None
        logits = iter(in_chunks(run, torch.arange(len(windows)), size, stage).cpu())
        return [Reading(some, list(islice(logits, len(some)))) for some in passages]

    def _answer(self, reading: Reading, abstain: bool | None) -> Answer:
        best, *others = reading.ranked(self.abstains if abstain is None else abstain)
        return reading.answer(best, others)

    def _posed(self, request: _Request, reading: Reading, source: Pass | None = None) -> tuple[Problem, Goal]:
        abstain = self.abstains if request.abstain is None else request.abstain
        best, *others = reading.ranked(abstain)
        chosen = best if request.answer is None else reading.find(request.answer)
        window, count = request.windows[chosen.window], len(request.windows)
        start, end = window.extent() if count > 1 else (0, len(window.passage))
        case = Case(
            inputs={"question": window.question, "passage": window.passage},
            prediction=reading.answer(best).to_dict(),
            context={
                "explained": reading.answer(chosen).to_dict(),
                "runners_up": [reading.answer(other).to_dict() for other in others],
                "window": {"start": start, "end": end, "number": chosen.window + 1, "count": count},
            },
            settings={"baseline": request.baseline, "units": request.units},
            warnings=[DOUBT] if reading.leans_to_none and request.abstain is None and not abstain else [],
        )
        label = "answer" if chosen == best else "chosen answer"
        goal = Goal(chosen.first, chosen.last, label, request.units, request.baseline, abstain, count > 1)
        return span_problem(source or Pass(self.reader, window), goal, case), goal
