"""One node's subgraph, over its edges, nodes or features. Each says how its units are faded and removed."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import PathPlan
from heedmap.attribution.units import Unit
from heedmap.models.backbones.pyg.subgraph import Subgraph
from heedmap.models.data.graphs.graph import NodeId
from heedmap.models.encoded import GRADIENT_METHODS, ROLLOUT_METHODS, Encoded, Layout, Maps
from heedmap.models.tasks.graph.wiring import TreeWiring

NO_EDGE_WEIGHTS = "this network's layers cannot fade an edge so that weight 0 is the edge deleted"
NO_ATTENTION = "this network is not a chain of GATConv or GATv2Conv layers"
PIECE_RATIO, MOST_PIECES = 8, 12


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """Of a subgraph's nodes, among which the one explained is number 0."""

    x: Tensor  # [node, feature], scaled
    average: Tensor | None  # [feature]: the graph's mean, scaled, where that is the baseline
    ids: Sequence[NodeId]
    names: Sequence[str] | None


class EncodedSubgraph(Encoded):
    """One input, with a position for each unit."""

    fades_edges: ClassVar[bool] = True

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        self.subgraph, self.features, self.backbone = subgraph, features, subgraph.backbone
        self.network, abilities = self.backbone.network, self.backbone.abilities
        self.encoded = self.backbone.encode(features.x)  # [node, width]
        self._can_fade = abilities.weighs_edges or not self.fades_edges
        units, x, baseline = self._units()
        is_alone = self.fades_edges and not subgraph.pairs.numel() and units[0].kind == "edge"
        self.layout = Layout(units, torch.arange(len(units)), protected=[0] if is_alone else [])
        self.inputs, self.baselines = (x,), (baseline,)
        self.refusals = {} if self._can_fade else dict.fromkeys(GRADIENT_METHODS, NO_EDGE_WEIGHTS)
        if abilities.attends:
            self.wiring = TreeWiring(subgraph, features.ids, self.share_out)
        else:
            self.refusals = {**self.refusals, **dict.fromkeys(("attention", *ROLLOUT_METHODS), NO_ATTENTION)}
        hidden = sum(len(weight) for weight in self.network.parameters() if weight.dim() == 2) + 64
        floats = 6 * x.numel() + 3 * self.encoded.numel() + 8 * hidden * (subgraph.edges.shape[1] + subgraph.node_count)
        self.chunk = rows_per_pass(floats, x.device)

    @abstractmethod
    def _units(self) -> tuple[list[Unit], Tensor, Tensor]:
        """The units, the input and its baseline. It also sets `baseline_name`."""

    @abstractmethod
    def _faded(self, x: Tensor, probe: Probe | None) -> Tensor:
        """[copy, unit, ...] -> [copy, column]"""

    @abstractmethod
    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """[unit]: attention, from how much runs along each pair (the centre's self-loop last) and ends at each node."""

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        """Where units cannot be faded, each is either there or deleted."""
        return self._faded(inputs[0], probe) if self._can_fade else self.run_keeping(inputs[0] > 0.5)

    def on(self, network: nn.Module) -> Self:
        return type(self)(Subgraph(self.backbone.on(network), self.subgraph.neighbourhood), self.features)

    def path(self, maps: Maps) -> PathPlan:
        """Neighbours take over from a self-loop once their weight passes its share, so steps crowd down to it."""
        if not self.fades_edges:
            return PathPlan(points=16, budget=512)
        shares = [1 / (1 + torch.bincount(self.subgraph.edges[1], minlength=1).max().item())]
        for site, weights in maps.items():
            source, target = self.subgraph.layers[site].edges
            shares += weights.detach()[..., source == target].amin(dim=1).flatten().tolist()
        share = max(min(shares), 1e-30)
        pieces = min(1 + math.ceil(-math.log(share, PIECE_RATIO)), MOST_PIECES)
        # With the most pieces, they widen until they reach past the share.
        ratio = max(float(PIECE_RATIO), share ** (-1 / (MOST_PIECES - 2)))
        return PathPlan(cuts=(0.0, *(ratio**-power for power in reversed(range(pieces)))), budget=512)

    def _copied(self, count: int) -> Tensor:
        return self.encoded.expand(count, -1, -1)


