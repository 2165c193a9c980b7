"""The training loop for every network: what it asks of a recipe, and how it carries on after an interruption."""

import copy
import hashlib
import json
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from heedmap.attribution.errors import InputError
from heedmap.attribution.methods.isolation import default_generator
from heedmap.attribution.progress import report as report_progress
from heedmap.attribution.storage import write_atomically
from heedmap.models.core.checkpoint import MANIFEST, Checkpoint, require_training_folder
from heedmap.models.core.device import resolve_device
from heedmap.models.core.settings import by_name

Rows = TypeVar("Rows")  # picks out one step's examples, and is small, since a whole epoch's are made at once

_default_generator_lock = threading.Lock()

FORMAT = 2  # in format 1, the hash of a risk run's data also covers the names that its release knew
UNFINISHED = "unfinished-run.safetensors"
_RELEASE_0_1_RUNS = {"qa": "unfinished.pt", "seq2seq": "unfinished/heedmap.json", "risk": "unfinished.safetensors"}

_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_BETWEEN_SAVES = 10


@dataclass(frozen=True)
class Report:
    epoch: float  # the number done, which is a fraction during an epoch
    loss: float  # the mean over this epoch's steps so far
    scores: dict[str, float] = field(default_factory=dict)  # on held-out data, at the end of an epoch

    @property
    def curves(self) -> dict[str, float]:
        held_out = {"validation": self.scores["validation_loss"]} if "validation_loss" in self.scores else {}
        return {"training": self.loss, **held_out}


@dataclass
class Progress:
    steps: int = 0
    share: float = 0.0  # of the schedule
    history: list[Report] = field(default_factory=list)  # one for each epoch
    best_epoch: int = 0  # counted from 1; 0 while none has been validated
    best_weights: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def best(self) -> Report:
        return self.history[self.best_epoch - 1]

    @property
    def cosine(self) -> float:
        """Falls from 1 to 0 over the schedule."""
        return (1 + math.cos(math.pi * self.share)) / 2


class Recipe(ABC, Generic[Rows]):
    """Data, loss and validation. A run resumes exactly if an epoch's random draws depend only on the seed and epoch."""

    task: str
    settings: Any
    network: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    data_identity: object = None  # its repr tells this data from any other; needed only for a run that has a folder
    minutes: float | None = None  # the schedule is hurried to end within this time
    patience = math.inf  # epochs that may pass without a better one
    gradient_norm: float | None = None
    averaged = False  # whether a moving average of the weights is what is validated and kept
    usable_unfinished = False  # whether the folder gets each best checkpoint as the run goes

    def __init__(self, settings: Any, device: str) -> None:
        self.settings, self.epochs, self.device = settings, settings.epochs, resolve_device(device)
        self.generator = torch.Generator(self.device).manual_seed(settings.seed)

    @abstractmethod
    def batches(self, epoch: int) -> Sequence[Rows]: ...

    @abstractmethod
    def loss(self, rows: Rows, progress: Progress) -> Tensor: ...

    @abstractmethod
    def checkpoint(self, network: Any, progress: Progress) -> Checkpoint: ...

    def schedule(self, progress: Progress) -> float:
        """The share of the learning rate for the next step."""
        return 1.0

    def average_decay(self, progress: Progress) -> float:
        return 0.0

    def validate(self, network: Any) -> dict[str, float]:
        """With no scores, the last epoch's weights are kept."""
        return {}

    def is_better(self, scores: dict[str, float], best: dict[str, float]) -> bool:
        return scores["validation_loss"] < best["validation_loss"]

    def summary(self, checkpoint: Checkpoint) -> str:
        """A sentence on how good the trained model is."""
        return ""


