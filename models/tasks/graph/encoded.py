"""A subgraph as units that can fade and be removed: its edges, its nodes, both, or its features.

Edges and nodes each get a switch, from 1 for as it is to 0 for gone, and gradients are taken along those switches.
Removal really deletes edges. Only `baseline="masked"` does as PyG's masks do, and sets their messages to zero.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.catalogue import GRADIENT_METHODS, LAYER_METHODS
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import EdgeAttention
from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import Layout, PathPlan, rows_per_pass
from heedmap.attribution.units import Unit
from heedmap.models.backbones.pyg.backbone import AttentionLayer, Subgraph
from heedmap.models.core.encoded import ROLLOUT_METHODS, Encoded
from heedmap.models.data.graphs.graph import NodeId, edge_keys
from heedmap.models.tasks.graph.schema import WHOLE_GRAPH, atoms_named, nouns_of

_NO_EDGE_WEIGHTS = "this network's layers cannot fade an edge so that weight 0 is the edge deleted"
_NO_LAYERS = "a graph network's layers have no batch axis, so Captum's values there cannot be mapped to units"
_NO_ATTENTION = "this network is not a chain of GATConv, GATv2Conv or TransformerConv layers"
_ONLY_POOLS = "this network's only attention is in its pooling, which weighs nodes"
_ALONE = {"node": "the node alone", "link": "the two nodes alone", "graph": "the graph with no edges"}
_PIECE_RATIO, _MOST_PIECES = 8, 12  # of the path of integrated gradients


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """A subgraph's nodes, among which the centres come first, and how the user wants them removed."""

    x: Tensor  # [node, feature], scaled
    average: Tensor | None  # [feature]: the graph's mean, scaled, where that is the baseline
    ids: Sequence[NodeId]
    names: Sequence[str] | None  # of the features
    masked: bool  # as PyG's masks do it: no edge or node is deleted, and messages or features go to zero
    undirected: bool  # the two directions of an edge are one unit
    symbols: Sequence[str] | None  # of the elements, where the nodes are atoms

    def label(self, node: int) -> str:
        return f"{self.symbols[node] if self.symbols else ''}{self.ids[node]}"


