"""Streaming inputs through a model into a folder, so that a stopped run can go on where it was."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from heedmap.attribution import progress
from heedmap.attribution.batch.folder import Batch, Part, Row, claimed
from heedmap.attribution.batch.items import Item, Settings, fingerprint
from heedmap.attribution.batch.rows import Judge
from heedmap.attribution.batch.work import PART_STAGE, Job, Model, explain_part
from heedmap.attribution.errors import InputError
from heedmap.attribution.explain import Origin
from heedmap.attribution.version import VERSION

STAGE = "Explaining inputs"  # its total is 0 where the number of inputs is not known
SMALLEST_PART, LARGEST_PART, LARGEST_CHECKED_PART = 8, 128, 16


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


def origin_of(model: Model) -> Origin:
    return model.origin


def run(
    runner: Runner, items: Iterable[Item], folder: Path, settings: Settings, judge: Judge, *, name: str, total: int = 0
) -> Batch:
    """Parts are written in order, so a later run has compared all the inputs that are done before it adds any."""
    with claimed(folder, _manifest(runner.ask(origin_of), settings, name)) as batch:
        tally = _Tally(total, progress.reporter())
        under_way: deque[Callable[[], Part]] = deque()

        def finish_one() -> None:
            with progress.listening(tally.heard):
                part = under_way.popleft()()
            tally.add(part)

        def begin(job: Job, mark: str) -> Callable[[], Part]:
            rows = runner.start(job)
            return lambda: batch.write_part(rows(), judge.columns, mark)

        progress.report(STAGE, 0, total)
        for first, some, mark, stored in _in_parts(items, batch, settings):
            if stored is None and batch.manifest["finished"]:
                batch = batch.updated(finished=False)
            under_way.append(_already(stored) if stored else begin(Job(first, some, settings, judge), mark))
            while len(under_way) >= runner.capacity():
                finish_one()
        while under_way:
            finish_one()
        if not tally.done:
            raise InputError(f"{name} holds no inputs. Give one input on each line or row.")
        return batch.updated(finished=True, inputs=tally.done, failed=tally.failed)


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


def _already(part: Part) -> Callable[[], Part]:
    return lambda: part


def _in_parts(
    items: Iterable[Item], batch: Batch, settings: Settings
) -> Iterator[tuple[int, list[Item], str, Part | None]]:
    """Each part's first position, items and fingerprint, and what the folder holds of it."""
    stored = batch.parts()
    remaining = iter(items)
    first = 0
    while True:
        part = stored.pop(first, None)
        # Small parts come first, so that a short run has something to resume and to share among workers.
        size = min(max(first // 2, SMALLEST_PART), LARGEST_CHECKED_PART if settings.check else LARGEST_PART)
        size = min(size, min(stored, default=first + size) - first)  # a deleted part is filled in, and no further
        some = list(islice(remaining, part.rows if part else size))
        mark = fingerprint(some)
        if (part and part.fingerprint != mark) or (stored and not some):
            raise InputError(
                f"{batch.folder} holds results for other inputs (they differ at or after input {first + 1:,}). "
                "Give the same inputs, or choose another folder."
            )
        if not some:
            return
        yield first, some, mark, part
        first += len(some)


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