class Run:
    """With a `folder`, it carries on from what is there, saves between epochs, and leaves its checkpoint there."""

    def __init__(self, recipe: Recipe[Any], folder: Path | None = None) -> None:
        self.recipe = recipe
        self._average = AveragedModel(recipe.network, multi_avg_fn=self._blend) if recipe.averaged else None
        self._kept = self._average.module if self._average else recipe.network
        modules = nn.ModuleList(filter(None, [recipe.network, self._average]))
        self._folder = _RunFolder(folder, recipe, modules) if folder else None
        self.progress = self._folder.restore() if self._folder else Progress()
        self._schedulers = [LambdaLR(each, lambda _: recipe.schedule(self.progress)) for each in recipe.optimisers]
        self._began, self._first_share, self._saved_at = time.monotonic(), self.progress.share, -math.inf

    def train(
        self, on_report: Callable[[Report], object] = lambda _: None, should_stop: Callable[[], bool] = lambda: False
    ) -> Checkpoint:
        """The model of the best epoch, also when `should_stop` ends the run early."""
        recipe, progress = self.recipe, self.progress
        for epoch in range(len(progress.history), recipe.epochs):
            report, reported_at = Report(epoch + 1, 0.0), time.monotonic()
            for done, loss in self._steps(epoch):
                if done == epoch + 1 or progress.share == 1 or should_stop():
                    report = self._validated(done, loss.item())
                    break
                if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                    on_report(Report(done, loss.item()))
                    reported_at = time.monotonic()
            progress.history.append(report)
            if self._folder and report.epoch == epoch + 1:
                self._save(self._folder)
            on_report(report)
            if progress.share == 1 or len(progress.history) - progress.best_epoch >= recipe.patience:
                break
            if should_stop():
                return self._best_checkpoint()
        checkpoint = self._best_checkpoint()
        if self._folder:
            self._folder.finish(checkpoint)
        return checkpoint

    def _steps(self, epoch: int) -> Iterator[tuple[float, Tensor]]:
        """After each step: the epochs done, and this epoch's mean loss, left on the device so that nothing waits."""
        recipe, progress = self.recipe, self.progress
        recipe.network.train()
        batches, total = recipe.batches(epoch), torch.zeros(())
        for count, rows in enumerate(batches, 1):
            report_progress("Training", progress.share, 1)
            recipe.network.zero_grad()
            with torch.enable_grad():
                loss = recipe.loss(rows, progress)
            loss.backward()
            if recipe.gradient_norm is not None:
                nn.utils.clip_grad_norm_(recipe.network.parameters(), recipe.gradient_norm)
            for optimiser in recipe.optimisers:
                optimiser.step()
            if self._average:
                self._average.update_parameters(recipe.network)
            done, total = epoch + count / len(batches), total + loss.detach()
            by_time = self._first_share + (time.monotonic() - self._began) / (60 * (recipe.minutes or math.inf))
            progress.steps, progress.share = progress.steps + 1, min(max(done / recipe.epochs, by_time), 1)
            for scheduler in self._schedulers:
                scheduler.step()
            yield done, total / count

    def _blend(self, averages: Any, weights: Any, count: Any) -> None:
        get_ema_multi_avg_fn(self.recipe.average_decay(self.progress))(averages, weights, count)

    @torch.no_grad()
    def _validated(self, done: float, loss: float) -> Report:
        progress = self.progress
        scores = self.recipe.validate(self._kept.eval()) if math.isfinite(loss) else {}
        if not all(map(math.isfinite, [loss, *scores.values()])):
            raise InputError(
                "Training diverged: it gives no finite loss. Lower the learning rate, or look for extreme values in "
                "the data."
            )
        if scores and (not progress.best_epoch or self.recipe.is_better(scores, progress.best.scores)):
            progress.best_epoch, progress.best_weights = math.ceil(done), copy.deepcopy(self._kept.state_dict())
        return Report(done, loss, scores)

    def _save(self, folder: "_RunFolder") -> None:
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            folder.save(self.progress)
            self._saved_at = time.monotonic()
        if self.recipe.usable_unfinished and self.progress.best_epoch == len(self.progress.history):
            self._best_checkpoint().save(folder.path)

    @torch.no_grad()
    def _best_checkpoint(self) -> Checkpoint:
        if self.progress.best_weights:
            self._kept.load_state_dict(self.progress.best_weights)
        return self.recipe.checkpoint(self._kept.eval(), self.progress)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """For torch's layers, which take no generator. Runs in different threads take turns, so each repeats exactly."""
    get_state, set_state = default_generator(generator.device)
    with _default_generator_lock:
        before = get_state()
        set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(get_state())
            set_state(before)


