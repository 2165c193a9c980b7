"""Running a network on many disjoint copies of one node's subgraph at once."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from heedmap.attribution.probe import ATTENTION, Probe, Site
from heedmap.models.backbones.pyg.backbone import PyGBackbone
from heedmap.models.backbones.pyg.edge_weights import EdgeWeights
from heedmap.models.backbones.pyg.replica import ATTENTION_LAYERS, message_layers, stand_in
from heedmap.models.data.graphs.graph import edge_keys
from heedmap.models.data.graphs.neighbourhood import Neighbourhood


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
        self.layers: dict[Site, AttentionLayer] = {}  # filled by the first pass that has a probe
        self._values = backbone.tensors(neighbourhood.edge_values)
        self._keys = edge_keys(self.pairs)

    def run(
        self, encoded: Tensor, *, weights: Tensor | None = None, keep: Tensor | None = None, probe: Probe | None = None
    ) -> Tensor:
        """[copy, node, width] -> the centre's output [copy, column].

        `weights` [copy, pair] fade edges, and `keep` [copy, pair] really deletes them. A probe gets attention weights
        as [copy, head, edge].
        """
        starts = torch.arange(len(encoded), device=encoded.device) * self.node_count
        edges = (self.edges[:, None] + starts[:, None]).flatten(1)
        values = {name: torch.cat([rows] * len(encoded)) for name, rows in self._values.items()}
        if keep is not None:
            kept = EdgeWeights(keep.float(), self._keys, self.node_count).of(edges) > 0
            edges, values = edges[:, kept], {name: rows[kept] for name, rows in values.items()}
        body = self.backbone.body if weights is None and probe is None else self._hooked(len(encoded), weights, probe)
        return body(encoded.flatten(0, 1), edges, **values)[:: self.node_count].reshape(len(encoded), -1)

    def _hooked(self, copies: int, weights: Tensor | None, probe: Probe | None) -> nn.Module:
        depths = count()

        def probed(layer: MessagePassing, inputs: tuple[Any, ...], attention: Tensor) -> Tensor:
            assert probe is not None
            edges, depth = inputs[0], next(depths)
            site = Site(ATTENTION, f"Layer {depth + 1}", depth)
            by_copy = (edges[1] // self.node_count).argsort(stable=True)  # self-loops come after all the copies' edges
            self.layers.setdefault(site, AttentionLayer(edges[:, by_copy].chunk(copies, 1)[0], layer.res is not None))
            return probe(site, attention[by_copy].unflatten(0, (copies, -1)).mT).mT.flatten(0, 1)[by_copy.argsort()]

        body = stand_in(self.backbone.body)
        for layer in message_layers(body):
            if weights is not None:
                EdgeWeights(weights, self._keys, self.node_count).apply_to(layer)
            if probe is not None and isinstance(layer, ATTENTION_LAYERS):
                layer.register_edge_update_forward_hook(probed)
        return body
