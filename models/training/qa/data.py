"""Examples as tensors that stay on the device, and the batches drawn from them."""

import hashlib
import random
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.errors import InputError
from heedmap.models.data.squad import Example
from heedmap.models.networks.qanet.pieces import HIDDEN_PIECE, LONGEST_QUESTION, Pieces, PieceSplitter
from heedmap.models.training.qa.teacher import SoftLabel

UNLIKELY = -1e4  # a logit that stands for no probability, and stays finite in a loss
LENGTH_STEP = 16  # batches are cut to multiples of this, since a GPU tunes its kernels for each new shape
UNTITLED = re.compile(r"(article)?\d*")  # a title that is only a place in its file
HEAVILY_HIDDEN = 0.06  # the share of examples that lose anything up to all their words


@dataclass(frozen=True, eq=False)
class QuestionBatch:
    question: Tensor  # [batch, position, 1 + character]
    passage: Tensor
    span: Tensor  # [batch, 2]: the answer's first and last position
    teacher: Tensor  # [batch, position, 2]: logits
    answerable: Tensor  # [batch]


def cropped(batch: QuestionBatch, length: int) -> QuestionBatch:
    """A random stretch of each passage that holds its answer, or as much of the answer as fits."""
    if batch.passage.shape[1] <= length:
        return batch
    first, last = batch.span.T
    latest = first.minimum(((batch.passage[..., 0] != 0).sum(dim=1) - length).clamp(min=0))
    earliest = (last - length + 1).clamp(min=0).minimum(latest)
    start = (earliest + torch.rand_like(first, dtype=torch.float) * (latest - earliest + 1)).long().minimum(latest)
    places = (start[:, None] + torch.arange(length, device=start.device))[..., None]
    passage, teacher = (one.take_along_dim(places, dim=1) for one in (batch.passage, batch.teacher))
    return replace(batch, passage=passage, teacher=teacher, span=(batch.span - start[:, None]).clamp(max=length - 1))


def fingerprints(examples: Sequence[Example], *, with_titles: bool = True) -> set[str]:
    """Short hashes of the titles and passages, by which a checkpoint records what it has read.

    Either may be all that two files share, since articles are renamed and their passages revised.
    """
    titles = {example.title for example in examples if with_titles}
    passages = {example.passage for example in examples}
    named = (title for title in map(_letters, map(unquote, titles)) if not UNTITLED.fullmatch(title))
    return {hashlib.sha256(text.encode()).hexdigest()[:10] for text in (*named, *map(_letters, passages))}


def split_by_article(
    examples: Sequence[Example], share: float, read: Collection[str] = ()
) -> tuple[list[int], list[int]]:
    """Indices for training and validation. The split takes no seed, so that all runs are judged on the same one.

    No article is held out that has any of the fingerprints in `read`.
    """
    if len({example.title for example in examples}) > 1:
        groups = [example.title for example in examples]
    else:  # then each passage counts as an article
        groups = [example.passage for example in examples]
    members = defaultdict(list)
    for group, example in zip(groups, examples, strict=True):
        members[group].append(example)
    if len(members) < 2:
        raise InputError("Training needs questions on at least two passages, so that one can be held out.")
    known = set(read)
    unread = {group: len(own) for group, own in members.items() if not known or known.isdisjoint(fingerprints(own))}
    if not unread:
        raise InputError(
            "The model to start from has read every article here, so none is left to validate on. Add questions on "
            "an article that it has not read."
        )
    held = {min(unread, key=unread.__getitem__)}
    for group in random.Random(0).sample(sorted(unread), len(unread)):
        if sum(unread[one] for one in held | {group}) <= share * len(examples) and len(held) + 1 < len(members):
            held.add(group)
    return [at for at, one in enumerate(groups) if one not in held], [at for at, g in enumerate(groups) if g in held]


