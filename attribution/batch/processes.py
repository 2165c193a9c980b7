"""Explaining a batch's parts in processes of this machine.

loky starts them without importing the caller's script again, so that script needs no `__main__` guard.
"""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import psutil
import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from heedmap.attribution import progress
from heedmap.attribution.batch.engine import InProcess, Runner, origin_of, setup_of
from heedmap.attribution.batch.folder import Row
from heedmap.attribution.batch.work import PART_STAGE, Job, Model
from heedmap.attribution.batch.workers import OnWorkers, WorkerDiedError, WorkerModel
from heedmap.attribution.errors import InputError

WORTH_STARTING_AFTER = 15  # seconds; a worker takes about half of that to import torch
WORKER_BYTES = 3 * 2**29  # a small model, its passes and the libraries
LISTEN_SECONDS = 0.2


class _Process:
    """One worker. It has a pool to itself, so that its death loses only the call that it was making."""

    def __init__(self, number: int, threads: int) -> None:
        self.number = number
        self._environment = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
        self._pool = ProcessPoolExecutor(1, env=self._environment)
        self._stopped = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._pool.submit(function, self.number, *arguments).result()
        except BrokenProcessPool as error:
            if not self._stopped:
                self._pool = ProcessPoolExecutor(1, env=self._environment)
            raise WorkerDiedError from error

    def stop(self) -> None:
        self._stopped = True
        self._pool.shutdown(kill_workers=True)


class _Processes:
    def __init__(self, count: int) -> None:
        self._all = [_Process(number, max(torch.get_num_threads() // count, 1)) for number in range(count)]
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        self._callers = ThreadPoolExecutor(count)
        for process in self._all:
            self._idle.put(process)

    def count(self) -> int:
        return len(self._all)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        future = self._callers.submit(self._call, function, *arguments)
        return lambda: _result(future)

    def stop(self) -> None:
        self._callers.shutdown(wait=False, cancel_futures=True)
        for process in self._all:
            process.stop()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        process = self._idle.get()
        try:
            return process.call(function, *arguments)
        finally:
            self._idle.put(process)


def _result(future: Future[Any]) -> Any:
    while not wait([future], LISTEN_SECONDS).done:
        progress.report(PART_STAGE, 0, 0)  # where a run is cancelled
    return future.result()


@contextmanager
def in_processes(model: WorkerModel, count: int) -> Iterator[OnWorkers]:
    processes = _Processes(count)
    try:
        yield OnWorkers(processes, model)
    finally:
        processes.stop()


def affordable_workers() -> int:
    """One for each core that torch would use, as far as free memory allows."""
    return min(torch.get_num_threads(), psutil.virtual_memory().available // WORKER_BYTES)


class SpreadWhenLong:
    """Begins in this process, and moves to workers once the run has shown that it will repay starting them."""

    def __init__(self, model: Model, in_workers: WorkerModel, count: int) -> None:
        self._runner: Runner = InProcess(model)
        self._workers = partial(in_processes, in_workers, count)
        self._opened = ExitStack()
        self._spread_at = time.monotonic() + WORTH_STARTING_AFTER

    def ask(self, question: Callable[[Any], Any]) -> Any:
        return self._runner.ask(question)

    def start(self, job: Job) -> Callable[[], list[Row]]:
        if time.monotonic() >= self._spread_at:
            self._spread_at = math.inf
            self._spread()
        return self._runner.start(job)

    def capacity(self) -> int:
        return self._runner.capacity()

    def close(self) -> None:
        self._opened.close()

    def _spread(self) -> None:
        """The run stays here if the model's files are gone, or no longer hold the model that is in memory."""
        with ExitStack() as opened, suppress(InputError):
            workers = opened.enter_context(self._workers())
            if all(workers.ask(fact) == self.ask(fact) for fact in (origin_of, setup_of)):
                self._runner, self._opened = workers, opened.pop_all()
