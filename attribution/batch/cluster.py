"""Explaining a batch's parts on Dask. Only the process that started the run reads inputs and writes results."""

import logging
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import torch
from distributed import Client, KilledWorker, LocalCluster, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from heedmap.attribution.batch.engine import origin_of
from heedmap.attribution.batch.folder import Row
from heedmap.attribution.batch.rows import failed_row
from heedmap.attribution.batch.work import Job, Model, explain_part
from heedmap.attribution.errors import InputError

JOBS_PER_WORKER = 3
CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 300  # a cluster that scales on demand starts with none

_loaded: dict[str, Model] = {}  # in a worker: the latest run's model
_loading = Lock()


@dataclass(frozen=True)
class WorkerModel:
    """A model that each worker loads once, when it first needs it."""

    load: Callable[[str], Model]  # device -> model
    device: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def get(self) -> Model:
        with _loading:
            if self.key not in _loaded:
                _loaded.clear()
                _loaded[self.key] = self.load(device_for(get_worker().name, self.device, torch.cuda.device_count()))
            return _loaded[self.key]


def device_for(worker: object, device: str, gpus: int) -> str:
    """Workers take the GPUs in turn, by the number that ends their name: `2` locally, `box-2` under `--name box`."""
    if device not in ("auto", "cuda") or not gpus:
        return device
    number = re.search(r"(?:^|-)(\d+)$", str(worker))
    return f"cuda:{int(number[1]) % gpus if number else 0}"


class OnCluster:
    def __init__(self, client: Any, model: WorkerModel) -> None:
        self.client = client
        self.model = model
        self.weights = self.ask(origin_of).versions.get("weights_sha256")

    def ask(self, question: Callable[[Any], Any]) -> Any:
        try:
            return self.client.submit(_ask, self.model, question, pure=False).result()
        except KilledWorker as error:
            raise InputError("The workers died while loading the model. Give them more memory.") from error

    def start(self, job: Job) -> Callable[[], list[Row]]:
        future = self.client.submit(_explain, self.model, job, self.weights, pure=False)

        def rows() -> list[Row]:
            try:
                return future.result()
            except KilledWorker:  # Dask has already tried the job on several workers
                if len(job.items) == 1:
                    return [
                        failed_row(job.positions[0], job.items[0], "Every worker died on this input. Is it too large?")
                    ]
                alone = [replace(job, positions=[job.positions[at]], items=[item]) for at, item in enumerate(job.items)]
                return [row for one in alone for row in self.start(one)()]

        return rows

    def capacity(self) -> int:
        return JOBS_PER_WORKER * max(len(self.client.nthreads()), 1)


@contextmanager
def on_cluster(model: WorkerModel, workers: int | None, scheduler: str | None) -> Iterator[OnCluster]:
    """Join `scheduler`, or else start `workers` processes that only this machine can reach."""
    with ExitStack() as opened:
        address = scheduler or opened.enter_context(local_cluster(workers or 1))
        try:
            client = opened.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}. Start one, or check the address.") from error
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.") from error
        try:
            yield OnCluster(client, model)
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise InputError("The Dask scheduler was lost. Start it, and run the same command to go on.") from error


def local_cluster(workers: int) -> Any:
    # Dask serves health pages even with no dashboard, so their address is pinned too.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=None,  # a model's memory cannot be spilled, so a limit would only pause its worker for good
        silence_logs=logging.CRITICAL,
    )


def _ask(model: WorkerModel, question: Callable[[Any], Any]) -> Any:
    return question(model.get())


def _explain(model: WorkerModel, job: Job, weights: str | None) -> list[Row]:
    loaded = model.get()
    if loaded.origin.versions.get("weights_sha256") != weights:
        raise InputError(f"The workers hold different weights for {loaded.origin.model}. Copy the same to each.")
    return explain_part(loaded, job)
