"""Where a batch is explained: in this process, in others of this machine, or on a Dask cluster.

A runner calls `function(model, *arguments)` wherever the model is. `ask` waits for the result, and `start` returns a
function that does. Only the process that began the run reads inputs and writes results.
"""

import math
import os
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any, TypeVar

import psutil
import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.provenance import Origin
from heedmap.models.core.load import load
from heedmap.models.core.model import Model
from heedmap.models.core.sources import Server
from heedmap.models.data.files.source import Upload

_MOST_WORKERS = 256
_PARTS_PER_WORKER = 3
_ROWS_AT_ONCE = 8
_LARGE_MODEL = 30_000_000  # weights; its products are big enough for torch's own threads to keep every core busy
WORTH_STARTING_AFTER = 15  # seconds; a worker takes about half of that to import torch
WORKER_BYTES = 3 * 2**29  # a small model, its passes and the libraries
_LISTEN_SECONDS = 0.2
_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 300  # a cluster that scales on demand starts with none

ModelName = str | os.PathLike[str]
AnyModel = Model[Any, Any] | ModelName
T = TypeVar("T")

_loading = Lock()


class WorkerDiedError(Exception):
    """The process that was making a call is gone."""


class Runner(ABC):
    @abstractmethod
    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """The function that it returns may raise WorkerDiedError."""

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self.start(function, *arguments)()
        except WorkerDiedError as error:
            raise InputError("The workers died while loading the model. Give them more memory.") from error

    def ahead(self, started: Iterable[T]) -> Iterator[T]:
        """Calls that start as they are drawn, in order. Just enough are drawn early to keep the workers busy."""
        under_way = deque[T]()
        for call in started:
            under_way.append(call)
            while len(under_way) >= self.capacity():
                yield under_way.popleft()
        yield from under_way

    def in_chunks(self, function: Callable[..., T], rows: Iterator[Any], stage: str, total: int) -> Iterator[T]:
        """The result for each few rows, in order, with the progress of that stage."""
        chunks = iter(lambda: list(islice(rows, _ROWS_AT_ONCE)), [])
        progress.report(stage, 0, total)
        try:
            for done, result in enumerate(self.ahead(self.start(function, chunk) for chunk in chunks), 1):
                yield result()
                progress.report(stage, min(done * _ROWS_AT_ONCE, total), total)
        except WorkerDiedError as error:
            raise InputError("A worker died. Give the workers more memory, and run the same again.") from error

    def capacity(self) -> int:
        """How many calls are worth having under way."""
        return 1


