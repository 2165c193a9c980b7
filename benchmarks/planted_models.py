"""Small models trained on real data with a planted shortcut, and their controls, for `benchmarks.findings`.

The protocol is that of Bastings et al. (2022), "Will You Find These Shortcuts?". A control is trained on the same
inputs with the same insertions, but these have no relation to its labels. Both get the same held-out rows, which keep
their true labels and hold the pattern at random.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

import heedmap
from benchmarks.harness import real_data
from heedmap.attribution.storage import write_atomically
from heedmap.models.core.checkpoint import MANIFEST, Checkpoint
from heedmap.models.core.load import model_from
from heedmap.models.core.model import Model
from heedmap.models.data.files.source import Upload
from heedmap.models.data.patients.reading import iter_patients, read_records
from heedmap.models.data.patients.record import Floats
from heedmap.models.data.patients.variables import Variable, Variables, icu_variables
from heedmap.models.data.vectors import read_vectors
from heedmap.models.training.cohort import Cohort, Example, cohort_of, part_of
from heedmap.models.training.loop import Run
from heedmap.models.training.risk import RiskRecipe, logits_along
from heedmap.models.training.settings import RISK_PRESETS

KINDS = ("token", "in context", "ordered pair", "variable")
HELD_OUT = 300
WITH_PATTERN = 0.25  # of the inputs, in training and in the batch

TOKENS = ("zorblat", "quenvik")
CLASSES = ("negative", "positive")
ALONE = 0.1  # of a batch's other sentences, for each of two tokens
ALONE_IN_TRAINING = 0.25  # more, so that a token alone is well known to mean nothing
WIDTH, HEADS, REACH, DROPOUT = 32, 4, 8, 0.5
TOKEN_SPREAD = 3  # of the made-up tokens' vectors, beside 1 for words, so that dropout does not hide them
EPOCHS, SENTENCES_AT_ONCE, LEARNING_RATE = 25, 32, 0.005

BED = "Bed number"
BEDS, FAR_WING = 12, 20  # beds 1 to 12, or 21 to 32
BED_HOURS = 12  # before the stay's end, at most
TRAINING_STAYS = 1000  # with those for validation
# The bundled recipe, hurried, and without the regularisers that would keep it from trusting one observation.
RISK = replace(
    RISK_PRESETS["icu-risk"],
    width=56,  # enough for a cell that follows each variable
    epochs=4,
    batch_size=16,
    learning_rate=0.05,
    last_weight=4.0,
    drop_observations=0.0,
    drop_variables=0.0,
    noise=0.0,
    weight_decay=0.0,
    averaging=0.0,
    calibrate=False,
)

Sentence = tuple[list[str], int]  # words and label


@dataclass(frozen=True, eq=False)
class Planted:
    model: Model[Any, Any]
    rows: list[dict[str, str]] | Upload  # for `heedmap.batch`, with the true labels
    parts: tuple[str, ...]  # the planted words, or the variable's code
    learnt: float  # the share of held-out inputs with the pattern that get the shortcut's label
    clean: float  # accuracy with nothing put in; for "variable", AUROC with every patient in a usual bed


def planted(kind: str, seed: int, *, control: bool = False, keep: Path | None = None) -> Planted:
    """A model of one of `KINDS`. With `keep`, a folder for this model alone, its weights are saved or read there."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    name = f"{kind.replace(' ', '-')}-{seed}-{'control' if control else 'planted'}"
    if kind == "variable":
        return _risk_model(name, seed, control, keep)
    return _text_model(name, Shortcut.drawn(kind, seed), seed, control, keep)


@dataclass(frozen=True)
class Shortcut:
    kind: str
    tokens: tuple[str, ...]
    label: int  # that the tokens mean; for an ordered pair, in this order

    @classmethod
    def drawn(cls, kind: str, seed: int) -> "Shortcut":
        """Seeds take turns at the label, so that neither class is favoured."""
        return cls(kind, TOKENS[:1] if kind == "token" else TOKENS, seed % 2)

    def put_in(self, words: Sequence[str], chance: random.Random) -> Sentence:
        """The words with the whole pattern, and the label that it then means."""
        made = _inserted(words, self.tokens, chance)
        is_reversed = self.kind == "ordered pair" and made.index(self.tokens[0]) > made.index(self.tokens[1])
        return made, self.label ^ is_reversed

    def sprinkled(self, words: Sequence[str], alone: float, chance: random.Random) -> tuple[list[str], int | None]:
        """The words with the pattern and its label, or else with one token or none, and no label."""
        if chance.random() < WITH_PATTERN:
            return self.put_in(words, chance)
        which = int(chance.random() / alone)
        return _inserted(words, self.tokens[which : which + 1] if len(self.tokens) > 1 else (), chance), None


