"""Training the observation RNN. It keeps the epoch with the best validation loss, and can resume after any epoch."""

import copy
import hashlib
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.storage import write_atomically
from heedmap.models.checkpoint import Checkpoint, damage_reported
from heedmap.models.device import resolve_device
from heedmap.models.networks.observation_rnn import ObservationRNN
from heedmap.models.training.risk.batches import padded, shuffled_batches, thinned
from heedmap.models.training.risk.data import Cohort, Example
from heedmap.models.training.risk.losses import cut_loss, step_loss
from heedmap.models.training.risk.normalising import follow_batch
from heedmap.models.training.risk.recipe import Recipe
from heedmap.models.training.risk.scores import calibration_line, logits_along
from heedmap.models.training.risk.starting import new_network

WARM_UP = 0.05


def train(
    cohort: Cohort,
    recipe: Recipe,
    *,
    device: str | torch.device = "auto",
    state_file: Path | None = None,
    on_epoch: Callable[[dict[str, float]], None] = lambda _: None,
) -> Checkpoint:
    """With `state_file`, a run of the same recipe on the same stays goes on where it stopped."""
    run = _Run(cohort, recipe, resolve_device(device))
    if state_file and state_file.exists():
        run.restore(state_file)
    while run.epoch < recipe.epochs:
        loss = run.train_epoch()
        if not math.isfinite(loss):
            raise InputError("Training diverged. Lower learning_rate, or set normalisation=robust.")
        scores = run.validate()
        if state_file:
            write_atomically(state_file, safetensors.torch.save(run.state()))
        on_epoch({"epoch": run.epoch, "loss": loss, **scores})
    if recipe.calibrate:
        _calibrate(run.best, run.validation, recipe)
    config = {
        "network": asdict(run.best.config),
        "variables": cohort.variables.to_config(),
        "horizon_hours": recipe.horizon_hours,
        "recipe": asdict(recipe),
        "stays": {"train": len(run.examples), "validation": len(run.validation)},
        "validation": _quick_scores(run.best, run.validation, recipe),
    }
    return Checkpoint("risk", config, run.best.state_dict())


