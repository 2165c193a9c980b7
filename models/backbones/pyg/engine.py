"""Running a network on many disjoint copies of one node's neighbourhood at once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import MessagePassing

from heedmap.models.backbones.pyg.edge_weights import EdgeWeights
from heedmap.models.backbones.pyg.replica import ATTENTION_LAYERS, message_layers, stand_in
from heedmap.models.data.graphs.graph import edge_keys
from heedmap.models.data.graphs.neighbourhood import Neighbourhood
from heedmap.models.networks.gat import GraphAttentionNetwork


@dataclass(frozen=True)
class Abilities:
    """What is exact for a network."""

    reach: int  # the hops from which anything can affect a node
    weighs_edges: bool = True  # an edge weight of 0 equals deleting the edge
    attends: bool = True  # it is a chain of attention layers
    gives_probabilities: bool = False  # and not logits or their log-softmax


class Engine:
    """A network in two parts: `encode`, which is linear and looks at one node at a time, and `body`, the rest."""

    def __init__(self, network: nn.Module, abilities: Abilities) -> None:
        self.body = stand_in(network)
        self.abilities = abilities
        self.like = next(network.parameters())  # for its dtype and device

    def scale(self, raw: Tensor) -> Tensor:
        return raw

    def rescale(self, x: Tensor) -> Tensor:
        return x

    def encode(self, x: Tensor) -> Tensor:  # [..., feature]
        return x

    def encode_some(self, x: Tensor, columns: Tensor, feature_count: int) -> Tensor:
        """`encode` for features that are zero outside `columns`."""
        return x.new_zeros(*x.shape[:-1], feature_count).index_copy(-1, columns, x)

    def logits(self, output: Tensor) -> Tensor:
        """The network's output [node, ...] as logits [node, class]. One column is the second class of two."""
        output = output.reshape(len(output), -1)
        if self.abilities.gives_probabilities:
            both = torch.cat([1 - output, output], dim=1) if output.shape[1] == 1 else output
            return both.clamp(min=torch.finfo(output.dtype).tiny).log()
        return functional.pad(output, (1, 0)) if output.shape[1] == 1 else output


class OwnEngine(Engine):
    """Takes the first layer's projection out of the network, so that wide features are not copied for every step."""

    def __init__(self, network: GraphAttentionNetwork) -> None:
        super().__init__(network, Abilities(network.config.depth))
        self._network = network
        first = message_layers(self.body)[0]
        projections = {name: one for name, one in first.named_children() if name.startswith("lin")}
        self._matrix = torch.cat([one.weight for one in projections.values()]).T  # [feature, width]
        for at, (name, one) in enumerate(projections.items()):
            setattr(first, name, _Projected(at, len(projections), one.bias))

    def scale(self, raw: Tensor) -> Tensor:
        return self._network.scale(raw)

    def rescale(self, x: Tensor) -> Tensor:
        return self._network.rescale(x)

    def encode(self, x: Tensor) -> Tensor:
        return x @ self._matrix

    def encode_some(self, x: Tensor, columns: Tensor, feature_count: int) -> Tensor:
        return x @ self._matrix[columns]


class _Projected(nn.Module):
    """In place of a linear layer whose product is already part of its input."""

    def __init__(self, part: int, parts: int, bias: Tensor | None) -> None:
        super().__init__()
        self.part, self.parts, self.bias = part, parts, bias

    def forward(self, x: Tensor) -> Tensor:
        product = x.chunk(self.parts, dim=-1)[self.part].contiguous()
        return product if self.bias is None else product + self.bias


@dataclass(frozen=True, eq=False)
class LayerAttention:
    edges: Tensor  # [2, edge]: those that the layer really used, with its self-loops
    weights: Tensor  # [edge, head], on the path to the output
    has_residual: bool


class EdgeTap:
    """Made for one pass. With `keep` ([copy, head] booleans) it switches heads off, and otherwise records them."""

    def __init__(self, keep: Tensor | None = None) -> None:
        self.keep = keep
        self.layers: list[LayerAttention] = []
        self._heads_seen = 0

    def apply_to(self, layer: MessagePassing, node_count: int) -> None:
        def tap(layer: MessagePassing, inputs: tuple[Any, ...], weights: Tensor) -> Tensor:
            if self.keep is None:
                self.layers.append(LayerAttention(inputs[0], weights, layer.res is not None))
                return weights
            first, self._heads_seen = self._heads_seen, self._heads_seen + weights.shape[1]
            return weights * self.keep[inputs[0][1] // node_count, first : self._heads_seen]

        if isinstance(layer, ATTENTION_LAYERS):
            layer.register_edge_update_forward_hook(tap)


class Copies:
    """`GATConv` has no batch axis, so a batch is one graph made of disjoint copies of the neighbourhood."""

    def __init__(self, engine: Engine, field: Neighbourhood) -> None:
        self.engine = engine
        self.field = field
        self.node_count = len(field.nodes)
        self.edges = torch.from_numpy(field.edges).to(engine.like.device)
        self.pairs = torch.from_numpy(field.pairs).to(engine.like.device)
        self._keys = edge_keys(self.pairs)

    def logits(
        self, encoded: Tensor, *, weights: Tensor | None = None, keep: Tensor | None = None, tap: EdgeTap | None = None
    ) -> Tensor:
        """[copy, node, width] -> the centre's logits [copy, class].

        `weights` [copy, pair] fade edges, and `keep` [copy, pair] really deletes them.
        """
        starts = torch.arange(len(encoded), device=encoded.device) * self.node_count
        edges = (self.edges[:, None] + starts[:, None]).flatten(1)
        if keep is not None:
            edges = edges[:, EdgeWeights(keep.float(), self._keys, self.node_count).of(edges) > 0]
        body = self.engine.body if weights is None and tap is None else self._hooked(weights, tap)
        return self.engine.logits(body(encoded.flatten(0, 1), edges)[:: self.node_count])

    def _hooked(self, weights: Tensor | None, tap: EdgeTap | None) -> nn.Module:
        body = stand_in(self.engine.body)
        for layer in message_layers(body):
            if weights is not None:
                EdgeWeights(weights, self._keys, self.node_count).apply_to(layer)
            if tap is not None:
                tap.apply_to(layer, self.node_count)
        return body