class _RunFolder:
    """An unfinished run is one safetensors file, replaced in one step, with its settings and progress as JSON."""

    def __init__(self, path: Path, recipe: Recipe[Any], modules: nn.Module) -> None:
        self.path, self._recipe, self._modules = path, recipe, modules
        self._data = hashlib.sha256(ascii(recipe.data_identity).encode()).hexdigest()

    def restore(self) -> Progress:
        """Load the modules and the optimisers, if a run was left here."""
        if (saved := self._saved()) is None:
            return Progress()
        with _damage_reported(self.path):
            groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in safetensors.torch.load((self.path / UNFINISHED).read_bytes()).items():
                group, _, name = key.rpartition("/")
                groups[group][name] = tensor
            self._modules.load_state_dict(groups["modules"])
            for number, optimiser in enumerate(self._recipe.optimisers):
                state = optimiser.state_dict()
                moments = {index: groups[f"optimiser {number}/{index}"] for index in state["param_groups"][0]["params"]}
                optimiser.load_state_dict(state | {"state": moments})
            history = [Report(**report) for report in saved["progress"]["history"]]
            return Progress(**saved["progress"] | {"history": history, "best_weights": groups["best"]})

    def save(self, progress: Progress) -> None:
        self._saved()  # another run may have started here since
        groups: dict[str, Mapping[str, Tensor]] = {"modules": self._modules.state_dict(), "best": progress.best_weights}
        for number, optimiser in enumerate(self._recipe.optimisers):
            groups |= {f"optimiser {number}/{index}": each for index, each in optimiser.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous().clone()  # safetensors refuses tied weights
            for group, named in groups.items()
            for name, tensor in named.items()
        }
        run = {
            "format": FORMAT,
            "task": self._recipe.task,
            "settings": by_name(self._recipe.settings),
            "data": self._data,
            "progress": asdict(replace(progress, best_weights={})),
        }
        write_atomically(self.path / UNFINISHED, safetensors.torch.save(tensors, {"run": json.dumps(run)}))

    def finish(self, checkpoint: Checkpoint) -> None:
        self._saved()
        checkpoint.save(self.path)
        (self.path / UNFINISHED).unlink(missing_ok=True)

    def _saved(self) -> dict[str, Any] | None:
        saved = require_run_folder(self.path, self._recipe.task, self._recipe.settings)
        if saved and saved["data"] != self._data:
            is_former_hash = (saved["format"], saved["task"]) == (1, "risk")
            if not (is_former_hash and self._validates_as(saved)):
                raise _refusal(self.path, "on other data")
        return saved

    @torch.no_grad()
    def _validates_as(self, saved: Mapping[str, Any]) -> bool:
        """Where the hash cannot be made again, the data is known by the loss that the best weights had on it."""
        network, progress = copy.deepcopy(self._recipe.network).eval(), saved["progress"]
        tensors = safetensors.torch.load((self.path / UNFINISHED).read_bytes())
        best = {key.removeprefix("best/"): tensor for key, tensor in tensors.items() if key.startswith("best/")}
        if {name: one.shape for name, one in best.items()} != {n: one.shape for n, one in network.state_dict().items()}:
            return False
        network.load_state_dict(best)
        loss = progress["history"][progress["best_epoch"] - 1]["scores"]["validation_loss"]
        return math.isclose(self._recipe.validate(network)["validation_loss"], loss, rel_tol=1e-4)


def require_run_folder(folder: Path, task: str, settings: Any) -> dict[str, Any] | None:
    """Refuse a folder that this run must not write to. Returns the JSON of its own unfinished run, if it has one."""
    require_training_folder(folder, task)
    for old_task, name in _RELEASE_0_1_RUNS.items():
        if (folder / name).exists():
            raise InputError(
                f"{folder} holds an unfinished {old_task} run from Heedmap 0.1, which only that version can carry on. "
                f"Finish it with that version, choose another --out, or delete {folder / Path(name).parts[0]}."
            )
    if not (folder / UNFINISHED).exists():
        return None
    with _damage_reported(folder), safetensors.safe_open(folder / UNFINISHED, "pt") as file:
        saved: dict[str, Any] = json.loads(file.metadata()["run"])
        if saved["format"] > FORMAT:
            raise InputError(
                f"{folder} holds an unfinished run from a newer Heedmap. Upgrade, or choose another --out."
            )
        if saved["task"] != task:
            raise _refusal(folder, f"of a {saved['task']} model")
        asked = by_name(settings)
        if others := [f"{name}={value}" for name, value in saved["settings"].items() if value != asked[name]]:
            raise _refusal(folder, f"with other settings ({', '.join(others)})")
    return saved


def holds_finished_model(folder: Path) -> bool:
    """A checkpoint beside an unfinished run is only that run's best so far."""
    return (folder / MANIFEST).exists() and not (folder / UNFINISHED).exists()


@contextmanager
def _damage_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, RuntimeError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / UNFINISHED} is damaged. Delete it to start the run again.") from error


def _refusal(folder: Path, difference: str) -> InputError:
    return InputError(
        f"{folder} holds an unfinished run {difference}. Repeat its command to finish it, choose another --out, or "
        f"delete {folder / UNFINISHED}."
    )