def runner_for(
    model: AnyModel, workers: int | None, scheduler: str | None, device: str
) -> AbstractContextManager[Runner]:
    if workers is not None:
        require_whole("workers", workers, 1, _MOST_WORKERS)
        if scheduler is not None:
            raise InputError("workers starts processes here and scheduler joins a cluster. Give only one of them.")
    if scheduler is not None:
        return _joined(WorkerModel.named(model, device), scheduler)
    if workers is not None and workers > 1:
        return closing(Processes(WorkerModel.named(model, device), workers))
    loaded = model if isinstance(model, Model) else load(model, device)
    if loaded.address:  # its server does the work, and should get no more requests at once than were allowed
        return nullcontext(InProcess(loaded))
    is_small = sum(weight.numel() for weight in loaded.network.parameters()) < _LARGE_MODEL
    affordable = min(torch.get_num_threads(), psutil.virtual_memory().available // WORKER_BYTES)
    # A wrapped model has no source for workers to load it from.
    if workers is None and loaded.source and is_small and loaded.device.type == "cpu" and affordable > 1:
        in_workers = WorkerModel(partial(_reloaded, loaded.source, loaded.name), "cpu")
        return closing(SpreadWhenLong(loaded, in_workers, affordable))
    return nullcontext(InProcess(loaded))


def identity_of(model: Model[Any, Any], task: str) -> tuple[Origin, str]:
    """What tells a model from another: its name and weights, and a hash of all the rest."""
    return model.tasks[task].origin, model.tasks[task].setup_sha256()


class InProcess(Runner):
    def __init__(self, model: Model[Any, Any]) -> None:
        self.model = model

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(self.model, *arguments)

    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return partial(function, self.model, *arguments)


@dataclass(frozen=True)
class WorkerModel:
    """A model that each worker loads once, when it first needs it."""

    load: Callable[[str], Model[Any, Any]] = field(compare=False)  # from the device
    device: str
    run: uuid.UUID = field(default_factory=uuid.uuid4)  # a cluster's workers outlive a run, and the files may change

    @classmethod
    def named(cls, model: AnyModel, device: str) -> "WorkerModel":
        if isinstance(server := getattr(model, "source", model), Server):
            return cls(partial(load, server), device)
        if not isinstance(model, str | os.PathLike):
            raise InputError("Workers load the model themselves. Give its name or folder, not the loaded model.")
        # Other machines do not share this one's working directory.
        place = Path(model).resolve() if isinstance(model, os.PathLike) or os.sep in model else None
        return cls(partial(load, place if place and place.exists() else model), device)

    def call(self, worker: object, function: Callable[..., T], *arguments: Any) -> T:
        """On the worker of that name."""
        with _loading:
            model = _loader(self)(device_for(worker, self.device, torch.cuda.device_count()))
        return function(model, *arguments)


@lru_cache(maxsize=1)
def _loader(model: WorkerModel) -> Callable[[str], Model[Any, Any]]:
    """Caching the loader, and not the model, frees the last run's model before the next is loaded."""
    return cache(model.load)


def _reloaded(source: ModelName | Upload, name: str, device: str) -> Model[Any, Any]:
    model = load(source, device)
    model.name = name
    return model


def device_for(worker: object, device: str, gpus: int) -> str:
    """Workers take the GPUs in turn, by the number that ends their name: `2` locally, `box-2` under `--name box`."""
    if device not in ("auto", "cuda") or not gpus:
        return device
    number = re.search(r"(?:^|-)(\d+)$", str(worker))
    return f"cuda:{int(number[1]) % gpus if number else 0}"


class Processes(Runner):
    """Each has a pool to itself, so that its death loses only the call that it was making.

    loky starts them without importing the caller's script again, so that script needs no `__main__` guard.
    """

    def __init__(self, model: WorkerModel, count: int) -> None:
        threads = str(max(torch.get_num_threads() // count, 1))
        self._model = model
        self._new_pool = partial(ProcessPoolExecutor, 1, env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads})
        self._pools = [self._new_pool() for _ in range(count)]
        self._callers = ThreadPoolExecutor(count)
        self._closed = False
        self._idle: SimpleQueue[int] = SimpleQueue()
        for number in range(count):
            self._idle.put(number)

    def capacity(self) -> int:
        return _PARTS_PER_WORKER * len(self._pools)

    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        future = self._callers.submit(self._call, function, *arguments)

        def result() -> Any:
            while not wait([future], _LISTEN_SECONDS).done:
                progress.report("Waiting for workers", 0, 0)  # where a run is cancelled
            return future.result()

        return result

    def close(self) -> None:
        self._closed = True
        self._callers.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _call(self, *call: Any) -> Any:
        number = self._idle.get()
        try:
            return self._pools[number].submit(self._model.call, number, *call).result()
        except BrokenProcessPool as error:
            if not self._closed:
                self._pools[number] = self._new_pool()
            raise WorkerDiedError from error
        finally:
            self._idle.put(number)


class SpreadWhenLong(InProcess):
    """Begins in this process, and moves to workers once the run has shown that it will repay starting them."""

    def __init__(self, model: Model[Any, Any], in_workers: WorkerModel, count: int) -> None:
        super().__init__(model)
        self._new_workers = partial(Processes, in_workers, count)
        self._workers: Processes | None = None
        self._spread_at = time.monotonic() + WORTH_STARTING_AFTER

    def capacity(self) -> int:
        return self._workers.capacity() if self._workers else 1

    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        if time.monotonic() >= self._spread_at:
            self._spread_at = math.inf
            self._spread()
        return self._workers.start(function, *arguments) if self._workers else super().start(function, *arguments)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _spread(self) -> None:
        """The run stays here if the model's files are gone, or no longer hold the model that is in memory."""
        with ExitStack() as opened, suppress(InputError):
            workers = opened.enter_context(closing(self._new_workers()))
            if workers.ask(identity_of, self.model.task) == self.ask(identity_of, self.model.task):
                self._workers = workers
                opened.pop_all()


@dataclass(frozen=True)
class Cluster(Runner):
    model: WorkerModel
    client: Any

    def capacity(self) -> int:
        return _PARTS_PER_WORKER * max(len(self.client.nthreads()), 1)

    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        from distributed import KilledWorker, get_worker

        model = self.model  # the client itself cannot be sent
        future = self.client.submit(lambda: model.call(get_worker().name, function, *arguments), pure=False)

        def result() -> Any:
            try:
                return future.result()
            except KilledWorker as error:
                raise WorkerDiedError from error

        return result


@contextmanager
def _joined(model: WorkerModel, scheduler: str) -> Iterator[Cluster]:
    if find_spec("distributed") is None:
        raise InputError("A scheduler needs Dask. Install it with: pip install '.[cluster]'")
    from distributed.client import Client, ClosedClientError
    from distributed.comm import CommClosedError

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Start one, or check the address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.") from error
        try:
            yield Cluster(model, client)
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise InputError("The Dask scheduler was lost. Start it, and run the same command to go on.") from error
