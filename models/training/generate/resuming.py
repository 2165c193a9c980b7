"""Saving a training run as it goes, so that it can carry on after an interruption."""

import hashlib
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.models.checkpoint import MANIFEST, Checkpoint, damage_reported
from heedmap.models.data.pairs import Split
from heedmap.models.training.generate.recipes import Recipe

UNFINISHED = "unfinished"
SECONDS_BETWEEN_SAVES = 30


@dataclass
class Place:
    """How far a run has come."""

    steps: int = 0
    seconds: float = 0.0
    best_accuracy: float = 0.0
    best_weights: Mapping[str, Tensor] = field(default_factory=dict)


class Saver:
    """With no folder it does nothing."""

    def __init__(
        self,
        folder: Path | None,
        split: Split,
        recipe: Recipe,
        network: nn.Module,
        optimisers: Sequence[torch.optim.Optimizer],
    ) -> None:
        self.folder = folder and folder / UNFINISHED
        self.run = hashlib.sha256(repr((split, recipe)).encode()).hexdigest() if folder else ""
        self.network = network
        self.optimisers = optimisers
        self._saved = time.monotonic()

    def restored(self) -> Place:
        if self.folder is None or not (self.folder / MANIFEST).exists():
            return Place()
        saved = Checkpoint.load(self.folder)
        with damage_reported():
            if saved.config["run"] != self.run:
                raise InputError(f"{self.folder} holds a run with other pairs or settings. Delete it, or change --out.")
            groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in saved.weights.items():
                group, name = key.split("/")
                groups[group][name] = tensor
            self.network.load_state_dict(groups["network"])
            for at, optimiser in enumerate(self.optimisers):
                count = len(optimiser.param_groups[0]["params"])
                moments = {index: groups[f"{at}.{index}"] for index in range(count)}
                optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
            return Place(**saved.config["place"], best_weights=groups["best"])

    def save_if_due(self, place: Place) -> None:
        if time.monotonic() - self._saved > SECONDS_BETWEEN_SAVES:
            self._save(place)

    def close(self, place: Place, *, finished: bool) -> None:
        if not finished:
            self._save(place)
        elif self.folder is not None and self.folder.exists():
            shutil.rmtree(self.folder)

    def _save(self, place: Place) -> None:
        if self.folder is None:
            return
        groups = {"network": self.network.state_dict(), "best": place.best_weights}
        for at, optimiser in enumerate(self.optimisers):
            groups |= {f"{at}.{index}": moments for index, moments in optimiser.state_dict()["state"].items()}
        tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
        numbers = {"steps": place.steps, "seconds": place.seconds, "best_accuracy": place.best_accuracy}
        Checkpoint("unfinished seq2seq training", {"run": self.run, "place": numbers}, tensors).save(self.folder)
        self._saved = time.monotonic()
