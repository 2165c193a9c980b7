"""Jobs: work done in a thread of its own, which can be watched and cancelled.

A page's job lasts while the page asks for it. A workspace's job goes on unwatched, and what it makes is kept.
"""

import atexit
import math
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cachetools import LRUCache

from heedmap.app.workbench.server import is_shared
from heedmap.app.workspace import Draft, Kind, Workspace
from heedmap.attribution import progress
from heedmap.attribution.errors import Question
from heedmap.attribution.progress import Pace
from heedmap.models.core.registry import TASKS
from heedmap.models.core.sources import downloads_allowed

if TYPE_CHECKING:
    from heedmap.app.figures.blocks import Block
    from heedmap.models.training.loop import Report

ABANDONED_AFTER = 90.0  # seconds; a browser polls a hidden tab only once a minute
QUIT_PATIENCE = 20.0  # seconds
RESULTS_KEPT = 24
FAILURES_KEPT = 10
SLOW_TO_IMPORT = ("seq2seq", "risk", "graph")  # tasks

_running: "dict[Job, threading.Thread]" = {}


class Cancelled(BaseException):
    """Not an `Exception`, so that no handler on the way mistakes it for a failure."""


def warm_up() -> None:
    """Import what the other pages need while the user reads the first: once, and only while no other job runs."""
    if Job.warm_up is None and not _running:
        import_module("pandas")  # not in the job: Plotly, in a page's thread, would use it half made
        Job.warm_up = Job().start(_import_models)


@dataclass(eq=False, kw_only=True)
class Job:
    """Once cancelled, it ends at the work's next progress report."""

    warm_up: ClassVar["Job | None"] = None

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    stage: str = ""
    share: float = 0.0
    written: str = ""  # by a model, so far
    result: Any = None
    error: Exception | None = None
    cancelled: bool = False
    declined: bool = False  # its user pressed Cancel, so the page must not start it again unasked
    made_at: float = field(default_factory=time.monotonic)
    watched_at: float = math.inf  # a page that stops renewing this has abandoned the job
    finished: threading.Event = field(default_factory=threading.Event)

    def start(self, work: Callable[[], Any]) -> Self:
        may_download = not is_shared()  # asked now, since only the page's thread knows its visitor
        # A daemon, since Python would wait for any other thread before it runs `_end_jobs`.
        thread = threading.Thread(
            target=self._run, args=(work, may_download, Job.warm_up), daemon=True, name="heedmap-job"
        )
        _running[self] = thread
        thread.start()
        return self

    def cancel(self) -> None:
        self.cancelled = True

    def wind_up(self) -> None:
        """End soon, because the server is quitting."""
        self.cancel()

    def wait(self) -> Any:
        """Its result, or None if it was cancelled. Its error is raised."""
        self.finished.wait()
        if self.error:
            raise self.error
        return self.result

    def _run(self, work: Callable[[], Any], may_download: bool, warm_up: "Job | None") -> None:
        try:
            if warm_up:  # two threads that import one web of modules can each be handed the other's half-made ones
                warm_up.finished.wait()
            with (
                progress.listening(partial(self._heard, Pace())),
                progress.previewing(partial(setattr, self, "written")),
                downloads_allowed(may_download),
            ):
                self.result = work()
        except Cancelled:
            self.cancelled = True
        except Exception as error:  # handed to the page, which raises or shows it
            self.error = error
        finally:
            del _running[self]
            self.finished.set()

    def _heard(self, pace: Pace, stage: str, done: float, total: float) -> None:
        if self.cancelled or time.monotonic() - self.watched_at > ABANDONED_AFTER:
            raise Cancelled
        self.stage = pace.described(stage, done, total)
        self.share = min(max(done / total, 0.0), 1.0) if total else 0.0