class Edges(EncodedSubgraph):
    """A repeated edge is one unit. Self-loops always stay, and one is listed only for a node that has no other edge."""

    def _units(self) -> tuple[list[Unit], Tensor, Tensor]:
        ids, average = self.features.ids, self.features.average
        self._count = self.subgraph.pairs.shape[1]
        self._average = None if average is None or not self._count else self.backbone.encode(average)
        if self._average is not None and not self._can_fade:
            raise InputError(f"Edges cannot be swapped for average ones: {NO_EDGE_WEIGHTS}. Use baseline=blank.")
        self.baseline_name = (
            "the node alone" if self._average is None else "every neighbour swapped for an average node"
        )
        ends = [(ids[source], ids[target]) for source, target in self.subgraph.pairs.T.tolist() or [(0, 0)]]
        units = [Unit("edge", f"{source} → {target}", {"source": source, "target": target}) for source, target in ends]
        x = self.features.x.new_ones(1, len(units))
        return units, x, torch.zeros_like(x) if self._count else x

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        if self._average is not None:
            return super().run_keeping(keep, probe)
        return self.subgraph.run(self._copied(len(keep)), keep=keep[:, : self._count], probe=probe)

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_pair[: len(self.layout.units)]

    def _faded(self, x: Tensor, probe: Probe | None) -> Tensor:
        if self._average is None or probe:  # attention is read at the real input, where no edge is swapped
            return self.subgraph.run(self._copied(len(x)), weights=x[:, : self._count], probe=probe)
        # The weight that a node's edges lose goes to an edge from an added, average node.
        wider = Subgraph(self.backbone, self.subgraph.neighbourhood.with_outsider())
        added = wider.pairs[0] == self.subgraph.node_count
        lost = x.new_zeros(len(x), self.subgraph.node_count).index_add(1, self.subgraph.pairs[1], 1 - x)
        weights = x.new_zeros(len(x), len(added))
        weights[:, ~added], weights[:, added] = x, lost[:, wider.pairs[1, added]]
        return wider.run(torch.cat([self.encoded, self._average[None]]).expand(len(x), -1, -1), weights=weights)


class Nodes(EncodedSubgraph):
    """A neighbour goes with all its edges. The node itself cannot be deleted, so its unit is its own features."""

    def _units(self) -> tuple[list[Unit], Tensor, Tensor]:
        average = self.features.average
        self._start = torch.zeros_like(self.encoded[0]) if average is None else self.backbone.encode(average)
        self.baseline_name = f"the node alone, with {'blank' if average is None else 'average'} features"
        x = self.features.x.new_ones(1, len(self.features.ids))
        return [Unit("node", str(node), {"node": node}) for node in self.features.ids], x, torch.zeros_like(x)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        encoded = self._with_centre(keep[:, :1].to(self.encoded.dtype))
        return self.subgraph.run(encoded, keep=self._by_source(keep), probe=probe)

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_node

    def _faded(self, x: Tensor, probe: Probe | None) -> Tensor:
        return self.subgraph.run(self._with_centre(x[:, :1]), weights=self._by_source(x), probe=probe)

    def _with_centre(self, share: Tensor) -> Tensor:
        centre = self._start + share * (self.encoded[0] - self._start)  # [copy, width]
        return torch.cat([centre[:, None], self._copied(len(share))[:, 1:]], dim=1)

    def _by_source(self, values: Tensor) -> Tensor:
        """[copy, node] -> [copy, pair]. The centre's own edges stay."""
        return functional.pad(values[:, 1:], (1, 0), value=1)[:, self.subgraph.pairs[0]]


class Features(EncodedSubgraph):
    """A unit is one feature on all the nodes at once. Features that are blank on all of them are not listed."""

    fades_edges = False

    def _units(self) -> tuple[list[Unit], Tensor, Tensor]:
        x, average, names = self.features.x, self.features.average, self.features.names
        self._columns = ((x != 0).any(dim=0) | ~x.any()).nonzero().flatten()
        present = x[:, self._columns] != 0
        units = [
            Unit(
                "feature",
                names[column] if names else f"feature {column}",
                {"feature": column, "nodes": count, "own": own},
            )
            for column, count, own in zip(
                self._columns.tolist(), present.sum(0).tolist(), present[0].tolist(), strict=True
            )
        ]
        self.baseline_name = "blank features" if average is None else "these features at the graph's average"
        by_feature = x[:, self._columns].T.contiguous()[None]  # [1, feature, node]
        start = torch.zeros_like(x[0]) if average is None else average
        return units, by_feature, start[self._columns, None].expand_as(by_feature)

    def inputs_keeping(self, keep: Tensor) -> tuple[Tensor, ...]:
        """A network that scales each node's features to sum to 1 does so again when some are blanked."""
        (x,) = super().inputs_keeping(keep)
        return (self.backbone.rescale(x.mT).mT if self.features.average is None else x,)

    def share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """Attention does not see features, so a node's is shared among its features by their size."""
        return functional.normalize(self.inputs[0][0].abs(), p=1, dim=0).to(by_node.dtype) @ by_node

    def _faded(self, x: Tensor, probe: Probe | None) -> Tensor:
        return self.subgraph.run(self.backbone.encode_some(x.mT, self._columns, self.features.x.shape[1]), probe=probe)


OVER: dict[str, type[EncodedSubgraph]] = {"edges": Edges, "nodes": Nodes, "features": Features}
