"""A graph network in the two parts that explanations run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heedmap.models.backbones.pyg.replica import message_layers, stand_in
from heedmap.models.networks.gat import GraphAttentionNetwork


@dataclass(frozen=True)
class Abilities:
    """What is exact for a network."""

    reach: int  # the hops from which anything can affect a node
    weighs_edges: bool = True  # an edge weight of 0 equals deleting the edge
    attends: bool = True  # it is a chain of attention layers
    edge_values: tuple[str, ...] = ()  # those of the graph that it is given, such as `edge_weight`


class PyGBackbone:
    """`encode` is linear and looks at one node at a time, and `body` is the rest."""

    def __init__(self, network: nn.Module, abilities: Abilities) -> None:
        self.network = network
        self.body = stand_in(network)
        self.abilities = abilities
        self.like = next(network.parameters())  # for its dtype and device

    def on(self, network: Any) -> Self:
        return type(self)(network, self.abilities)

    def tensors(self, edge_values: Mapping[str, NDArray[Any]]) -> dict[str, Tensor]:
        """Those that the network is given, as it takes them."""
        return {name: self.matched(torch.tensor(edge_values[name])) for name in self.abilities.edge_values}

    def matched(self, values: Tensor) -> Tensor:
        return values.to(self.like if values.is_floating_point() else self.like.device)

    def scale(self, raw: NDArray[Any]) -> Tensor:
        return torch.from_numpy(raw).to(self.like)

    def rescale(self, x: Tensor) -> Tensor:
        return x

    def encode(self, x: Tensor) -> Tensor:  # [..., feature]
        return x

    def encode_some(self, x: Tensor, columns: Tensor, feature_count: int) -> Tensor:
        """`encode` for features that are zero outside `columns`."""
        return x.new_zeros(*x.shape[:-1], feature_count).index_copy(-1, columns, x)


class GATBackbone(PyGBackbone):
    """Takes the first layer's projection out of the network, so that wide features are not copied for every step."""

    network: GraphAttentionNetwork

    def __init__(self, network: GraphAttentionNetwork, abilities: Abilities | None = None) -> None:
        super().__init__(network, abilities or Abilities(network.config.depth))
        first = message_layers(self.body)[0]
        projections = {name: layer for name, layer in first.named_children() if name.startswith("lin")}
        self._matrix = torch.cat([layer.weight for layer in projections.values()]).T  # [feature, width]
        for part, (name, layer) in enumerate(projections.items()):
            setattr(first, name, _Projected(part, len(projections), layer.bias))

    def scale(self, raw: NDArray[Any]) -> Tensor:
        return self.network.scale(super().scale(raw))

    def rescale(self, x: Tensor) -> Tensor:
        return self.network.rescale(x)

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