class PageJobs:
    """One visitor's page jobs, with the latest results kept."""

    def __init__(self) -> None:
        self.wanted: Counter[Hashable] = Counter()  # how often this run of the page has asked for each
        self._open: dict[Hashable, Job] = {}  # running, failed or cancelled, or done since the page's last whole run
        self._done: LRUCache[Hashable, Job] = LRUCache(RESULTS_KEPT)
        self._lock = threading.Lock()  # a rerun starts before the run that it replaces has stopped

    def get(self, key: Hashable, work: Callable[[], Any]) -> Job:
        with self._lock:
            job = self._open.get(key) or self._done.get(key)
            if job is None or (job.cancelled and not job.declined):
                job = self._open[key] = Job().start(work)
            self.wanted[key] += 1
            job.watched_at = time.monotonic()
            return job

    def result(self, key: Hashable) -> Any:
        """The result under `key`, if there is one. It starts nothing."""
        with self._lock:
            job = self._open.get(key) or self._done.get(key)
        return job.result if job else None

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._done.pop(key, None)
            if job := self._open.pop(key, None):
                job.cancel()

    def begin_run(self) -> None:
        with self._lock:
            self.wanted = Counter()

    def end_run(self) -> None:
        """Cancel what the page no longer asks for, and forget its failures so that they can be tried again."""
        with self._lock:
            for key, job in list(self._open.items()):
                if job.finished.is_set() and not (job.error or job.cancelled):
                    self._done[key] = self._open.pop(key)
                elif key not in self.wanted:
                    self._open.pop(key).cancel()


@dataclass(eq=False)
class WorkspaceJob(Job):
    """Makes an item of a workspace. Its result is the item's id."""

    kind: Kind
    task: str
    name: str
    fingerprint: str  # of what the item is made from; one job at a time runs for each
    can_stop: bool = False  # whether the work heeds `stopped`
    stopped: bool = False  # the work is to end early, and keep what it has
    summary: str = ""  # which the work leaves, to be shown when it ends: "Validation accuracy 81%."
    so_far: "Sequence[Block]" = ()  # what the work has to show while it goes on
    losses: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    def stop(self) -> None:
        self.stopped = True

    def wind_up(self) -> None:
        if self.can_stop:
            self.stop()
        else:
            self.cancel()

    def replaces(self, failed: "WorkspaceJob") -> bool:
        """Whether it tries the same again. An answer to a question changes the fingerprint, but not the name."""
        return failed.fingerprint == self.fingerprint or (
            isinstance(failed.error, Question) and failed.name == self.name
        )

    def record(self, report: "Report") -> None:
        for name, loss in report.curves.items():
            self.losses.setdefault(name, []).append((report.epoch, loss))


Writer = Callable[[Draft, WorkspaceJob], None]  # a workspace job's work, which fills the draft's folder


class WorkspaceJobs:
    """Those that are running, and the latest that failed."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._jobs: list[WorkspaceJob] = []
        self._lock = threading.Lock()

    def start(self, job: WorkspaceJob, write: Writer) -> WorkspaceJob:
        """A second click, or a second tab, gets the job that is already running."""
        with self._lock:
            if same := self.running(job.fingerprint):
                return same[0]
            failures = [failed for failed in self.failed() if not job.replaces(failed)]
            unfinished = [other for other in self._jobs if not other.finished.is_set()]
            self._jobs = [*failures[-FAILURES_KEPT:], *unfinished, job.start(partial(self._make, job, write))]
            return job

    def running(self, fingerprint: str | None = None) -> list[WorkspaceJob]:
        return [job for job in self._wanted(fingerprint) if not job.finished.is_set()]

    def failed(self, fingerprint: str | None = None) -> list[WorkspaceJob]:
        return [job for job in self._wanted(fingerprint) if job.finished.is_set() and job.error]

    def cancel_all(self) -> None:
        """Returns when they have ended."""
        jobs = self._jobs
        for job in jobs:
            job.cancel()
        for job in jobs:
            job.finished.wait()

    def _wanted(self, fingerprint: str | None) -> list[WorkspaceJob]:
        return [job for job in self._jobs if not job.cancelled and fingerprint in (None, job.fingerprint)]

    def _make(self, job: WorkspaceJob, write: Writer) -> str:
        with self.workspace.adding(job.kind, job.task, job.name, job.fingerprint) as draft:
            write(draft, job)
            draft.details |= {"summary": job.summary, "stopped": job.stopped}
            progress.report("Saving", 1, 1)  # the last chance to be cancelled
        return draft.id


def _import_models() -> None:
    for done, task in enumerate(SLOW_TO_IMPORT):
        progress.report("Warming up", done, len(SLOW_TO_IMPORT))
        _ = TASKS[task].model_class


@atexit.register
def _end_jobs() -> None:
    """Python aborts if it shuts down while a thread is inside torch, so every job ends first."""
    threads = _running.copy()
    for job in threads:
        job.wind_up()
    deadline = time.monotonic() + QUIT_PATIENCE
    for thread in threads.values():
        thread.join(max(deadline - time.monotonic(), 0))
    if _running:  # in a step that reports no progress, such as a download
        os._exit(0)