class EncodedSubgraph(Encoded):
    """What all kinds of unit share. A subclass's constructor ends by calling `_set_units`."""

    over: ClassVar[str]

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        self.subgraph, self.features, self.backbone = subgraph, features, subgraph.backbone
        self.network, self.abilities = self.backbone.network, self.backbone.abilities
        self.vectors = self.backbone.encode(features.x)  # [node, width]
        self.attention = (
            _TreeAttention(subgraph, features.ids, self._share_out) if self.abilities.shows_attention else None
        )
        self.removal = "With {} left blank" if features.average is None else "With {} set to the graph's average"
        self._fades_edges = False  # its gradients need weights on the edges

    @property
    def running_network(self) -> nn.Module:
        return self.backbone.body

    def on(self, network: nn.Module) -> Self:
        return type(self)(Subgraph(self.backbone.on(network), self.subgraph.neighbourhood), self.features)

    def path(self, maps: Maps) -> PathPlan:
        """Neighbours take over from a self-loop once their weight passes its share, so steps crowd down to it."""
        if not self._fades_edges:
            return PathPlan(points=16, budget=512)
        shares = [1 / (1 + torch.bincount(self.subgraph.edges[1], minlength=1).max().item())]
        for site, layer in self.subgraph.layers.items():
            source, target = layer.edges
            shares += maps[site].detach()[..., source == target].amin(dim=1).flatten().tolist()
        share = max(min(shares), 1e-30)
        pieces = min(1 + math.ceil(-math.log(share, _PIECE_RATIO)), _MOST_PIECES)
        # With the most pieces, they widen until they reach past the share.
        ratio = max(float(_PIECE_RATIO), share ** (-1 / (_MOST_PIECES - 2)))
        return PathPlan(cuts=(0.0, *(ratio**-power for power in reversed(range(pieces)))), budget=512)

    @abstractmethod
    def _share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """[position]: attention, from what runs along each pair (the centre's self-loop last) and ends at each node."""

    @property
    def _can_fade(self) -> bool:
        return self.abilities.weighs_edges or not self._fades_edges

    def _set_units(
        self, units: list[Unit], x: Tensor, baseline: Tensor, owners: Sequence[int] = (), protected: Sequence[int] = ()
    ) -> None:
        """Each position of `x` is a unit of its own, unless `owners` says otherwise."""
        abilities, subgraph = self.abilities, self.subgraph
        nouns = nouns_of(self.over, is_molecule=bool(self.features.symbols))
        names = [self._name(unit) for unit in units]
        self.layout = Layout(
            units, torch.tensor(owners or range(len(units))), protected=protected, nouns=nouns, names=names
        )
        self.inputs, self.baselines = (x,), (baseline,)
        if self.features.masked:
            self.removal = "With {} masked"

        self.refusals = refusals = {LAYER_METHODS: _NO_LAYERS}
        if not self._can_fade:
            refusals |= dict.fromkeys(GRADIENT_METHODS, _NO_EDGE_WEIGHTS)
        if not abilities.chains_attention:
            refusals |= dict.fromkeys(ROLLOUT_METHODS, _NO_ATTENTION)
        if not abilities.shows_attention or (abilities.only_pools and units[0].kind == "edge"):
            refusals["attention"] = _ONLY_POOLS if abilities.only_pools else _NO_ATTENTION

        # A rough count of what a copy keeps for its backward pass: its input, and each layer's messages and states.
        hidden = sum(len(weight) for weight in self.network.parameters() if weight.dim() == 2) + 64
        floats = 6 * x.numel() + 3 * self.vectors.numel() + 8 * hidden * (subgraph.edges.shape[1] + subgraph.node_count)
        self.chunk = rows_per_pass(floats, x.device) if abilities.batches else 1

    def _name(self, unit: Unit) -> str:
        """What a sentence calls it."""
        if unit.kind == "feature":
            return unit.label
        if self.features.symbols:
            return f"{'atom' if unit.kind == 'node' else 'bond'} {atoms_named(unit)}"
        return f"{unit.kind} {unit.label}"


class _Switched(EncodedSubgraph):
    """Its input is [copy, position]: a switch for each edge or node."""

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        vectors, by_pair = self._switched(inputs[0])
        if self.features.masked:
            return self.subgraph.run(vectors, masks=by_pair, probe=probe)
        if self._can_fade:
            return self.subgraph.run(vectors, weights=by_pair, probe=probe)
        # Where edges cannot fade, each unit is either there or deleted.
        keep = inputs[0].new_ones(len(inputs[0]), len(self.layout), dtype=torch.bool)
        keep[:, self.layout.owners] = inputs[0] > 0.5
        return self.run_keeping(keep, probe)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        if self.features.masked:
            return super().run_keeping(keep, probe)
        vectors, by_pair = self._switched(self.positions_kept(keep))
        return self.subgraph.run(vectors, keep=by_pair, probe=probe)

    @abstractmethod
    def _switched(self, switches: Tensor) -> tuple[Tensor, Tensor | None]:
        """The nodes' vectors [copy, node, width], and the edges' switches [copy, pair] if they have any."""

    def _edge_units(self) -> tuple[list[Unit], list[int]]:
        """The units, and each pair's. A repeated edge is one unit. Self-loops always stay, and are none."""
        if self.features.masked and not self.abilities.masks_edges:
            raise InputError("This network makes edges of its own, which cannot be masked. Use baseline=blank.")
        pairs = [tuple(pair) for pair in self.subgraph.pairs.T.tolist()]
        both_ways = {pair[::-1] for pair in pairs} & set(pairs) if self.features.undirected else set()
        merged = [tuple(sorted(pair)) if pair in both_ways else pair for pair in pairs]
        places = {pair: place for place, pair in enumerate(dict.fromkeys(merged))}
        units = [self._edge_unit(source, target, (source, target) in both_ways) for source, target in places]
        return units, [places[pair] for pair in merged]

    def _edge_unit(self, source: int, target: int, is_both_ways: bool) -> Unit:
        ids, label = self.features.ids, self.features.label
        arrow = "↔" if is_both_ways else "→"
        return Unit("edge", f"{label(source)} {arrow} {label(target)}", {"source": ids[source], "target": ids[target]})

    def _node_units(self) -> list[Unit]:
        return [Unit("node", self.features.label(at), {"node": node}) for at, node in enumerate(self.features.ids)]

    def _blended(self, shares: Tensor) -> Tensor:
        """[copy, node, width]: the first nodes lie `shares` [copy, first] of the way from their baseline."""
        average = self.features.average
        start = self.backbone.faded(self.vectors, 0) if average is None else self.backbone.encode(average)
        shares = functional.pad(shares.to(start.dtype), (0, len(self.vectors) - shares.shape[1]), value=1)
        return torch.lerp(start, self.vectors, shares[..., None])


