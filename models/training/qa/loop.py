"""The training loop. It saves after every epoch, and carries on from there if it is run again."""

import copy
import hashlib
import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from heedmap.attribution import progress
from heedmap.attribution.storage import write_atomically
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.data.squad import Example
from heedmap.models.device import mixed_precision
from heedmap.models.networks.qanet.network import QANet
from heedmap.models.networks.qanet.pieces import PieceSplitter
from heedmap.models.tasks.qa.metrics import f1
from heedmap.models.tasks.qa.spans import best_spans, whole_words
from heedmap.models.training.muon import optimisers_for
from heedmap.models.training.qa.data import UNLIKELY, Batch, Dataset, cropped, split_by_article
from heedmap.models.training.qa.recipes import Recipe
from heedmap.models.training.qa.teacher import SoftLabel

STATE = "unfinished.pt"
LARGEST_GRADIENT = 5.0
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's is slow to start


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        examples: Sequence[Example],
        vocabulary: Sequence[str],
        vectors: Tensor,
        labels: Sequence[SoftLabel] | None,
        device: torch.device,
        seed: int = 0,
    ) -> None:
        self.recipe, self.vocabulary, self.device, self.seed = recipe, vocabulary, device, seed
        self.training, self.validation = split_by_article(examples, recipe.validation)
        self.data = Dataset(examples, labels, PieceSplitter(vocabulary), recipe.network.window, device)
        torch.manual_seed(seed)
        self.network = QANet(recipe.network, len(vocabulary)).to(device)
        self.network.words.weight.copy_(vectors)
        self.average = copy.deepcopy(self.network).eval()
        self._learning, self._averaged = (
            [one for one in network.parameters() if one.requires_grad] for network in (self.network, self.average)
        )
        linear = [one for one in self.network.modules() if isinstance(one, torch.nn.Linear) and one.out_features > 1]
        matrices = [layer.weight for layer in linear if recipe.muon]
        self.optimisers = optimisers_for(
            self.network, matrices, recipe.weight_decay, betas=(recipe.momentum, 0.999), eps=1e-7
        )
        self.history: list[dict[str, float]] = []
        self.steps = 0
        self._run = hashlib.sha256(repr((recipe, seed, examples, vocabulary)).encode()).hexdigest()

    def train(self, out: Path, minutes: float = math.inf, tell: Callable[[str], None] = lambda _: None) -> float:
        """Leave in `out` the checkpoint with the best validation F1, and return that.

        With `minutes`, the learning rate's schedule is hurried so that training ends at about that time.
        """
        if self._resume(out / STATE):
            tell(f"Carrying on after epoch {len(self.history)}.")
        began = time.monotonic()

        def time_used() -> float:
            return (time.monotonic() - began) / (60 * minutes)

        with sdpa_kernel(KERNELS):
            for epoch in range(len(self.history), self.recipe.epochs):
                loss, score = self._epoch(epoch, time_used), self._validate()
                self.history.append({"loss": round(loss, 4), "validation_f1": round(score, 2)})
                if self.history[-1]["validation_f1"] == self._best:
                    self._checkpoint().save(out)
                self._save_state(out / STATE)
                seconds = time.monotonic() - began
                tell(f"Epoch {epoch + 1}: loss {loss:.3f}, validation F1 {score:.1f}, {seconds:.0f} s")
                if time_used() >= 1:
                    break
        (out / STATE).unlink()
        return self._best

    @property
    def _best(self) -> float:
        return max(epoch["validation_f1"] for epoch in self.history)

    def _epoch(self, epoch: int, time_used: Callable[[], float]) -> float:
        recipe, seed = self.recipe, self.seed * 10_000 + epoch
        torch.manual_seed(seed)
        expected = len(self.training) * (1 + recipe.wrong_passages) / recipe.batch
        losses = []
        for at, batch in enumerate(self.data.shuffled(self.training, recipe.batch, recipe.wrong_passages, seed)):
            done = min(max((epoch + at / expected) / recipe.epochs, time_used()), 1)
            progress.report("Training", done, 1)
            losses.append(self._step(batch, done))
            if time_used() >= 1:
                break
        return torch.stack(losses).mean().item()

    def _step(self, batch: Batch, done: float) -> Tensor:
        recipe = self.recipe
        self.steps += 1
        decay = recipe.final_rate + (1 - recipe.final_rate) * (1 + math.cos(math.pi * done)) / 2
        batch = cropped(batch, recipe.crop) if done < recipe.cropped_share else batch
        logits = self._logits(self.network, *self.data.with_words_hidden(batch, recipe.hidden_words))
        loss = span_loss(logits, batch, recipe)
        if recipe.l2:
            loss = loss + recipe.l2 * torch.cat([one.flatten() for one in self._learning]).square().sum()
        self.network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._learning, LARGEST_GRADIENT)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(self.steps / recipe.warm_up, 1) * decay
            optimiser.step()
        with torch.no_grad():
            memory = min(recipe.averaging, (1 + self.steps) / (10 + self.steps))
            torch._foreach_lerp_(tuple(self._averaged), tuple(self._learning), 1 - memory)
        return loss.detach()

    def _logits(self, network: QANet, question: Tensor, passage: Tensor) -> Tensor:
        keep = passage[..., 0] != 0
        with mixed_precision(self.device, on_cpu=self.recipe.bfloat16):
            logits = network(network.embed(question), network.embed(passage), question[..., 0] != 0, keep)
        return logits.float().masked_fill(~keep[..., None], UNLIKELY)

    @torch.no_grad()
    def _validate(self) -> float:
        scores = []
        for batch in self.data.in_order(self.validation, self.recipe.batch):
            found = self._logits(self.average, batch.question, batch.passage).cpu()
            for row, logits in zip(batch.rows.tolist(), found, strict=True):
                example, pieces = self.data.examples[row], self.data.pieces[row]
                _, first, last = best_spans(logits[: len(pieces.codes)], whole_words(pieces.continues))
                answer = example.passage[int(pieces.offsets[first, 0]) : int(pieces.offsets[last, 1])]
                scores.append(f1(answer, [truth.text for truth in example.answers]))
        return 100 * sum(scores) / len(scores)

    def _checkpoint(self) -> Checkpoint:
        recipe = asdict(self.recipe)
        sizes = {"training_questions": len(self.training), "validation_questions": len(self.validation)}
        config = {
            "network": recipe.pop("network"),
            "training": {**recipe, **sizes, "seed": self.seed, "history": self.history},
            "vocabulary": self.vocabulary,
        }
        return Checkpoint("qa", config, {name: one.half() for name, one in self.average.state_dict().items()})

    def _save_state(self, path: Path) -> None:
        content = io.BytesIO()
        weights = [one.detach() for one in self._learning + self._averaged]
        state = {"run": self._run, "steps": self.steps, "history": self.history, "weights": weights}
        torch.save(state | {"optimisers": [one.state_dict() for one in self.optimisers]}, content)
        write_atomically(path, content.getvalue())

    @torch.no_grad()
    def _resume(self, path: Path) -> bool:
        state: dict[str, Any] = torch.load(path, self.device, weights_only=True) if path.exists() else {}
        if state.get("run") != self._run:
            return False
        self.steps, self.history = state["steps"], state["history"]
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        for parameter, saved in zip(self._learning + self._averaged, state["weights"], strict=True):
            parameter.copy_(saved)
        return True


def span_loss(logits: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """Cross-entropy over the positions and one more choice, "not in this passage", whose logit is always 0.

    That anchors the logits, so that the windows of a long passage can be compared.
    """
    truth = torch.where(batch.answerable[:, None], batch.span, logits.shape[1])
    loss = functional.cross_entropy(functional.pad(logits, (0, 0, 0, 1)), truth, reduction="none")  # [batch, 2]
    if not recipe.distillation:
        return loss.mean()
    student, teacher = ((one / recipe.temperature).log_softmax(dim=1) for one in (logits, batch.teacher))
    soft = functional.kl_div(student, teacher, log_target=True, reduction="none").sum(dim=1) * recipe.temperature**2
    taught = batch.answerable[:, None] & (batch.teacher.amax(dim=1) > UNLIKELY)
    return loss.lerp(soft, recipe.distillation * taught.to(loss.dtype)).mean()
