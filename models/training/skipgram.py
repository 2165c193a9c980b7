"""Skip-gram with negative sampling (Mikolov et al. 2013): word vectors learnt from plain text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_whole
from heedmap.models.device import resolve_device
from heedmap.models.embeddings.vectors import WordVectors
from heedmap.models.networks.layers.embedding import EmbeddingTable, Vocabulary
from heedmap.models.text.units import require_text, word_spans

MAX_CHARACTERS = 20_000_000
FEWEST_WORDS = 5
RESERVED = 2  # padding and unknown, which take no part
WORDS_AT_ONCE = 50_000  # pairs are made and shuffled for this many words at a time, which bounds memory
GROUP = 16  # pairs that share their negatives, so that a step touches a third as many rows
FREQUENT = 1e-3  # words above this share of the text are thinned out


@dataclass(frozen=True, kw_only=True)
class SkipGramSettings:
    width: int = 64
    window: int = 5  # the furthest that a context word can be
    negatives: int = 5
    epochs: int = 5
    min_count: int = 3
    vocabulary: int = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        most = {"width": 1024, "window": 50, "negatives": 50, "epochs": 1000, "min_count": 10**6, "vocabulary": 200_000}
        for name, limit in most.items():
            require_whole(name, getattr(self, name), 1, limit)
        require_whole("seed", self.seed, 0, 2**32)


class SkipGram(nn.Module):
    def __init__(self, size: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.words = EmbeddingTable(size, width, initialiser="zeros")
        self.contexts = EmbeddingTable(size, width, initialiser="zeros")
        self.words.sparse = self.contexts.sparse = True  # a step touches only the rows that it read
        with torch.no_grad():
            self.words.weight[RESERVED:].uniform_(-0.5 / width, 0.5 / width, generator=generator)

    def forward(self, pairs: Tensor, negatives: Tensor) -> Tensor:  # [pair, word + context], [group, negative]
        words = self.words(pairs[:, 0])  # [pair, width]
        real = (words * self.contexts(pairs[:, 1])).sum(dim=-1)  # [pair]
        grouped = functional.pad(words, (0, 0, 0, -len(pairs) % GROUP)).unflatten(0, (-1, GROUP))
        false = (grouped @ self.contexts(negatives).mT).flatten(0, 1)[: len(pairs)]  # [pair, negative]
        return -(functional.logsigmoid(real) + functional.logsigmoid(-false).sum(dim=1))  # [pair]


def train_skipgram(
    text: str, settings: SkipGramSettings | None = None, *, name: str = "skip-gram", device: str = "auto"
) -> WordVectors:
    """Words are lower-cased, punctuation is dropped, and no context reaches across a line break."""
    settings = settings or SkipGramSettings()
    place = resolve_device(device)
    vocabulary, words, lines, share = _encoded(require_text("text", text, MAX_CHARACTERS), settings)
    generator = torch.Generator().manual_seed(settings.seed)
    counts = torch.bincount(words, minlength=len(vocabulary)).double()
    network = SkipGram(len(vocabulary), settings.width, generator).to(place)
    optimiser = torch.optim.SparseAdam(network.parameters())
    batch = GROUP * min(max(len(words) // 512, 4), 256)  # a short text needs small steps to get enough of them
    steps = 0
    with torch.enable_grad():
        for done, pairs in _pairs(words, lines, counts, settings, generator):
            groups = -(-len(pairs) // GROUP)
            drawn = torch.multinomial(counts**0.75, groups * settings.negatives, True, generator=generator)
            negatives = drawn.reshape(groups, -1).to(place).split(batch // GROUP)
            for at, some in enumerate(pairs.to(place).split(batch)):
                share_done = done[0] + (done[1] - done[0]) * at / len(negatives)
                progress.report("Training word vectors", share_done, 1)
                optimiser.param_groups[0]["lr"] = 0.02 * max(1 - share_done, 0.02)
                optimiser.zero_grad()
                network(some, negatives[at]).mean().backward()
                optimiser.step()
                steps += 1
    if not steps:
        raise InputError("The text has too few words side by side to learn from. Use more text, in whole sentences.")
    note = f"Learnt from {len(words):,} words; the vocabulary covers {share:.0%} of the text."
    return WordVectors(
        name, vocabulary.tokens[RESERVED:], network.words.weight[RESERVED:].detach().cpu().numpy(), [note]
    )


def _encoded(text: str, settings: SkipGramSettings) -> tuple[Vocabulary, Tensor, Tensor, float]:
    """The vocabulary, the index and line of each word that is in it, and their share of all words."""
    tokens: list[str] = []
    lengths = []
    lines = text.lower().splitlines()
    spelt: dict[str, str] = {}
    for at, line in enumerate(lines):
        if at % 1000 == 0:
            progress.report("Counting words", at, len(lines))
        found = [spelt.setdefault(word, word) for a, b in word_spans(line) if (word := line[a:b])[0].isalnum()]
        tokens += found
        lengths.append(len(found))
    frequent = sum(count >= settings.min_count for count in Counter(tokens).values())
    vocabulary = Vocabulary.ranked(tokens, RESERVED + min(frequent, settings.vocabulary))
    if len(vocabulary) < RESERVED + FEWEST_WORDS:
        raise InputError(
            f"Only {len(vocabulary) - RESERVED} different words occur {settings.min_count} times or more, and "
            f"{FEWEST_WORDS} are needed. Use more text, or a lower minimum count."
        )
    words = torch.tensor(vocabulary.encode(tokens))
    known = words >= RESERVED
    line_of = torch.arange(len(lines)).repeat_interleave(torch.tensor(lengths))
    return vocabulary, words[known], line_of[known], known.float().mean().item()


def _pairs(
    words: Tensor, lines: Tensor, counts: Tensor, settings: SkipGramSettings, generator: torch.Generator
) -> Iterator[tuple[tuple[float, float], Tensor]]:
    """[pair, word + context], with the share of the training that is done before and after them."""
    # In a small vocabulary every word is frequent, so the threshold is never below a few times the mean share.
    ratio = max(FREQUENT, 2 / len(counts)) * len(words) / counts.clamp(min=1)
    kept_share = ratio.sqrt() + ratio
    stretches = list(zip(words.split(WORDS_AT_ONCE), lines.split(WORDS_AT_ONCE), strict=True))
    order = torch.cat([torch.randperm(len(stretches), generator=generator) for _ in range(settings.epochs)]).tolist()
    for done, at in enumerate(order):
        kept = torch.rand(len(stretches[at][0]), generator=generator) < kept_share[stretches[at][0]]
        some, line = (values[kept] for values in stretches[at])
        reach = torch.randint(1, settings.window + 1, some.shape, generator=generator)  # so nearer words count more
        found = []
        for distance in range(1, settings.window + 1):
            pair = torch.stack([some[:-distance], some[distance:]], dim=1)
            together = line[:-distance] == line[distance:]
            found += [pair[together & (reach[:-distance] >= distance)]]
            found += [pair[together & (reach[distance:] >= distance)].flip(1)]
        pairs = torch.cat(found)
        if len(pairs):
            yield (done / len(order), (done + 1) / len(order)), pairs[torch.randperm(len(pairs), generator=generator)]
