"""Reading and changing the attention weights of PyG's layers. Every layer given here must belong to a replica."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import AttentionalAggregation, GATConv, GATv2Conv, MessagePassing, TransformerConv
from torch_geometric.nn.models.attentive_fp import GATEConv
from torch_geometric.utils import softmax

from heedmap.attribution.probe import Edit

EdgeEdit = Callable[[Any, Tensor, Tensor], Tensor]  # layer, its edges [2, edge], their weights [edge, head]


def attends(layer: nn.Module) -> bool:
    return isinstance(layer, GATConv | GATv2Conv | GATEConv) or _uses(layer, TransformerConv, "message")


def has_residual(layer: nn.Module) -> bool:
    return getattr(layer, "res", None) is not None or getattr(layer, "root_weight", False)


def pooling_layers(network: nn.Module) -> list[nn.Module]:
    """Those that weigh a graph's nodes, and not one node's messages."""
    inner = {id(layer.aggr_module) for layer in network.modules() if isinstance(layer, MessagePassing)}
    return [
        layer
        for layer in network.modules()
        if _uses(layer, AttentionalAggregation, "forward") and id(layer) not in inner
    ]


def edit_attention(layer: Any, *edits: EdgeEdit) -> None:
    """The edits apply in order, to weights that are on the path to the output."""

    def edited(edges: Tensor, weights: Tensor) -> Tensor:
        by_head = weights[:, None] if weights.dim() == 1 else weights
        for edit in edits:
            by_head = edit(layer, edges, by_head)
        return by_head.reshape(weights.shape)

    if not isinstance(layer, TransformerConv):
        layer.register_edge_update_forward_hook(lambda _layer, inputs, weights: edited(inputs[0], weights))
        return
    # This layer forms its weights and uses them in one step, so that step is done here instead.
    seen: list[Tensor] = []

    def message(
        query_i: Tensor, key_j: Tensor, value_j: Tensor, edge_attr: Any, index: Tensor, ptr: Any, size_i: Any
    ) -> Tensor:
        if layer.lin_edge is not None:
            edge_attr = layer.lin_edge(edge_attr).view(-1, layer.heads, layer.out_channels)
            key_j = key_j + edge_attr
        layer._alpha = softmax((query_i * key_j).sum(dim=-1) / math.sqrt(layer.out_channels), index, ptr, size_i)
        return (value_j if edge_attr is None else value_j + edge_attr) * edited(seen.pop(), layer._alpha)[..., None]

    layer.register_propagate_forward_pre_hook(lambda _layer, inputs: seen.append(inputs[0]))
    layer.message = message


def edit_pooling(layer: Any, edit: Edit) -> None:
    """`edit` gets [node, head]. A gate that is as wide as the features counts as one head for each."""

    def forward(x: Tensor, index: Any = None, ptr: Any = None, dim_size: Any = None, dim: int = -2) -> Tensor:
        by_graph = {"batch": index, "batch_size": dim_size}
        gate = layer.gate_nn(x) if layer.gate_mlp is None else layer.gate_mlp(x, **by_graph)
        if layer.mlp is not None:
            x = layer.mlp(x, **by_graph)
        elif layer.nn is not None:
            x = layer.nn(x)
        return layer.reduce(edit(softmax(gate, index, ptr, dim_size, dim)) * x, index, ptr, dim_size, dim)

    layer.forward = forward


def _uses(layer: nn.Module, kind: type, method: str) -> bool:
    """A subclass that has its own `method` would be changed by having it replaced."""
    return isinstance(layer, kind) and getattr(type(layer), method) is getattr(kind, method)