class _EncodedEdges(_Switched):
    """An edge is deleted, masked, or swapped for one from an average node."""

    over = "edges"

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        super().__init__(subgraph, features)
        units, owners = self._edge_units()
        self._fades_edges = not features.masked
        self._average = self.backbone.encode(features.average) if features.average is not None and units else None
        if self._average is not None and not self._can_fade:
            raise InputError(f"Edges cannot be swapped for average ones: {_NO_EDGE_WEIGHTS}. Use baseline=blank.")
        if features.masked:
            self.baseline_name = "every message along an edge set to zero"
        elif features.average is None:
            self.baseline_name, self.removal = _ALONE[self.abilities.level], "Without {}"
        else:
            self.baseline_name = "every neighbour swapped for an average node"
            self.removal = "With an average neighbour in place of {}"
        x = features.x.new_ones(1, len(owners) or 1)
        if units:
            self._set_units(units, x, torch.zeros_like(x), owners)
        else:  # a result needs a unit, so the centre's self-loop is listed
            self._set_units([self._edge_unit(0, 0, features.undirected)], x, x, protected=[0])

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        if self._average is None or probe:  # attention is read at the real input, where no edge is swapped
            return super().run(inputs, probe)
        # The weight that a node's edges lose goes to an edge from an added, average node.
        (x,), wider = inputs, Subgraph(self.backbone, self.subgraph.neighbourhood.with_outsider())
        added = wider.pairs[0] == self.subgraph.node_count
        lost = x.new_zeros(len(x), self.subgraph.node_count).index_add(1, self.subgraph.pairs[1], 1 - x)
        weights = x.new_zeros(len(x), len(added))
        weights[:, ~added], weights[:, added] = x, lost[:, wider.pairs[1, added]]
        return wider.run(torch.cat([self.vectors, self._average[None]]).expand(len(x), -1, -1), weights=weights)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        return super().run_keeping(keep, probe) if self._average is None else self.run(self.inputs_keeping(keep), probe)

    def _switched(self, switches: Tensor) -> tuple[Tensor, Tensor]:
        return self.vectors.expand(len(switches), -1, -1), switches[:, : self.subgraph.pairs.shape[1]]

    def _share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_pair[: len(self.layout.owners)]


class _EncodedNodesAndEdges(_Switched):
    """A whole graph's edges, followed by each node's features."""

    over = "nodes_and_edges"

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        super().__init__(subgraph, features)
        edges, owners = self._edge_units()
        owners += range(len(edges), len(edges) + subgraph.node_count)
        self._fades_edges = not features.masked
        edge, node = ("a bond", "an atom") if features.symbols else ("an edge", "a node")
        self.removal = f"With {{}} switched off ({edge} is deleted, {node} left blank)"
        self.baseline_name = f"blank nodes and no {'messages' if features.masked else 'edges'}"
        x = features.x.new_ones(1, len(owners))
        self._set_units([*edges, *self._node_units()], x, torch.zeros_like(x), owners)

    def _switched(self, switches: Tensor) -> tuple[Tensor, Tensor]:
        pairs = self.subgraph.pairs.shape[1]
        return self._blended(switches[:, pairs:]), switches[:, :pairs]

    def _share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return torch.cat([by_pair[:-1], by_node])


