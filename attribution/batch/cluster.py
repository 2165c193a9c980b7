"""A Dask cluster as a batch's workers."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Client, KilledWorker, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from heedmap.attribution.batch.workers import OnWorkers, WorkerDiedError, WorkerModel
from heedmap.attribution.errors import InputError

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 300  # a cluster that scales on demand starts with none


@dataclass(frozen=True)
class _Cluster:
    client: Any

    def count(self) -> int:
        return len(self.client.nthreads())

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        future = self.client.submit(_on_worker, function, *arguments, pure=False)

        def result() -> Any:
            try:
                return future.result()
            except KilledWorker as error:
                raise WorkerDiedError from error

        return result


def _on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(get_worker().name, *arguments)


@contextmanager
def on_cluster(model: WorkerModel, scheduler: str) -> Iterator[OnWorkers]:
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Start one, or check the address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The scheduler at {scheduler} has no workers. Start some with `dask worker`.") from error
        try:
            yield OnWorkers(_Cluster(client), model)
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise InputError("The Dask scheduler was lost. Start it, and run the same command to go on.") from error
