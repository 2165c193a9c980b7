"""Why did the model write this token?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.problem import PathPlan, Problem
from heedmap.models.task import Task
from heedmap.models.tasks.generate.problem import Question, problem_of
from heedmap.models.tasks.generate.request import chosen_rival, chosen_step, step_labels, written
from heedmap.models.tasks.generate.writer import Writer
from heedmap.models.text.spans import LEVELS

SCORES = ("log_probability", "probability")
PREFIXES = ("attributed", "fixed")


@dataclass(frozen=True)
class Generation:
    output: str
    tokens: tuple[str, ...]  # with the end token, if the model reached one
    cut_short: bool  # the length limit stopped it
    warnings: tuple[str, ...] = ()


class Seq2SeqTask(Task[Generation]):
    task = "seq2seq"
    path = PathPlan()

    def __init__(self, name: str, writer: Writer, baselines: Mapping[str, str]) -> None:
        super().__init__(name, writer.network)
        self.writer = writer
        self.baselines = baselines  # type: ignore[misc]  # which tokens there are depends on the tokenizer

    def _predict(self, *, source: str, max_tokens: int | None = None) -> Generation:
        found = written(self.writer, source, None, max_tokens)
        labels = tuple(step_labels(self.writer, found.own))
        return Generation(found.own.text, labels, found.cut_short, tuple(found.warnings))

    def _problem(
        self,
        *,
        source: str,
        output: str | None = None,
        token: int | str | None = None,
        contrast: str | None = None,
        score: str = "log_probability",
        prefix: str = "attributed",
        baseline: str | None = None,
        units: str = "words",
        max_tokens: int | None = None,
    ) -> Problem:
        baseline = next(iter(self.baselines)) if baseline is None else baseline
        require_choice("baseline", baseline, self.baselines)
        require_choice("score", score, SCORES)
        require_choice("prefix", prefix, PREFIXES)
        require_choice("units", units, LEVELS)
        if contrast is not None and token is None:
            raise InputError("A contrast needs the output token that it replaces. Pass token, as its text or number.")
        if contrast is not None and score != "log_probability":
            raise InputError("A contrast is scored by the log-odds of the two tokens. Leave score out.")
        found = written(self.writer, source, output, max_tokens)
        step = None if token is None else chosen_step(step_labels(self.writer, found.output), token)
        rival, warnings = None, list[str]()
        if step is not None and contrast is not None:
            rival, warnings = chosen_rival(self.writer, found.output, step, contrast)
        question = Question(
            step=step,
            rival=rival,
            score_kind=score if rival is None else "log_odds",
            prefix=prefix,
            units=units,
            baseline=baseline,
            baseline_meaning=self.baselines[baseline],
            path=self.path,
        )
        problem = problem_of(self.writer, found, question)
        given = {"source": source, "output": output, "token": step, "contrast": contrast}
        case = replace(
            problem.case,
            inputs={name: value for name, value in given.items() if value is not None},
            settings={
                "score": score,
                "prefix": prefix,
                "baseline": baseline,
                "units": units,
                "max_tokens": found.limit,
            },
            warnings=[*problem.case.warnings, *warnings],
        )
        return replace(problem, case=case)
