"""Work done in a thread of its own, which can be watched and cancelled."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from heedmap.attribution import progress

ABANDONED_AFTER = 90.0  # seconds; a browser polls a hidden tab only once a minute
RESULTS_KEPT = 24


class Cancelled(BaseException):
    """Not an `Exception`, so that no handler on the way mistakes it for a failure."""


class Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.stage = ""
        self.share = 0.0
        self.result: Any = None
        self.error: Exception | None = None
        self.cancelled = False
        self.finished = threading.Event()
        self.watched_at = time.monotonic()
        threading.Thread(target=self._run, args=(work,), daemon=True, name="heedmap-job").start()

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            with progress.listening(self._heard):
                self.result = work()
        except Cancelled:
            pass
        except Exception as error:  # handed to the page, which raises or shows it
            self.error = error
        finally:
            self.finished.set()

    def _heard(self, stage: str, done: float, total: float) -> None:
        if self.cancelled or time.monotonic() - self.watched_at > ABANDONED_AFTER:
            self.cancelled = True
            raise Cancelled
        self.stage, self.share = stage, min(max(done / total, 0.0), 1.0) if total else 0.0


class Jobs:
    """One visitor's jobs, with the latest results kept."""

    def __init__(self) -> None:
        self._jobs: OrderedDict[Hashable, Job] = OrderedDict()
        self._wanted: set[Hashable] = set()
        self._lock = threading.Lock()  # a rerun starts before the run that it replaces has stopped

    def get(self, key: Hashable, work: Callable[[], Any]) -> Job:
        with self._lock:
            if key not in self._jobs or self._jobs[key].cancelled:
                self._jobs[key] = Job(work)
            self._jobs.move_to_end(key)
            self._wanted.add(key)
            while len(self._jobs) > RESULTS_KEPT:
                self._jobs.popitem(last=False)[1].cancelled = True
            self._jobs[key].watched_at = time.monotonic()
            return self._jobs[key]

    def finished(self, key: Hashable) -> Any:
        """The result under `key`, if there is one. It starts nothing."""
        job = self._jobs.get(key)
        return job.result if job else None

    def forget(self, key: Hashable) -> None:
        with self._lock:
            if job := self._jobs.pop(key, None):
                job.cancelled = True

    def begin_run(self) -> None:
        with self._lock:
            self._wanted = set()

    def drop_unwanted(self) -> None:
        """Cancel what the page no longer asks for, and forget its failures so that they can be tried again."""
        with self._lock:
            for key, job in list(self._jobs.items()):
                if key not in self._wanted and (not job.finished.is_set() or job.error):
                    job.cancelled = True
                    del self._jobs[key]
