"""Explaining a batch's parts on workers. Only the process that started the run reads inputs and writes results."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, Protocol

import torch

from heedmap.attribution.batch.engine import origin_of
from heedmap.attribution.batch.folder import Row
from heedmap.attribution.batch.rows import failed_row
from heedmap.attribution.batch.work import Job, Model, explain_part
from heedmap.attribution.errors import InputError

JOBS_PER_WORKER = 3

_loaded: dict[str, Model] = {}  # in a worker: the latest run's model
_loading = Lock()


class WorkerDiedError(Exception):
    """The process that was making a call is gone."""


class Workers(Protocol):
    """Processes of this machine, or a cluster."""

    def count(self) -> int: ...

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Start `function(worker's name, *arguments)`, and return a function that waits for its result."""


@dataclass(frozen=True)
class WorkerModel:
    """A model that each worker loads once, when it first needs it."""

    load: Callable[[str], Model]  # device -> model
    device: str
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def on(self, worker: object) -> Model:
        with _loading:
            if self.key not in _loaded:
                _loaded.clear()
                _loaded[self.key] = self.load(device_for(worker, self.device, torch.cuda.device_count()))
            return _loaded[self.key]


def device_for(worker: object, device: str, gpus: int) -> str:
    """Workers take the GPUs in turn, by the number that ends their name: `2` locally, `box-2` under `--name box`."""
    if device not in ("auto", "cuda") or not gpus:
        return device
    number = re.search(r"(?:^|-)(\d+)$", str(worker))
    return f"cuda:{int(number[1]) % gpus if number else 0}"


class OnWorkers:
    def __init__(self, workers: Workers, model: WorkerModel) -> None:
        self.workers = workers
        self.model = model
        self.weights = self.ask(origin_of).versions.get("weights_sha256")

    def ask(self, question: Callable[[Any], Any]) -> Any:
        try:
            return self.workers.submit(_ask, self.model, question)()
        except WorkerDiedError as error:
            raise InputError("The workers died while loading the model. Give them more memory.") from error

    def start(self, job: Job, *, is_retry: bool = False) -> Callable[[], list[Row]]:
        result = self.workers.submit(_explain, self.model, job, self.weights)

        def rows() -> list[Row]:
            try:
                return result()
            except WorkerDiedError:
                if is_retry:
                    return [failed_row(job.positions[0], job.items[0], "A worker died on this input. Is it too large?")]
                alone = [replace(job, positions=[job.positions[at]], items=[item]) for at, item in enumerate(job.items)]
                return [row for single in alone for row in self.start(single, is_retry=True)()]

        return rows

    def capacity(self) -> int:
        return JOBS_PER_WORKER * max(self.workers.count(), 1)


def _ask(worker: object, model: WorkerModel, question: Callable[[Any], Any]) -> Any:
    return question(model.on(worker))


def _explain(worker: object, model: WorkerModel, job: Job, weights: str | None) -> list[Row]:
    loaded = model.on(worker)
    if loaded.origin.versions.get("weights_sha256") != weights:
        raise InputError(f"The workers hold different weights for {loaded.origin.model}. Copy the same to each.")
    return explain_part(loaded, job)