class _EncodedNodes(_Switched):
    """A neighbour goes with all its edges. A centre cannot be deleted, so its unit is its own features.

    Every node of a whole graph is a centre, and so is every node under PyG's masks.
    """

    over = "nodes"

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        super().__init__(subgraph, features)
        self._fades_edges = self.abilities.level != "graph" and not features.masked
        self._centres = int((subgraph.neighbourhood.hops == 0).sum())
        kind = f"{'blank' if features.average is None else 'average'} features"
        if self._fades_edges:
            self.baseline_name, self.removal = f"{_ALONE[self.abilities.level]}, with {kind}", "Without {}"
        else:
            self.baseline_name = f"every node with {kind}"
        x = features.x.new_ones(1, subgraph.node_count)
        self._set_units(self._node_units(), x, torch.zeros_like(x))

    def _switched(self, switches: Tensor) -> tuple[Tensor, Tensor | None]:
        if not self._fades_edges:
            return self._blended(switches), None
        # An edge follows the switch of its source, but the centres' own edges stay.
        by_source = functional.pad(switches[:, self._centres :], (self._centres, 0), value=1)
        return self._blended(switches[:, : self._centres]), by_source[:, self.subgraph.pairs[0]]

    def _share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        return by_node

    def _name(self, unit: Unit) -> str:
        is_centre = self._fades_edges and unit.node in self.features.ids[: self._centres]
        return f"node {unit.label}'s own features" if is_centre else super()._name(unit)


class _EncodedFeatures(EncodedSubgraph):
    """A unit is one feature on all the nodes at once. Features that are blank on all of them are not listed."""

    over = "features"

    def __init__(self, subgraph: Subgraph, features: NodeFeatures) -> None:
        super().__init__(subgraph, features)
        # Codes have no blank, so it is their shares that fade.
        x = features.x.chunk(2, dim=1)[1] if self.abilities.codes else features.x
        self._columns = ((x != 0).any(dim=0) | ~x.any()).nonzero().flatten()
        by_feature = x[:, self._columns].T.contiguous()  # [feature, node]
        counts, are_own = (by_feature != 0).sum(dim=1).tolist(), (by_feature[:, 0] != 0).tolist()
        units = []
        for column, count, is_own in zip(self._columns.tolist(), counts, are_own, strict=True):
            name = features.names[column] if features.names else f"feature {column}"
            units.append(Unit("feature", name, {"feature": column, "nodes": count, "own": is_own}))
        self.baseline_name = "blank features" if features.average is None else "these features at the graph's average"
        start = torch.zeros_like(x[0]) if features.average is None else features.average
        self._set_units(units, by_feature[None], start[self._columns, None].expand(1, *by_feature.shape))

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        x = inputs[0].mT  # [copy, node, feature]
        if self.abilities.codes:
            codes = self.features.x.chunk(2, dim=1)[0].expand(len(x), -1, -1)
            return self.subgraph.run(torch.cat([codes, x], dim=-1), probe=probe)
        return self.subgraph.run(self.backbone.encode_some(x, self._columns, self.features.x.shape[1]), probe=probe)

    def inputs_keeping(self, keep: Tensor) -> tuple[Tensor, ...]:
        """A network that scales each node's features to sum to 1 does so again when some are blanked."""
        (x,) = super().inputs_keeping(keep)
        return (self.backbone.rescale(x.mT).mT if self.features.average is None else x,)

    def _share_out(self, by_pair: Tensor, by_node: Tensor) -> Tensor:
        """Attention does not see features, so a node's is shared among its features by their size."""
        return functional.normalize(self.inputs[0][0].abs(), p=1, dim=0).cpu().to(by_node.dtype) @ by_node


