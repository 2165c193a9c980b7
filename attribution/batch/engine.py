"""Streaming inputs through a model into a folder, so that a stopped run can go on where it was."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from heedmap.attribution import progress
from heedmap.attribution.batch.folder import Batch, Part, Row, claimed
from heedmap.attribution.batch.items import Item, Settings, fingerprint
from heedmap.attribution.batch.resume import Pending, parts_of
from heedmap.attribution.batch.rows import Judge
from heedmap.attribution.batch.work import PART_STAGE, Job, Model, explain_part, serving
from heedmap.attribution.errors import InputError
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
    """Explain the inputs whose results are missing, damaged or out of date. `file_arguments` name files."""
    with claimed(folder, _manifest(runner.ask(partial(origin_of, task=task)), settings, name)) as batch:
        tally = _Tally(total, progress.reporter())
        under_way: deque[tuple[Pending, Callable[[], list[Row]]]] = deque()

        def finish_one() -> None:
            pending, wait = under_way.popleft()
            with progress.listening(tally.heard):
                rows = wait()
            if pending.keeps_rows:
                fresh = {row["position"]: row for row in rows}
                rows = [fresh.get(row["position"], row) for row in batch.rows(pending.first)]
            tally.add(batch.write_part(rows, judge.columns, pending.fingerprint, pending.row_fingerprints))

        progress.report(STAGE, 0, total)
        explained = 0
        for part in parts_of(items, batch, settings, file_arguments):
            if isinstance(part, Part):
                tally.add(part)
                continue
            if batch.manifest["finished"]:
                batch = batch.updated(finished=False)
            job = Job(list(part.items), list(part.items.values()), settings, judge, task)
            under_way.append((part, runner.start(job)))
            explained += len(part.items)
            while len(under_way) >= runner.capacity():
                finish_one()
        while under_way:
            finish_one()
        if not tally.done:
            raise InputError(f"{name} holds no inputs. Give one input on each line or row.")
        finished = batch.updated(finished=True, inputs=tally.done, failed=tally.failed)
        return replace(finished, reused=tally.done - explained)


@dataclass
class _Tally:
    """Follows every report from inside a part with the whole run's, so that a listener's bar shows that."""

    total: int
    tell: progress.Listener
    done: int = 0
    failed: int = 0
    within: float = 0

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
        return value if plain else f"sha256:{fingerprint([value])}"

    return {
        "task": origin.task,
        "model": origin.model,
        "weights_sha256": origin.versions.get("weights_sha256"),
        "heedmap": VERSION,
        "source": name,
        **vars(settings),
        "arguments": {name: recorded(value) for name, value in settings.arguments.items()},
    }
