"""What the question-answering task needs of a kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.maps import AttentionMaps, Axis, Floats
from heedmap.attribution.problem import Head, PathPlan
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.tasks.qa.windows import Window


class Reader(ABC):
    """Cuts text into windows, and runs the network on their vectors. `maps` are in the order that a tap meets them."""

    baselines: ClassVar[Mapping[str, str]]
    path: ClassVar[PathPlan]
    network: Any

    @abstractmethod
    def windows(self, question: str, passage: str) -> list[Window]: ...

    @abstractmethod
    def embed(self, codes: Tensor) -> Tensor:
        """One input's codes [batch, position, ...] -> [batch, position, width]."""

    @abstractmethod
    def stand_in(self, baseline: str) -> Tensor:
        """[width]: the vector that replaces a word."""

    @abstractmethod
    def logits(self, windows: Sequence[Window], vectors: Sequence[Tensor], tap: Tap | None = None) -> Tensor:
        """[batch, place, 2]. There is a window for each row of the vectors, or one for them all."""

    @abstractmethod
    def chunk(self, window: Window) -> int:
        """How many rows of this size fit in one pass."""

    @abstractmethod
    def heads(self) -> list[Head]:
        """None if the network gives no attention maps."""

    @abstractmethod
    def records(self, window: Window, maps: Sequence[Floats], units: Sequence[int]) -> list[AttentionMaps]:
        """`maps` are [head, query, key], and `units` has each position's unit."""

    @abstractmethod
    def direct(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        """[position]: the weights that a span's two ends give. `maps` are [query, key]."""

    @abstractmethod
    def chain(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        """[position]: the same, multiplied through all the layers."""

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def vectors(self, windows: Sequence[Window]) -> tuple[Tensor, ...]:
        """For each input, [window, position, width], padded at the end."""
        inputs = zip(*(window.codes for window in windows), strict=True)
        with torch.no_grad():
            return tuple(self.embed(pad_sequence(list(codes), batch_first=True).to(self.device)) for codes in inputs)

    def keep(self, windows: Sequence[Window], which_input: int, vectors: Tensor) -> Tensor:
        """[window, position] booleans, False on padding."""
        lengths = torch.tensor([len(window.codes[which_input]) for window in windows], device=vectors.device)
        return torch.arange(vectors.shape[1], device=vectors.device) < lengths[:, None]


def axis_of(name: str, window: Window, positions: range, units: Sequence[int], specials: Sequence[str] = ()) -> Axis:
    """Positions labelled with the user's own characters, or else with their entry in `specials`."""
    texts = {"question": window.question, "passage": window.passage}
    labels = [
        (texts[token.kind][token.start : token.end].strip() or "␣") if (token := window.tokens[at]) else specials[at]
        for at in positions
    ]
    return Axis(name, labels, [units[at] for at in positions])


def at_place(place: int, weights: Tensor) -> Tensor:
    """[query]: a flow that starts wholly at one query of a map."""
    return (torch.arange(len(weights), device=weights.device) == place).to(weights.dtype)