ENCODED_OVER = {kind.over: kind for kind in (_EncodedEdges, _EncodedNodesAndEdges, _EncodedNodes, _EncodedFeatures)}


class _TreeAttention:
    """Attention as it flows along the tree of edges that lead to the centres.

    Weights off the tree are left out: they do not reach a centre, and their own inputs are incomplete. The centres
    count alike, unless a pooling weighs them. The sums are taken on the CPU, since they may be in double precision.
    """

    def __init__(
        self, subgraph: Subgraph, ids: Sequence[NodeId], share_out: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        self._subgraph, self._ids, self._share_out = subgraph, ids, share_out
        self._hops = torch.from_numpy(subgraph.neighbourhood.hops)

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        """An edge gets its weight in the last layer that carries it to a centre; a node, the last weight on it."""
        layers, start = self._last_first(maps), self._start(maps)
        by_pair = [
            self._by_pair(layer, weights * (self._hops[layer.edges[1]] == hops))
            for hops, (layer, weights) in enumerate(layers)
        ]
        if len(layers) == len(maps):
            last, weights = layers[0]
            start = self._by_source(last, weights * start[last.edges[1]])
        return self._share_out(sum(by_pair, start.new_zeros(self._subgraph.pairs.shape[1] + 1)), start)

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        """Flow from the centres down to the inputs. An edge gets what runs along it, summed over the layers."""
        flow, by_pair = self._start(maps), []
        for layer, weights in self._last_first(maps):
            bypass = flow / 2 if layer.has_residual else torch.zeros_like(flow)
            along = (flow - bypass)[layer.edges[1]] * weights
            by_pair.append(self._by_pair(layer, along))
            flow = self._by_source(layer, along) + bypass
        return self._share_out(torch.stack(by_pair).sum(0), flow)

    def records(self, maps: Maps) -> list[EdgeAttention]:
        records = []
        for site, weights in maps.items():
            if site not in self._subgraph.layers:
                records.append(EdgeAttention(site.stack, self._ids, [WHOLE_GRAPH] * len(self._ids), weights.numpy()))
                continue
            edges = self._subgraph.layers[site].edges.cpu()
            on_tree = self._hops[edges[1]] < len(self._subgraph.layers) - site.layer
            source, target = ([self._ids[node] for node in ends] for ends in edges[:, on_tree].tolist())
            records.append(EdgeAttention(site.stack, source, target, weights[:, on_tree].numpy()))
        return records

    def _last_first(self, maps: Maps) -> list[tuple[AttentionLayer, Tensor]]:
        layers = reversed(self._subgraph.layers.items())
        return [(replace(layer, edges=layer.edges.cpu()), maps[site].cpu()) for site, layer in layers]

    def _start(self, maps: Maps) -> Tensor:
        """[node]: each one's weight in the output."""
        pools = [weights for site, weights in maps.items() if site not in self._subgraph.layers]
        centres = (self._hops == 0).to(next(iter(maps.values())).dtype)
        return pools[-1].cpu() if pools else centres / centres.sum()

    def _by_source(self, layer: AttentionLayer, values: Tensor) -> Tensor:
        return values.new_zeros(self._subgraph.node_count).index_add_(0, layer.edges[0], values)

    def _by_pair(self, layer: AttentionLayer, values: Tensor) -> Tensor:
        """[edge] -> [pair + 1], with the centre's self-loop last and other self-loops left out."""
        source, target = layer.edges
        count = self._subgraph.pairs.shape[1]
        listed = torch.searchsorted(edge_keys(self._subgraph.pairs.cpu()), edge_keys(layer.edges))
        pair = torch.where(source != target, listed, count)
        return values.new_zeros(count + 1).index_add_(0, pair, values * ((source != target) | (target == 0)))
