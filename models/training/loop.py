"""The training loop, for every network."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from heedmap.attribution.errors import InputError
from heedmap.attribution.progress import report as report_progress
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.training.recipe import Progress, Recipe, Report
from heedmap.models.training.resuming import RunFolder

SECONDS_BETWEEN_REPORTS = 1
SECONDS_BETWEEN_SAVES = 10


class Run:
    """With a `folder`, it carries on from what is there, saves between epochs, and leaves its checkpoint there."""

    def __init__(self, recipe: Recipe[Any], folder: Path | None = None) -> None:
        self.recipe = recipe
        self._average = AveragedModel(recipe.network, multi_avg_fn=self._blend) if recipe.averaged else None
        self._kept = self._average.module if self._average else recipe.network
        modules = nn.ModuleList(filter(None, [recipe.network, self._average]))
        self._folder = RunFolder(folder, recipe, modules) if folder else None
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
                if time.monotonic() - reported_at > SECONDS_BETWEEN_REPORTS:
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

    def _save(self, folder: RunFolder) -> None:
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            folder.save(self.progress)
            self._saved_at = time.monotonic()
        if self.recipe.usable_unfinished and self.progress.best_epoch == len(self.progress.history):
            self._best_checkpoint().save(folder.path)

    @torch.no_grad()
    def _best_checkpoint(self) -> Checkpoint:
        if self.progress.best_weights:
            self._kept.load_state_dict(self.progress.best_weights)
        return self.recipe.checkpoint(self._kept.eval(), self.progress)