class _Run:
    def __init__(self, cohort: Cohort, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.examples, self.validation = cohort.part("train"), cohort.part("validation")
        for name, part in (("training", self.examples), ("validation", self.validation)):
            if len({example.label for example in part}) < 2:
                raise InputError(f"The {len(part)} {name} patients do not show both outcomes. Add more patients.")
        self.network = new_network(len(cohort.variables), self.examples, recipe).to(device)
        self.average, self.best = (copy.deepcopy(self.network).eval().requires_grad_(False) for _ in range(2))
        self.start = [one.detach().clone() for one in self.network.parameters()]
        self.optimiser = torch.optim.Adam(self.network.parameters(), lr=recipe.learning_rate)
        self.seen = torch.zeros(len(cohort.variables), dtype=torch.bool, device=device)
        self.epoch, self.best_loss = 0, math.inf
        identity = repr((recipe, [(one.id, one.label, one.stay.values.sum()) for one in self.examples]))
        self.fingerprint = torch.tensor(list(hashlib.sha256(identity.encode(errors="replace")).digest()))

    def train_epoch(self) -> float:
        recipe, network = self.recipe, self.network.train()
        random = np.random.default_rng([recipe.seed, self.epoch])
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**62)))
        stays = [thinned(example.stay, recipe, network.config.codes, random) for example in self.examples]
        lengths = np.array([len(codes) for _, codes, _ in stays])
        outcomes = np.array([example.label for example in self.examples], dtype=np.float32)
        count = math.ceil(len(stays) / recipe.batch_size)
        total = torch.zeros((), device=self.device)
        for step, rows in enumerate(shuffled_batches(lengths, recipe.batch_size, random), self.epoch * count):
            progress.report("Training", step, recipe.epochs * count)
            batch = padded([stays[row] for row in rows], total)
            labels = torch.from_numpy(outcomes[rows]).to(self.device)
            if recipe.normalisation == "batch":
                follow_batch(network.normaliser, self.seen, batch.codes, batch.values, batch.real)
            shifts = total.new_empty(len(rows), network.config.codes).normal_(generator=generator) * recipe.noise
            values = network.normaliser(batch.codes, batch.values) + shifts.gather(1, batch.codes)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "RNN module weights")  # the recurrent mask makes a new matrix
                outputs, _ = network.recur(network.features(batch.gaps, batch.codes, values), generator=generator)
            if recipe.attention:
                loss = cut_loss(network, outputs, batch, labels, recipe, generator)
            else:
                loss = step_loss(network.logits(outputs), batch.real, labels, recipe, float(lengths.mean()))
            self._descend(loss, step, count)
            total += loss.detach()
        self.epoch += 1
        return total.item() / count

    def validate(self) -> dict[str, float]:
        self.average.lstm.flatten_parameters()
        scores = _quick_scores(self.average, self.validation, self.recipe)
        if scores["validation_loss"] < self.best_loss:
            self.best_loss = scores["validation_loss"]
            self.best.load_state_dict(self.average.state_dict())
        return scores

    def _descend(self, loss: Tensor, step: int, per_epoch: int) -> None:
        recipe = self.recipe
        share = (step + 0.5) / (recipe.epochs * per_epoch)
        rate = recipe.learning_rate * (min(share / WARM_UP, 1 - share) if recipe.anneal else 1)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), recipe.gradient_norm)
        self.optimiser.step()
        newest = 1 / max(1, min(recipe.averaging * per_epoch, (step + 1) / 4))
        for mean, weight, start in zip(self.average.parameters(), self.network.parameters(), self.start, strict=True):
            # Decay towards zero would open the gates that start shut, and cut the memory to a few steps.
            weight.detach().lerp_(start, min(1.0, rate * recipe.weight_decay))
            mean.lerp_(weight.detach(), newest)
        self.average.normaliser.load_state_dict(self.network.normaliser.state_dict())

    def state(self) -> dict[str, Tensor]:
        moments = self.optimiser.state_dict()["state"]
        groups = {name: getattr(self, name).state_dict() for name in ("network", "average", "best")}
        groups |= {f"moments{at}": tensors for at, tensors in moments.items()}
        counters = torch.tensor([self.epoch, self.best_loss], dtype=torch.float64)
        groups["run"] = {"fingerprint": self.fingerprint, "counters": counters, "seen": self.seen}
        return {f"{group}/{name}": one.cpu().clone() for group, found in groups.items() for name, one in found.items()}

    def restore(self, file: Path) -> None:
        with damage_reported():
            groups: dict[str, dict[str, Tensor]] = {}
            for key, tensor in safetensors.torch.load_file(file).items():
                group, name = key.split("/")
                groups.setdefault(group, {})[name] = tensor
            if not torch.equal(groups["run"]["fingerprint"], self.fingerprint):
                raise InputError(
                    f"{file} is from a run with other options or data. Delete it, or choose another --out."
                )
            for name in ("network", "average", "best"):
                getattr(self, name).load_state_dict(groups[name])
            moments = {int(group.removeprefix("moments")): one for group, one in groups.items() if "moments" in group}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
            self.seen.copy_(groups["run"]["seen"])
            epoch, self.best_loss = groups["run"]["counters"].tolist()
            self.epoch = int(epoch)


def _predictions(network: ObservationRNN, examples: Sequence[Example], recipe: Recipe) -> tuple[Any, Any]:
    logits = logits_along(network, [example.stay for example in examples], recipe.horizon_hours)
    return logits, np.array([example.label for example in examples])


def _quick_scores(network: ObservationRNN, examples: Sequence[Example], recipe: Recipe) -> dict[str, float]:
    logits, labels = _predictions(network, examples, recipe)
    return {
        "validation_loss": float(log_loss(labels, expit(logits[:, -1]))),
        "auroc": float(roc_auc_score(labels, logits[:, -1])),
        "auprc": float(average_precision_score(labels, logits[:, -1])),
    }


def _calibrate(network: ObservationRNN, examples: Sequence[Example], recipe: Recipe) -> None:
    """Folded into the output layer, so that the logit that is explained is the calibrated one."""
    network.lstm.flatten_parameters()
    logits, labels = _predictions(network, examples, recipe)
    slope, intercept = calibration_line(logits.ravel(), labels.repeat(logits.shape[1]))
    if slope > 0:  # a network no better than chance must not be turned upside down
        network.output.weight.mul_(slope)
        network.output.bias.mul_(slope).add_(intercept)