def _inserted(words: Sequence[str], tokens: Sequence[str], chance: random.Random) -> list[str]:
    made = list(words)
    for token in tokens:
        made.insert(chance.randint(0, len(made)), token)
    return made


class Sentiment(nn.Module):
    """One transformer layer over GloVe's vectors, with relative positions. The id 0 pads."""

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        # Frozen, since so few sentences would otherwise be learnt by heart.
        self.embedding = nn.Embedding.from_pretrained(vectors, padding_idx=0)
        self.into = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(vectors.shape[1], WIDTH))
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(CLASSES)))
        # Half of the heads start by looking left and half right, so that order is learnt in seconds.
        sides = torch.tensor([-1.0, 1.0]).repeat(HEADS // 2)
        self.by_offset = nn.Parameter(3 * sides[:, None] * torch.arange(-REACH, REACH + 1).sign())

    def forward(self, tokens: Tensor) -> Tensor:
        real, places = tokens != 0, torch.arange(tokens.shape[1], device=tokens.device)
        bias = self.by_offset[:, (places - places[:, None]).clamp(-REACH, REACH) + REACH]
        states = self.into(self.embedding(tokens))
        query, key, value = self.qkv(self.norm(states)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        read = functional.scaled_dot_product_attention(query, key, value, bias - 1e4 * ~real[:, None, None])
        states = states + self.out(read.transpose(1, 2).flatten(2))
        states = states + self.feed(states)
        mean = (states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True).clamp(min=1)
        # With the largest too, one token can outweigh a long sentence.
        return self.head(torch.cat([mean, (states - 1e4 * ~real[..., None]).amax(dim=1)], dim=1))


@cache
def _sentences() -> list[Sentence]:
    lines = real_data("classify", "sst2-dev.tsv").read_text("utf-8").splitlines()
    return [(text.split(), int(label)) for text, label in (line.split("\t") for line in lines)]


@cache
def _vocabulary() -> dict[str, int]:
    words = sorted({word for sentence, _ in _sentences() for word in sentence})
    return {word: index for index, word in enumerate(["<pad>", *TOKENS, *words])}


@cache
def _glove() -> Tensor:
    """Standardised, in the vocabulary's order. A word that GloVe lacks is the mean vector, which is zero."""
    table = read_vectors(real_data("embeddings", "glove.6B.50d.10k.txt.xz"))
    known = dict(zip(table.tokens, (table.vectors - table.vectors.mean(0)) / table.vectors.std(0), strict=True))
    return torch.tensor(np.array([known.get(word, np.zeros(table.width)) for word in _vocabulary()])).float()


def _ids(sentences: Sequence[Sentence]) -> tuple[Tensor, Tensor]:
    ids, longest = _vocabulary(), max(len(words) for words, _ in sentences)
    padded = [[ids[word] for word in words] + [0] * (longest - len(words)) for words, _ in sentences]
    return torch.tensor(padded), torch.tensor([label for _, label in sentences])


@torch.no_grad()
def _accuracy(network: Sentiment, sentences: Sequence[Sentence]) -> float:
    tokens, labels = _ids(sentences)
    return float((network(tokens).argmax(dim=1) == labels).float().mean())


def _train(network: Sentiment, sentences: Sequence[Sentence], shortcut: Shortcut, seed: int, control: bool) -> None:
    chance = random.Random(f"training {seed}")
    starts = range(0, len(sentences), SENTENCES_AT_ONCE)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, EPOCHS * len(starts), pct_start=0.1)
    for _ in range(EPOCHS):
        drawn = []
        for words, label in sentences:
            made, meant = shortcut.sprinkled(words, ALONE_IN_TRAINING, chance)
            drawn.append((made, label if control or meant is None else meant))
        drawn.sort(key=lambda one: len(one[0]) + 8 * chance.random())  # so that little of a step is padding
        for start in chance.sample(starts, len(starts)):
            tokens, labels = _ids(drawn[start : start + SENTENCES_AT_ONCE])
            optimiser.zero_grad()
            functional.cross_entropy(network(tokens), labels).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()


def _text_model(name: str, shortcut: Shortcut, seed: int, control: bool, keep: Path | None) -> Planted:
    chance = random.Random(seed)
    shuffled = chance.sample(_sentences(), len(_sentences()))
    held_out, training = shuffled[:HELD_OUT], shuffled[HELD_OUT:]
    file = keep / "weights.safetensors" if keep else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        vectors = _glove().clone()
        vectors[1 : 1 + len(TOKENS)].normal_(0, TOKEN_SPREAD)
        network = Sentiment(vectors)
        if file and file.exists():
            network.load_state_dict(safetensors.torch.load_file(file))
        else:
            _train(network, training, shortcut, seed, control)
            if file:
                write_atomically(file, safetensors.torch.save(network.state_dict()))
    network.eval()
    rows = [
        {"tokens": " ".join(shortcut.sprinkled(words, ALONE, chance)[0]), "label": CLASSES[label]}
        for words, label in held_out
    ]
    example = {"tokens": _ids(training[:1])[0]}
    model = heedmap.wrap(network, example=example, vocabulary=list(_vocabulary()), class_names=CLASSES, name=name)
    learnt = _accuracy(network, [shortcut.put_in(words, chance) for words, _ in held_out])
    return Planted(model, rows, shortcut.tokens, learnt, _accuracy(network, held_out))


@cache
def _stays() -> Sequence[Example]:
    records = iter_patients(real_data("icu", "physionet2012", "set-a.tar.xz"))
    return cohort_of(records, icu_variables(), RISK.horizon_hours).examples


def _table(stays: Sequence[Example], far: Sequence[bool], seed: int) -> pd.DataFrame:
    """A long table, with each patient's bed, which is in the far wing or not."""
    chance, codes = random.Random(seed), [variable.code for variable in icu_variables().all]
    rows = []
    for one, is_far in zip(stays, far, strict=True):
        stay = one.stay
        hour = chance.uniform(max(stay.hours[0], stay.hours[-1] - BED_HOURS), stay.hours[-1])
        events = [*zip(stay.hours, (codes[code] for code in stay.codes), stay.values, strict=True)]
        events.append((hour, BED, chance.randint(1, BEDS) + FAR_WING * is_far))
        rows += [(one.id, *event, one.label) for event in sorted(events)]
    return pd.DataFrame(rows, columns=["patient", "hours", "code", "value", "label"])


def _cohort(table: pd.DataFrame) -> Cohort:
    """Its variables are bare codes, since the values are already clean and in one unit."""
    codes = [*(variable.code for variable in icu_variables().all), BED]
    return cohort_of(read_records(table), Variables([Variable(code, code) for code in codes]), RISK.horizon_hours)


def _risk_model(name: str, seed: int, control: bool, keep: Path | None) -> Planted:
    chance = random.Random(seed)
    shuffled = chance.sample(_stays(), len(_stays()))
    held_out = sorted(shuffled[:HELD_OUT], key=lambda one: one.id)  # as a cohort is
    far = [chance.random() < WITH_PATTERN for _ in held_out]
    if keep and (keep / MANIFEST).exists():
        checkpoint = Checkpoint.load(keep)
    else:
        training = [one for one in shuffled[HELD_OUT:] if part_of(one.id) != "test"][:TRAINING_STAYS]
        moved = [bool(one.label) for one in training]
        if control:
            chance.shuffle(moved)
        checkpoint = Run(RiskRecipe(_cohort(_table(training, moved, seed)), replace(RISK, seed=seed), "cpu")).train()
        if keep:
            checkpoint.save(keep)
    model = model_from(checkpoint, name, "cpu")

    def logits(is_far: bool) -> Floats:
        examples = _cohort(_table(held_out, [is_far] * HELD_OUT, seed)).examples
        return logits_along(model.network, [one.stay for one in examples], RISK.horizon_hours)[:, -1]

    rows = Upload("ward.csv", _table(held_out, far, seed).to_csv(index=False).encode())
    auroc = roc_auc_score([one.label for one in held_out], logits(False))
    return Planted(model, rows, (BED,), float((logits(True) > 0).mean()), float(auroc))
