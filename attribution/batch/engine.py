"""Streaming inputs through a model into a folder, so that a stopped run can go on where it was."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from heedmap.attribution import progress
from heedmap.attribution.batch.folder import SETUP, Batch, Part, Row
from heedmap.attribution.batch.identity import claimed
from heedmap.attribution.batch.items import HASHED, Fingerprints, Item, Settings, fingerprint
from heedmap.attribution.batch.resume import Pending, parts_of
from heedmap.attribution.batch.rows import Judge
from heedmap.attribution.batch.work import PART_STAGE, ChangedModel, Job, Model, explain_part, outdated_rows, serving
from heedmap.attribution.errors import InputError, Question
from heedmap.attribution.explain import Origin
from heedmap.attribution.version import VERSION

STAGE = "Explaining inputs"  # its total is 0 where the number of inputs is not known


class Runner(Protocol):
    """Where the parts are explained."""

    def ask(self, question: Callable[[Any], Any]) -> Any:
        """`question(model)`"""

    def start(self, job: Job) -> Callable[[], list[Row]]:
        """A function that waits for the job's rows."""

    def capacity(self) -> int:
        """How many jobs are worth having under way."""


@dataclass(frozen=True)
class InProcess:
    model: Model

    def ask(self, question: Callable[[Any], Any]) -> Any:
        return question(self.model)

    def start(self, job: Job) -> Callable[[], list[Row]]:
        return lambda: explain_part(self.model, job)

    def capacity(self) -> int:
        return 1


def origin_of(model: Model, task: str | None = None) -> Origin:
    return serving(model, task).origin


def setup_of(model: Model, task: str | None = None) -> str | None:
    """None for a model that is nothing but its weights."""
    hashed = getattr(serving(model, task), SETUP, None)
    return hashed() if hashed else None


def run(
    runner: Runner,
    items: Iterable[Item],
    folder: Path,
    settings: Settings,
    judge: Judge,
    *,
    name: str,
    total: int = 0,
    file_arguments: Collection[str] = (),
    task: str | None = None,
) -> Batch:
    """Explain the inputs whose results are missing, damaged or out of date. `file_arguments` name files.

    Stored results are trusted if the model's weights and setup are the same. With another setup they are tried on the
    model, since most such differences, as a new release of a library, change nothing.
    """
    manifest = _manifest(runner.ask(partial(origin_of, task=task)), settings, name)
    manifest[SETUP] = runner.ask(partial(setup_of, task=task))
    with claimed(folder, manifest) as batch:
        tally = _Tally(total, progress.reporter())
        under_way: deque[tuple[Pending, Callable[[], list[Row]]]] = deque()
        # An answer holds for the inputs that came before its question too, so they are explained again with it.
        answered = sorted(filter(None, {*batch.manifest.get("answered", ()), batch.manifest.get("question")}))
        fingerprints = Fingerprints(settings, file_arguments, answered)
        now = {"arguments": manifest["arguments"], "answered": answered, "question": None}

        def finish_one() -> None:
            pending, wait = under_way.popleft()
            with progress.listening(tally.heard):
                rows = wait()
            tally.question = tally.question or next((row["question"] for row in rows if "question" in row), None)
            if pending.keeps_rows:
                fresh = {row["position"]: row for row in rows}
                rows = [fresh.get(row["position"], row) for row in batch.rows(pending.first)]
            tally.add(batch.write_part(rows, judge.columns, pending.fingerprint, pending.row_fingerprints))

        def recheck(rows: Sequence[Row], some: Sequence[Item]) -> list[int]:
            job = Job([row["position"] for row in rows], some, settings, judge, task)
            with progress.listening(tally.heard):
                outdated: list[int] = runner.ask(partial(outdated_rows, job=job, stored=rows))
            return outdated

        progress.report(STAGE, 0, total)
        explained = 0
        try:
            is_same_setup = batch.manifest.get(SETUP) == manifest[SETUP]
            for part in parts_of(items, batch, fingerprints, None if is_same_setup else recheck):
                if isinstance(part, Part):
                    tally.add(part)
                    continue
                if not explained:
                    batch = batch.updated(finished=False, **now, **({} if is_same_setup else {SETUP: None}))
                job = Job(list(part.items), list(part.items.values()), settings, judge, task)
                under_way.append((part, runner.start(job)))
                explained += len(part.items)
                while len(under_way) >= runner.capacity():
                    finish_one()
            while under_way:
                finish_one()
            if tally.question and tally.failed == tally.done:
                raise tally.question
        except ChangedModel as change:
            raise InputError(
                f"{folder} holds results of {batch.manifest['model']} as it was before its settings, tokenizer or code "
                f"changed ({change}). Choose another folder."
            ) from None
        except Question as question:
            batch.updated(question=question.argument)
            raise
        if not tally.done:
            raise InputError(f"{name} holds no inputs. Give one input on each line or row.")
        finished = batch.updated(
            finished=True, inputs=tally.done, failed=tally.failed, **now, **{SETUP: manifest[SETUP]}
        )
        return replace(finished, reused=tally.done - explained)


@dataclass
class _Tally:
    """Follows every report from inside a part with the whole run's, so that a listener's bar shows that."""

    total: int
    tell: progress.Listener
    done: int = 0
    failed: int = 0
    within: float = 0
    question: Question | None = None  # the first that an input failed with

    def add(self, part: Part) -> None:
        self.done, self.failed = self.done + part.rows, self.failed + part.failed
        self.heard(PART_STAGE, 0, 0)

    def heard(self, stage: str, done: float, _: float) -> None:
        self.within = done if stage == PART_STAGE else self.within
        reached = self.done + self.within
        self.tell(STAGE, reached, self.total and max(self.total, reached))


def _manifest(origin: Origin, settings: Settings, name: str) -> dict[str, Any]:
    def recorded(value: Any) -> Any:
        plain = value is None or isinstance(value, str | int | float)
        return value if plain else HASHED + fingerprint([value])

    return {
        "task": origin.task,
        "model": origin.model,
        "weights_sha256": origin.versions.get("weights_sha256"),
        "heedmap": VERSION,
        "source": name,
        **vars(settings),
        "arguments": {name: recorded(value) for name, value in settings.arguments.items()},
    }
