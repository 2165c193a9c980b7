"""QANet as a reader. It has two inputs: the question, then the passage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.maps import AttentionMaps, Floats
from heedmap.attribution.problem import Head, PathPlan
from heedmap.models.networks.layers.attention import Tap, through_residual
from heedmap.models.networks.layers.embedding import UNKNOWN
from heedmap.models.networks.qanet.network import PASSES, QANet
from heedmap.models.networks.qanet.pieces import (
    HIDDEN_PIECE,
    LONGEST_QUESTION,
    PADDING_PIECE,
    RESERVED,
    Pieces,
    PieceSplitter,
)
from heedmap.models.tasks.qa.reader import Reader, at_place, axis_of
from heedmap.models.tasks.qa.spans import whole_words
from heedmap.models.tasks.qa.windows import Window, require_readable, stretches
from heedmap.models.text.units import Token

Map = TypeVar("Map")

PASSAGE, QUESTION = "Passage self-attention", "Question self-attention"
TO_QUESTION, TO_PASSAGE = "Context to question", "Question to context"


@dataclass(frozen=True)
class _Maps(Generic[Map]):
    """One pass's maps, by their place in the network."""

    question: Sequence[Map]
    passage: Sequence[Map]
    to_question: Map
    to_passage: Map | None
    passes: Sequence[Sequence[Map]]


class QANetReader(Reader):
    baselines: ClassVar = {
        "mask": "every word hidden",
        "pad": "every word replaced by padding",
        "zero": "every word vector set to zero",
    }
    path = PathPlan(points=12)

    def __init__(self, network: QANet, vocabulary: Sequence[str]) -> None:
        self.network: QANet = network
        self.splitter = PieceSplitter(vocabulary)

    def windows(self, question: str, passage: str) -> list[Window]:
        asked, read = self.splitter.split(question), self.splitter.split(passage)
        require_readable(len(asked.codes), len(read.codes), LONGEST_QUESTION)
        opening, tokens, allowed = _tokens("question", asked), _tokens("passage", read), whole_words(read.continues)
        return [
            Window(
                question,
                passage,
                (asked.codes, read.codes[part]),
                [*opening, *tokens[part]],
                torch.stack([allowed[part, 0] & owned, allowed[part, 1]], dim=-1),
            )
            for part, owned in stretches(len(tokens), self.network.config.window)
        ]

    def embed(self, codes: Tensor) -> Tensor:
        return self.network.embed(codes)

    def stand_in(self, baseline: str) -> Tensor:
        piece = HIDDEN_PIECE if baseline == "mask" else PADDING_PIECE
        return self.embed(torch.tensor([[piece]], device=self.device))[0, 0].detach() * (baseline != "zero")

    def logits(self, windows: Sequence[Window], vectors: Sequence[Tensor], tap: Tap | None = None) -> Tensor:
        question, passage = vectors
        return self.network(question, passage, self.keep(windows, 0, question), self.keep(windows, 1, passage), tap)

    def chunk(self, window: Window) -> int:
        config = self.network.config
        blocks = config.embedding_blocks + PASSES * config.model_blocks
        return rows_per_pass(len(window.tokens) * blocks * 40 * config.width, self.device, most=64)

    def heads(self) -> list[Head]:
        config = self.network.config
        blocks = config.embedding_blocks

        def of(name: str, layers: range) -> list[Head]:
            return [Head(name, layer, head) for layer in layers for head in range(config.heads)]

        between = [Head(TO_QUESTION, 0, 0), *[Head(TO_PASSAGE, 0, 0)] * config.question_to_context]
        passes = of(PASSAGE, range(blocks, blocks + PASSES * config.model_blocks))
        return [*of(QUESTION, range(blocks)), *of(PASSAGE, range(blocks)), *between, *passes]

    def records(self, window: Window, maps: Sequence[Floats], units: Sequence[int]) -> list[AttentionMaps]:
        found = self._sorted(maps)
        question = axis_of("question", window, range(window.lead), units)
        passage = axis_of("passage", window, range(window.lead, len(window.tokens)), units)
        embedding = [f"Embedding block {block + 1}" for block in range(len(found.passage))]
        passes = {
            f"Pass {turn + 1}, block {block + 1}": weights
            for turn, stack in enumerate(found.passes)
            for block, weights in enumerate(stack)
        }
        records = [
            AttentionMaps.of(PASSAGE, [*embedding, *passes], passage, passage, [*found.passage, *passes.values()]),
            AttentionMaps.of(TO_QUESTION, [TO_QUESTION], passage, question, [found.to_question]),
        ]
        if found.to_passage is not None:
            records.append(AttentionMaps.of(TO_PASSAGE, [TO_PASSAGE], question, passage, [found.to_passage]))
        return [*records, AttentionMaps.of(QUESTION, embedding, question, question, found.question)]

    def direct(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        """Half on the question, and half on the passage from the last block before each end's logit."""
        found = self._sorted(maps)
        passage = found.passes[1][-1][first] + found.passes[2][-1][last]
        return torch.cat([found.to_question[first] + found.to_question[last], passage]) / 4

    def chain(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        found = self._sorted(maps)
        start, end = at_place(first, found.to_question), at_place(last, found.to_question)
        flow = torch.zeros_like(start)
        # The end logit reads M2, the start logit M1, and both M0.
        for stack, read in zip(reversed(found.passes), (end, start, start + end), strict=True):
            flow = _through(stack, flow + read / 4)
        # In [c; a; c * a; c * b], c is the residual path. The rest reaches the question, and through b the passage.
        passage, question = flow / 2, flow @ found.to_question / 2
        if found.to_passage is not None:
            passage, question = passage + question @ found.to_passage / 2, question / 2
        return torch.cat([_through(found.question, question), _through(found.passage, passage)])

    def _sorted(self, maps: Sequence[Map]) -> _Maps[Map]:
        config, rest = self.network.config, iter(maps)

        def take(count: int) -> list[Map]:
            return [next(rest) for _ in range(count)]

        return _Maps(
            take(config.embedding_blocks),
            take(config.embedding_blocks),
            next(rest),
            next(rest) if config.question_to_context else None,
            [take(config.model_blocks) for _ in range(PASSES)],
        )


def _through(stack: Sequence[Tensor], flow: Tensor) -> Tensor:
    for weights in reversed(stack):
        flow = through_residual(flow, weights)
    return flow


def _tokens(kind: str, pieces: Pieces) -> list[Token]:
    unknown = (pieces.codes[:, 0] == RESERVED.index(UNKNOWN)).tolist()
    return [Token(kind, start, end, odd) for (start, end), odd in zip(pieces.offsets.tolist(), unknown, strict=True)]
