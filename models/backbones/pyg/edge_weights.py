"""Edge weights for which 1 is the edge as it is and 0 is the edge deleted.

PyG's own edge masks scale messages and nothing else, so a masked edge keeps its share of the attention.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from heedmap.models.backbones.pyg.attention import EdgeEdit, attends
from heedmap.models.data.graphs.graph import edge_keys


class EdgeWeights:
    """One weight for each pair of ends in each copy of a neighbourhood. Self-loops stay at 1."""

    def __init__(self, weights: Tensor, keys: Tensor, node_count: int) -> None:  # [copy, pair], [pair] sorted
        self._weights = functional.pad(weights, (0, 1), value=1.0)
        self._keys = keys
        self._node_count = node_count

    def of(self, edge_index: Tensor) -> Tensor:
        """[edge]. Looked up by their ends, since layers drop, add and reorder edges."""
        keys = edge_keys(edge_index % self._node_count)
        at = torch.searchsorted(self._keys, keys)
        listed = functional.pad(self._keys, (0, 1), value=-1)[at] == keys
        return self._weights[edge_index[1] // self._node_count, torch.where(listed, at, -1)]

    def apply_to(self, layer: MessagePassing) -> list[EdgeEdit]:
        """`layer` must belong to a replica. What remains to be done to its attention weights is returned."""
        if attends(layer):
            if _adds_self_loops(layer) and layer.edge_dim and isinstance(layer.fill_value, str):
                layer.register_forward_pre_hook(self._fill_self_loops, with_kwargs=True)
            return [self._renormalise]
        if layer.aggr in ("add", "sum") and "edge_weight" in inspect.signature(layer.forward).parameters:
            layer.register_forward_pre_hook(self._pass_on, with_kwargs=True)
        else:
            self.scale_messages(layer, recount=layer.aggr == "mean")
        return []

    def _renormalise(self, layer: MessagePassing, edge_index: Tensor, attention: Tensor) -> Tensor:
        weights = self.of(edge_index)[:, None]
        tiny = torch.finfo(attention.dtype).tiny  # a self-loop's attention can round to zero, and be all that is left
        weighted = attention.clamp(min=tiny) * weights  # [edge, head]
        shares = weighted / self._totals(weighted, edge_index).clamp(min=tiny)
        # With no self-loop to take the attention over, a node's last edge fades out instead of keeping all of it.
        return shares if _adds_self_loops(layer) else shares * self._totals(weights, edge_index).clamp(max=1)

    def _fill_self_loops(self, layer: MessagePassing, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A self-loop takes the mean of the values on the edges into its node, among which a faded one counts less."""
        call = inspect.signature(layer.forward).bind(*args, **kwargs).arguments
        if (values := call.get("edge_attr")) is not None:
            source, target = edge_index = call["edge_index"]
            weights = (self.of(edge_index) * (source != target)).reshape(-1, *[1] * (values.dim() - 1))
            sums, counts = (
                scatter(rows, target, dim=0, dim_size=len(call["x"])) for rows in (values * weights, weights)
            )
            layer.fill_value = sums / counts.clamp(min=1)

    def _pass_on(self, layer: MessagePassing, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """Layers such as GCN take weights themselves, and work out degrees from them."""
        call = inspect.signature(layer.forward).bind(*args, **kwargs)
        given, weights = call.arguments.get("edge_weight"), self.of(call.arguments["edge_index"])
        call.arguments["edge_weight"] = weights if given is None else given * weights
        return call.args, call.kwargs

    def scale_messages(self, layer: MessagePassing, *, recount: bool = False) -> None:
        """As PyG's edge masks do. That deletes an edge from a sum, and with `recount`, from a mean."""
        seen: list[Tensor] = []

        def scale(layer: MessagePassing, inputs: Any, messages: Tensor) -> Tensor:
            edge_index = seen.pop()
            weights = self.of(edge_index)
            if recount:
                count = self._totals(torch.ones_like(weights), edge_index)
                weights = weights * count / self._totals(weights, edge_index).clamp(min=1)
            return messages * weights.reshape(-1, *[1] * (messages.dim() - 1))

        layer.register_propagate_forward_pre_hook(lambda _layer, inputs: seen.append(inputs[0]))
        layer.register_message_forward_hook(scale)

    def _totals(self, values: Tensor, edge_index: Tensor) -> Tensor:
        """For each edge, the sum of `values` over all the edges into its target."""
        nodes = len(self._weights) * self._node_count
        return scatter(values, edge_index[1], dim=0, dim_size=nodes).index_select(0, edge_index[1])


def _adds_self_loops(layer: MessagePassing) -> bool:
    return bool(getattr(layer, "add_self_loops", False))
