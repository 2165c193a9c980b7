"""What an explanation is over: edges, nodes or features. Each says how its units are faded and removed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.units import Unit
from heedmap.models.backbones.pyg.engine import Copies, EdgeTap
from heedmap.models.data.graphs.graph import NodeId


@dataclass(frozen=True, eq=False)
class Scene:
    """One node's neighbourhood, ready for the network. The node itself is number 0."""

    x: Tensor  # [node, feature], scaled
    average: Tensor | None  # [feature]: the graph's mean, scaled, where that is the baseline
    ids: Sequence[NodeId]
    feature_names: Sequence[str] | None


class Subject(ABC):
    """One position of `input` for each unit."""

    fades_edges: ClassVar[bool] = True

    input: Tensor
    baseline: Tensor
    baseline_name: str
    units: list[Unit]
    protected: Sequence[int] = ()

    def __init__(self, copies: Copies, scene: Scene) -> None:
        self.copies = copies
        self.engine = copies.engine
        self.encoded = self.engine.encode(scene.x)  # [node, width]

    @abstractmethod
    def logits(self, batch: Tensor, tap: EdgeTap | None = None) -> Tensor:
        """[copy, unit, ...] -> [copy, class]"""

    @abstractmethod
    def logits_keeping(self, keep: Tensor) -> Tensor:
        """[copy, unit] booleans -> [copy, class], with the other units really taken out of the graph."""

    @abstractmethod
    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """[unit]: attention, from how much runs along each pair (the centre's self-loop last) and ends at each node."""

    def input_keeping(self, keep: Tensor) -> Tensor:
        """The input at which `logits` gives what `logits_keeping` does."""
        return self.input * keep

    def _copied(self, count: int) -> Tensor:
        return self.encoded.expand(count, -1, -1)


class Edges(Subject):
    """A repeated edge is one unit. Self-loops always stay, and one is listed only for a node that has no other edge."""

    def __init__(self, copies: Copies, scene: Scene) -> None:
        super().__init__(copies, scene)
        self._count = copies.pairs.shape[1]
        ends = [(scene.ids[source], scene.ids[target]) for source, target in copies.field.pairs.T.tolist() or [(0, 0)]]
        self.units = [Unit("edge", f"{one} → {other}", {"source": one, "target": other}) for one, other in ends]
        self.input = scene.x.new_ones(1, len(self.units))
        self.baseline = torch.zeros_like(self.input) if self._count else self.input
        self._average = None if scene.average is None or not self._count else self.engine.encode(scene.average)
        self.baseline_name = (
            "the node alone" if self._average is None else "every neighbour swapped for an average node"
        )
        self.protected = () if self._count else (0,)

    def logits(self, batch: Tensor, tap: EdgeTap | None = None) -> Tensor:
        if self._average is not None and tap is None:  # attention is read at the real input, where no edge is swapped
            return self._swapping(batch, self._average)
        return self.copies.logits(self._copied(len(batch)), weights=batch[:, : self._count], tap=tap)

    def logits_keeping(self, keep: Tensor) -> Tensor:
        return self.copies.logits(self._copied(len(keep)), keep=keep[:, : self._count])

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_pair[: len(self.units)]

    def _swapping(self, batch: Tensor, average: Tensor) -> Tensor:
        """The weight that a node's edges lose goes to an edge from an added, average node."""
        wider = Copies(self.engine, self.copies.field.with_outsider())
        added = wider.pairs[0] == self.copies.node_count
        lost = batch.new_zeros(len(batch), self.copies.node_count).index_add(1, self.copies.pairs[1], 1 - batch)
        weights = batch.new_zeros(len(batch), len(added))
        weights[:, ~added], weights[:, added] = batch, lost[:, wider.pairs[1, added]]
        return wider.logits(torch.cat([self.encoded, average[None]]).expand(len(batch), -1, -1), weights=weights)


class Nodes(Subject):
    """A neighbour goes with all its edges. The node itself cannot be deleted, so its unit is its own features."""

    def __init__(self, copies: Copies, scene: Scene) -> None:
        super().__init__(copies, scene)
        self.units = [Unit("node", str(node), {"node": node}) for node in scene.ids]
        self.input = scene.x.new_ones(1, len(self.units))
        self.baseline = torch.zeros_like(self.input)
        self.baseline_name = f"the node alone, with {'blank' if scene.average is None else 'average'} features"
        self._blank = torch.zeros_like(self.encoded[0])
        self._start = self._blank if scene.average is None else self.engine.encode(scene.average)

    def logits(self, batch: Tensor, tap: EdgeTap | None = None) -> Tensor:
        encoded = self._with_centre(self._start, batch[:, :1])
        return self.copies.logits(encoded, weights=self._by_source(batch), tap=tap)

    def logits_keeping(self, keep: Tensor) -> Tensor:
        encoded = self._with_centre(self._blank, keep[:, :1].to(self.encoded.dtype))
        return self.copies.logits(encoded, keep=self._by_source(keep))

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_node

    def _with_centre(self, start: Tensor, share: Tensor) -> Tensor:
        centre = start + share * (self.encoded[0] - start)  # [copy, width]
        return torch.cat([centre[:, None], self._copied(len(share))[:, 1:]], dim=1)

    def _by_source(self, values: Tensor) -> Tensor:
        """[copy, node] -> [copy, pair]. The centre's own edges stay."""
        return functional.pad(values[:, 1:], (1, 0), value=1)[:, self.copies.pairs[0]]


class Features(Subject):
    """A unit is one feature on all the nodes at once. Features that are blank on all of them are not listed."""

    fades_edges = False

    def __init__(self, copies: Copies, scene: Scene) -> None:
        super().__init__(copies, scene)
        present = scene.x != 0
        self._feature_count = scene.x.shape[1]
        self._columns = (present.any(dim=0) | ~present.any()).nonzero().flatten()
        present = present[:, self._columns]
        names = scene.feature_names
        self.units = [
            Unit("feature", names[at] if names else f"feature {at}", {"feature": at, "nodes": count, "own": own})
            for at, count, own in zip(self._columns.tolist(), present.sum(0).tolist(), present[0].tolist(), strict=True)
        ]
        self.input = scene.x[:, self._columns].T.contiguous()[None]  # [1, feature, node]
        start = scene.x.new_zeros(self._feature_count) if scene.average is None else scene.average
        self.baseline = start[self._columns, None].expand_as(self.input)
        self.baseline_name = "blank features" if scene.average is None else "these features at the graph's average"

    def logits(self, batch: Tensor, tap: EdgeTap | None = None) -> Tensor:
        return self.copies.logits(self.engine.encode_some(batch.mT, self._columns, self._feature_count), tap=tap)

    def logits_keeping(self, keep: Tensor) -> Tensor:
        return self.logits(self.input_keeping(keep))

    def input_keeping(self, keep: Tensor) -> Tensor:
        return self.engine.rescale((self.input * keep[..., None]).mT).mT

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """Attention does not see features, so a node's is shared among its features by their size."""
        return functional.normalize(self.input[0].abs(), p=1, dim=0).to(by_node.dtype) @ by_node


SUBJECTS: dict[str, type[Subject]] = {"edges": Edges, "nodes": Nodes, "features": Features}
