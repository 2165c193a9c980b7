"""Attention along a node's computation tree: the last layer into the node, the one before into its neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.maps import EdgeAttention
from heedmap.attribution.problem import Head, Trace
from heedmap.models.backbones.pyg.engine import LayerAttention
from heedmap.models.data.graphs.graph import NodeId, edge_keys
from heedmap.models.tasks.graph.subjects import Subject


class TreeAttention:
    """Weights off the tree are left out: they do not reach the node, and their own inputs are incomplete."""

    head_axis = 1

    def __init__(self, subject: Subject, layers: Sequence[LayerAttention], trace: Trace, ids: Sequence[NodeId]) -> None:
        self._subject = subject
        self._layers = layers
        self._trace = trace
        self._ids = ids
        self._copies = subject.copies
        self._hops = torch.from_numpy(self._copies.field.hops).to(trace.scores.device)

    def trace(self) -> Trace:
        return self._trace

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        """An edge gets its weight in the last layer that carries it to the node; a node, the centre's weight on it."""
        by_pair = [
            self._by_pair(layer, weights * (self._hops[layer.edges[1]] == hops))
            for hops, (layer, weights) in enumerate(zip(self._layers[::-1], mixed[::-1], strict=True))
        ]
        last = self._layers[-1]
        return self._subject.share_out(
            torch.stack(by_pair).sum(0), self._by_source(last, mixed[-1] * (last.edges[1] == 0))
        )

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        """Flow from the node down to the inputs. An edge gets what runs along it, summed over the layers."""
        flow, by_pair = (self._hops == 0).to(mixed[0].dtype), []
        for layer, weights in zip(self._layers[::-1], mixed[::-1], strict=True):
            bypass = flow / 2 if layer.has_residual else torch.zeros_like(flow)
            along = (flow - bypass)[layer.edges[1]] * weights
            by_pair.append(self._by_pair(layer, along))
            flow = self._by_source(layer, along) + bypass
        return self._subject.share_out(torch.stack(by_pair).sum(0), flow)

    def records(self) -> list[EdgeAttention]:
        records = []
        for at, layer in enumerate(self._layers):
            on_tree = self._hops[layer.edges[1]] < len(self._layers) - at
            source, target = ([self._ids[node] for node in ends] for ends in layer.edges[:, on_tree].tolist())
            records.append(EdgeAttention(_name(at), source, target, layer.weights[on_tree].detach().T.cpu().numpy()))
        return records

    def heads(self) -> list[Head]:
        return [Head(_name(at), 0, head) for at, one in enumerate(self._layers) for head in range(one.weights.shape[1])]

    def least_self_attention(self) -> float:
        """The smallest weight that any head gives to a self-loop."""
        loops = torch.cat([one.weights.detach()[one.edges[0] == one.edges[1]].flatten() for one in self._layers])
        return functional.pad(loops, (0, 1), value=1.0).min().item()

    def _by_source(self, layer: LayerAttention, values: Tensor) -> Tensor:
        return values.new_zeros(self._copies.node_count).index_add_(0, layer.edges[0], values)

    def _by_pair(self, layer: LayerAttention, values: Tensor) -> Tensor:
        """[edge] -> [pair + 1], with the centre's self-loop last and other self-loops left out."""
        source, target = layer.edges
        count = self._copies.pairs.shape[1]
        at = torch.where(
            source == target, count, torch.searchsorted(edge_keys(self._copies.pairs), edge_keys(layer.edges))
        )
        return values.new_zeros(count + 1).index_add_(0, at, values * ((source != target) | (target == 0)))


def _name(layer: int) -> str:
    return f"Layer {layer + 1}"