class Dataset:
    """Each example is cut to one window that holds its answer."""

    def __init__(
        self,
        examples: Sequence[Example],
        labels: Sequence[SoftLabel] | None,
        splitter: PieceSplitter,
        window: int,
        device: torch.device,
    ) -> None:
        split = cache(splitter.split)
        self.examples = examples
        questions = [split(example.question).codes[:LONGEST_QUESTION].int() for example in examples]
        cuts = [_cut(example, split(example.passage), window) for example in examples]
        self.pieces = [pieces for pieces, _ in cuts]
        self.lengths = torch.tensor([len(pieces.codes) for pieces in self.pieces])
        self.question_lengths = torch.tensor([len(question) for question in questions])
        self.questions = pad_sequence(questions, batch_first=True).to(device)
        self.passages = pad_sequence([pieces.codes.int() for pieces in self.pieces], batch_first=True).to(device)
        self.spans = torch.tensor([span for _, span in cuts], device=device)
        teacher = np.full((*self.passages.shape[:2], 2), UNLIKELY, np.float32)
        for row, label in enumerate(labels or ()):
            _place(label, self.pieces[row], teacher[row])
        self.teacher = torch.from_numpy(teacher).to(device)
        self._hidden = torch.tensor(HIDDEN_PIECE, device=device)

    def in_order(self, rows: Sequence[int], size: int) -> Sequence[Tensor]:
        chosen = torch.tensor(rows)
        return chosen[self.lengths[chosen].argsort()].expand(2, -1).split(size, dim=1)

    def shuffled(self, rows: Sequence[int], size: int, wrong_share: float, seed: int) -> list[Tensor]:
        """Batches of similar length. Some questions come again, with another passage of their article."""
        chance = random.Random(seed)
        neighbours = defaultdict(list)
        for row in rows:
            neighbours[self.examples[row].title].append(row)
        pairs = [(row, row) for row in rows]
        for row in chance.sample(rows, int(wrong_share * len(rows))):
            other = chance.choice(neighbours[self.examples[row].title])
            if self.examples[row].answers[0].text not in self.examples[other].passage:
                pairs.append((row, other))
        lengths = self.lengths.tolist()
        pairs.sort(key=lambda pair: (-(-lengths[pair[1]] // LENGTH_STEP), chance.random()))
        batches = torch.tensor(pairs).T.split(size, dim=1)
        return chance.sample(batches, len(batches))

    def with_words_hidden(self, batch: QuestionBatch, share: float) -> tuple[Tensor, Tensor]:
        """The question and the passage. The answer's own words stay, as they do in a deletion test."""
        device = batch.passage.device
        heavy, amount = torch.rand(2, len(batch.passage), 1, device=device)
        rate = torch.where(heavy < HEAVILY_HIDDEN * (share > 0), amount, share)
        position = torch.arange(batch.passage.shape[1], device=device)
        outside = (position < batch.span[:, :1]) | (position > batch.span[:, 1:]) | ~batch.answerable[:, None]

        def hide(text: Tensor, rates: Tensor) -> Tensor:
            chosen = (torch.rand(text.shape[:2], device=device) < rates) & (text[..., 0] != 0)
            return torch.where(chosen[..., None], self._hidden, text)

        return hide(batch.question, rate), hide(batch.passage, rate * outside)

    def batch(self, rows: Tensor) -> QuestionBatch:
        """`rows` is [2, batch]: the examples whose questions are asked, and those whose passages are read."""

        def rounded(lengths: Tensor) -> int:
            return -(-int(lengths.max()) // LENGTH_STEP) * LENGTH_STEP

        asked, read = rows
        length, (questions, passages) = rounded(self.lengths[read]), rows.to(self.spans.device, non_blocking=True)
        return QuestionBatch(
            self.questions[questions, : rounded(self.question_lengths[asked])].long(),
            self.passages[passages, :length].long(),
            self.spans[passages],
            self.teacher[passages, :length],
            questions == passages,
        )


def _letters(text: str) -> str:
    """Without case, spaces or punctuation, which differ between a text and its tokenised copy."""
    return re.sub(r"[\W_]", "", text.casefold())


def _cut(example: Example, pieces: Pieces, window: int) -> tuple[Pieces, tuple[int, int]]:
    answer = example.answers[0]
    starts, ends = pieces.offsets.numpy().T
    inside = np.flatnonzero((ends > answer.start) & (starts < answer.end))
    if not len(inside) or example.passage[answer.start : answer.end] != answer.text:
        raise InputError(f"The answer to question {example.id} is not at its answer_start. Correct or remove it.")
    first, last = int(inside[0]), min(int(inside[-1]), int(inside[0]) + window - 1)
    shift = 0 if last < window else min(first, len(starts) - window)
    part = slice(shift, shift + window)
    return Pieces(pieces.codes[part], pieces.offsets[part], pieces.continues[part]), (first - shift, last - shift)


def _place(label: SoftLabel, pieces: Pieces, logits: np.ndarray) -> None:
    """Write the teacher's logits at the pieces that hold their characters."""
    starts, ends = pieces.offsets.numpy().T
    for side, pairs in enumerate(label):
        characters, values = np.array(pairs).reshape(-1, 2).T
        inside = (characters >= starts[0]) & (characters < ends[-1])
        np.maximum.at(logits[:, side], ends.searchsorted(characters[inside], side="right"), values[inside])
