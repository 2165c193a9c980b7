"""Training our own network on pairs, with teacher forcing."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.data.pairs import Split, fingerprint
from heedmap.models.device import mixed_precision, resolve_device
from heedmap.models.networks.transformer.network import Seq2SeqTransformer
from heedmap.models.networks.transformer.symbols import Symbols
from heedmap.models.networks.transformer.trained import MOST_SYMBOLS, SymbolModel
from heedmap.models.training.generate.batches import Batch, Batches
from heedmap.models.training.generate.recipes import Recipe
from heedmap.models.training.generate.resuming import Place, Saver
from heedmap.models.training.muon import optimisers_for

GRADIENT_NORM = 1.0
SOURCES_TO_TRY = 8


@dataclass(frozen=True)
class Report:
    """Mean losses per output symbol. The validation loss comes at the end of an epoch, where pairs are held out."""

    epoch: float
    loss: float
    validation_loss: float | None = None


def untrained(split: Split, recipe: Recipe) -> SymbolModel:
    """Vocabularies from the training pairs, and a network with seeded random weights."""
    if not split.training:
        raise InputError("There are no pairs to train on. Add some.")
    sources, outputs = (list(side) for side in zip(*split.training, strict=True))
    if recipe.sizes.shared_table:
        source = output = Symbols.learnt(sources + outputs, recipe.source_split, recipe.vocabulary)
    else:
        source = Symbols.learnt(sources, recipe.source_split, recipe.vocabulary)
        output = Symbols.learnt(outputs, recipe.output_split, recipe.vocabulary)
    longest = _longest(source, sources), _longest(output, outputs)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        return SymbolModel(Seq2SeqTransformer(recipe.sizes, len(source), len(output)), source, output, *longest)


def train_model(
    split: Split,
    recipe: Recipe,
    *,
    device: str | torch.device = "auto",
    on_report: Callable[[Report], object] = lambda report: None,
    should_stop: Callable[[], bool] = lambda: False,
    folder: Path | None = None,
) -> SymbolModel:
    """The model from the epoch with the most validation symbols right, or else the latest. Stopping keeps it too.

    With a `folder`, progress is saved there as it goes, and a run with the same pairs and recipe carries on from it.
    """
    run = _Run(split, recipe, resolve_device(device))
    saver = Saver(folder, split, recipe, run.network, run.optimisers)
    place = saver.restored()
    began = time.monotonic() - place.seconds

    def share_done(steps: int) -> float:
        by_time = (time.monotonic() - began) / (60 * recipe.minutes) if recipe.minutes else 0
        return min(max(steps / (recipe.epochs * len(run.training)), by_time), 1)

    with torch.random.fork_rng(devices=[run.device] if run.device.type == "cuda" else []), _kernels():
        while share_done(place.steps) < 1 and not should_stop():
            for losses, ended in run.epoch(place, share_done, should_stop):
                loss = torch.stack(losses).mean()
                if not loss.isfinite():
                    raise InputError("Training diverged: the loss is no longer a number. Lower the learning rate.")
                validation_loss = run.validate(place) if ended else None
                on_report(Report(place.steps / len(run.training), loss.item(), validation_loss))
            place.seconds = time.monotonic() - began
            saver.save_if_due(place)
    saver.close(place, finished=share_done(place.steps) >= 1)
    if place.best_weights:
        run.network.load_state_dict(place.best_weights)
    run.network.eval().requires_grad_(False).zero_grad()
    about = {
        "recipe": asdict(recipe),
        "pairs": len(split.training),
        "trained_on": fingerprint(split.training),
        "epochs_run": round(place.steps / len(run.training), 2),
        "sources_to_try": list(dict.fromkeys(pair.source for pair in split.test or split.training))[:SOURCES_TO_TRY],
    }
    return replace(run.model, about=about)


class _Run:
    def __init__(self, split: Split, recipe: Recipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.model = untrained(split, recipe)
        self.network = self.model.network.to(device)
        self.training = Batches(split.training, self.model, recipe.batch, device)
        self.validation = Batches(split.validation, self.model, recipe.batch, device) if split.validation else None
        self.optimisers = _optimisers(self.network, recipe)

    def epoch(
        self, place: Place, share_done: Callable[[int], float], should_stop: Callable[[], bool]
    ) -> Iterator[tuple[list[Tensor], bool]]:
        """What is left of the current epoch: the losses of about a second's steps at a time, and whether it ended."""
        number, done = divmod(place.steps, len(self.training))
        torch.manual_seed(self.recipe.seed + place.steps)
        self.network.train()
        losses: list[Tensor] = []
        reported = time.monotonic()
        for at, batch in enumerate(self.training.shuffled(self.recipe.seed + number)):
            if at < done:
                continue
            if losses and time.monotonic() - reported > 1:
                yield losses, False
                losses, reported = [], time.monotonic()
            share = share_done(place.steps)
            progress.report("Training", share, 1)
            losses.append(self._step(batch, self.recipe.rate_at(share)))
            place.steps += 1
            if share_done(place.steps) >= 1 or should_stop():
                break
        yield losses, True

    @torch.no_grad()
    def validate(self, place: Place) -> float | None:
        """The validation loss. The weights are noted in `place` if they get the most symbols right so far."""
        if self.validation is None:
            return None
        self.network.eval()
        totals = torch.zeros(3, device=self.device)
        padding = self.model.output.padding
        for batch in self.validation.shuffled(0):
            logits, wanted = self._logits(batch, blanking=0), batch.output[:, 1:].flatten()
            loss = functional.cross_entropy(logits, wanted, ignore_index=padding, reduction="sum")
            counted = wanted != padding
            totals += torch.stack([loss, ((logits.argmax(dim=-1) == wanted) & counted).sum(), counted.sum()])
        mean_loss, accuracy = (totals[:2] / totals[2]).tolist()
        if accuracy >= place.best_accuracy:
            place.best_accuracy, place.best_weights = accuracy, copy.deepcopy(self.network.state_dict())
        return mean_loss

    def _step(self, batch: Batch, rate: float) -> Tensor:
        with mixed_precision(self.device, on_cpu=self.recipe.bfloat16):
            logits = self._logits(batch, self.recipe.blanking)
        loss = functional.cross_entropy(
            logits.float(), batch.output[:, 1:].flatten(), ignore_index=self.model.output.padding
        )
        self.network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), GRADIENT_NORM)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return loss.detach()

    def _logits(self, batch: Batch, blanking: float) -> Tensor:  # [batch x step, symbol]
        source, prefix = self.network.embed_source(batch.source), self.network.embed_output(batch.output[:, :-1])
        if blanking:
            source, prefix = (x * (torch.rand_like(x[..., :1]) >= blanking) for x in (source, prefix))
        return self.network(source, prefix, batch.source_keep, batch.output_keep[:, :-1]).flatten(0, 1)


def _optimisers(network: Seq2SeqTransformer, recipe: Recipe) -> list[torch.optim.Optimizer]:
    matrices = [weight for weight in network.transformer.parameters() if recipe.muon and weight.dim() == 2]
    return optimisers_for(network, matrices, recipe.weight_decay)


def _longest(symbols: Symbols, texts: list[str]) -> int:
    length, text = max((len(symbols.spans(text)), text) for text in texts)
    if length > MOST_SYMBOLS:
        raise InputError(
            f"“{text[:30]}…” has {length:,} symbols, and the limit is {MOST_SYMBOLS}. Shorten or remove it."
        )
    return length


def _kernels() -> AbstractContextManager[object]:
    """cuDNN's attention plans anew for every shape, and a CPU's fused kernel is slow on short sequences."""
    return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
