"""Running a network on many disjoint copies of one subgraph at once: around a node or a link, or a whole graph."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.probe import ATTENTION, HEAD_OUTPUT, Probe, Site
from heedmap.models.backbones.pyg.attention import attends, edit_attention, edit_pooling, has_residual, pooling_layers
from heedmap.models.backbones.pyg.backbone import PyGBackbone
from heedmap.models.backbones.pyg.calling import LINKS
from heedmap.models.backbones.pyg.edge_weights import EdgeWeights
from heedmap.models.backbones.pyg.replica import message_layers, replica
from heedmap.models.data.graphs.graph import edge_keys
from heedmap.models.data.graphs.neighbourhood import Neighbourhood

POOLING = "Pooling"


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    edges: Tensor  # [2, edge]: those that the layer really used, with its self-loops
    has_residual: bool


class Subgraph:
    """`GATConv` has no batch axis, so a batch is one graph made of disjoint copies of the neighbourhood."""

    def __init__(self, backbone: PyGBackbone, neighbourhood: Neighbourhood) -> None:
        self.backbone = backbone
        self.neighbourhood = neighbourhood
        self.node_count = len(neighbourhood.nodes)
        self.edges = torch.from_numpy(neighbourhood.edges).to(backbone.like.device)
        self.pairs = torch.from_numpy(neighbourhood.pairs).to(backbone.like.device)
        self.layers: dict[Site, AttentionLayer] = {}  # filled by the first pass that has a probe; pooling is not here
        self._values = backbone.tensors(neighbourhood.edge_values)
        self._keys = edge_keys(self.pairs)

    def run(
        self,
        encoded: Tensor,
        *,
        weights: Tensor | None = None,
        masks: Tensor | None = None,
        keep: Tensor | None = None,
        probe: Probe | None = None,
    ) -> Tensor:
        """[copy, node, width] -> [copy, column]: the output for the centre, the two centres' link or the graph.

        Each of these is [copy, pair]: `weights` fade edges away, `masks` scale only their messages, and `keep` really
        deletes them. A probe gets attention weights as [copy, head, edge], or a pooling's as [copy, head, node].
        """
        copies, abilities = len(encoded), self.backbone.abilities
        if copies > 1 and not abilities.batches:
            given = {"weights": weights, "masks": masks, "keep": keep}
            rows = [{name: own[at, None] for name, own in given.items() if own is not None} for at in range(copies)]
            return torch.cat([self.run(x[None], **row, probe=probe) for x, row in zip(encoded, rows, strict=True)])
        starts = torch.arange(copies, device=encoded.device) * self.node_count
        edges = (self.edges[:, None] + starts[:, None]).flatten(1)
        named = {name: torch.cat([rows] * copies) for name, rows in self._values.items()}
        if keep is not None:
            kept = self._by_edge(keep.float()).of(edges) > 0
            edges, named = edges[:, kept], {name: rows[kept] for name, rows in named.items()}
        if abilities.level == "link":
            named[LINKS] = torch.stack([starts, starts + 1])
        elif abilities.takes_batch:
            named["batch"] = torch.arange(copies, device=encoded.device).repeat_interleave(self.node_count)
        is_plain = weights is None and masks is None and probe is None
        body = self.backbone.body if is_plain else self._hooked(copies, weights, masks, probe)
        output = body(encoded.flatten(0, 1), edges, **named)
        return (output[:: self.node_count] if abilities.level == "node" else output).reshape(copies, -1)

    def _by_edge(self, values: Tensor) -> EdgeWeights:
        return EdgeWeights(values, self._keys, self.node_count)

    def _hooked(self, copies: int, weights: Tensor | None, masks: Tensor | None, probe: Probe | None) -> nn.Module:
        body, abilities = replica(self.backbone.body), self.backbone.abilities
        faded, masked = (None if values is None else self._by_edge(values) for values in (weights, masks))
        reader = probe and _Reader(self, probe, copies)
        for place, layer in enumerate(message_layers(body)):
            if place in abilities.pooling_places:
                if reader and attends(layer):
                    edit_attention(layer, lambda _layer, _edges, attention: reader.pooling(attention))
                continue
            edits = faded.apply_to(layer) if faded else []
            if masked:
                masked.scale_messages(layer)
            if reader and attends(layer):
                edits.append(reader.layer)
                if probe and probe.kind == HEAD_OUTPUT and abilities.batches:
                    layer.register_propagate_forward_hook(reader.head_outputs)
            if edits:
                edit_attention(layer, *edits)
        if reader and abilities.level == "graph":
            for pool in pooling_layers(body):
                edit_pooling(pool, reader.pooling)
        return body


class _Reader:
    """Hands a probe each layer's weights, copy by copy, and numbers the layers as they are called."""

    def __init__(self, subgraph: Subgraph, probe: Probe, copies: int) -> None:
        self._subgraph, self._probe, self._copies = subgraph, probe, copies
        self._calls: Counter[str] = Counter()

    def layer(self, layer: Any, edges: Tensor, attention: Tensor) -> Tensor:
        depth = self._next("Layer")
        site = Site(ATTENTION, f"Layer {depth + 1}", depth)
        # Self-loops come after all the copies' edges.
        by_copy = (edges[1] // self._subgraph.node_count).argsort(stable=True)
        first = edges[:, by_copy[: len(by_copy) // self._copies]]
        self._subgraph.layers.setdefault(site, AttentionLayer(first, has_residual(layer)))
        return self._probed(site, attention[by_copy])[by_copy.argsort()]

    def head_outputs(self, _layer: Any, _inputs: Any, gathered: Tensor) -> Tensor:
        """What each head has gathered at each node, [node, head, width], in the layer that was numbered last."""
        depth = self._calls["Layer"] - 1
        by_copy = gathered.reshape(self._copies, self._subgraph.node_count, -1, gathered.shape[-1])
        probed = self._probe(Site(HEAD_OUTPUT, f"Layer {depth + 1}", depth), by_copy.transpose(1, 2))
        return probed.transpose(1, 2).reshape(gathered.shape)

    def pooling(self, attention: Tensor) -> Tensor:
        count = self._next(POOLING)
        return self._probed(Site(ATTENTION, f"{POOLING} {count + 1}" if count else POOLING, count), attention)

    def _probed(self, site: Site, rows: Tensor) -> Tensor:
        by_copy = rows.unflatten(0, (self._copies, len(rows) // self._copies))
        return self._probe(site, by_copy.mT).mT.flatten(0, 1)

    def _next(self, kind: str) -> int:
        self._calls[kind] += 1
        return self._calls[kind] - 1
