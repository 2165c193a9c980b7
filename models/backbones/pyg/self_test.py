"""What is exact for a user's own PyG network, found by trial against its own output on a whole graph."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.models.backbones.pyg.backbone import Abilities, PyGBackbone
from heedmap.models.backbones.pyg.replica import message_layers
from heedmap.models.backbones.pyg.subgraph import Subgraph
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.neighbourhood import neighbourhood

NODES, EDGES, CENTRES = 60, 150, 6
TOLERANCE = 2e-4  # of the outputs' size
NOT_LOCAL = (
    "gives a node another output on its neighbourhood than on the whole graph, so its explanations would be wrong. "
    "Pooling, normalising over the graph, sampling, reversed flow, and reading anything but x, edge_index, edge_weight "
    "and edge_attr are not supported."
)

EdgeValues = Mapping[str, NDArray[Any]]


class Trial:
    """The network on a small random graph that has one-way edges, a self-loop and a repeated edge.

    Its edges draw their values from `edge_values`. With None, the network is given whichever it cannot run without.
    """

    def __init__(self, network: nn.Module, name: str, edge_values: EdgeValues | None = None) -> None:
        self.network, self.name = network, name
        self.random = np.random.default_rng(0)
        self.graph, self.whole, self.calls = self._first_run(edge_values)
        self.backbone = PyGBackbone(network, Abilities(self.calls, edge_values=tuple(self.graph.edge_values)))

    @property
    def returns(self) -> str:
        """What the outputs seem to be. Log-probabilities serve as logits."""
        if ((self.whole < 0) | (self.whole > 1)).any():
            return "logits"
        sums = self.whole.sum(dim=1)
        return (
            "probabilities" if self.whole.shape[1] == 1 or close(sums, torch.ones_like(sums)) else "label_probabilities"
        )

    def abilities(self) -> Abilities:
        # A layer that divides by degrees, as GCN does, also feels the edges one hop further out.
        reach = next((reach for reach in (self.calls, self.calls + 1) if self._is_exact(reach)), None)
        if reach is None:
            raise InputError(f"{self.name} {NOT_LOCAL}")
        subgraph, x = self._subgraph(np.bincount(self.graph.edges[1]).argmax(), reach)
        weighs = self._weights_delete(subgraph, x)
        subgraph.run(x[None], probe=Probe())
        chained = len(subgraph.layers) == self.calls == reach and not self._is_exact(reach - 1, TOLERANCE / 100)
        return replace(self.backbone.abilities, reach=reach, weighs_edges=weighs, attends=weighs and chained)

    def _first_run(self, edge_values: EdgeValues | None) -> tuple[Graph, Tensor, int]:
        causes = []
        for graph in self._graphs(edge_values):
            backbone = PyGBackbone(self.network, Abilities(0, edge_values=tuple(graph.edge_values)))
            calls: list[None] = []
            for layer in message_layers(backbone.body):
                layer.register_propagate_forward_pre_hook(lambda *_, calls=calls: calls.append(None))
            try:
                output = whole_output(backbone, graph)
            except Exception as error:  # the user's own code may raise anything
                causes.append(" ".join(str(error).split())[:150])
                continue
            if not isinstance(output, Tensor) or output.shape[:1] != (NODES,) or output.dim() > 2:
                raise InputError(f"{self.name} must return one tensor, with a row of class scores for each node.")
            return graph, output.reshape(NODES, -1), len(calls)
        given = " and ".join(["x", "edge_index", *(edge_values or ())])
        cause = causes[0] if causes else "it has no weights"
        raise InputError(f"{self.name} cannot be run on {given} alone ({cause}). Give it such a forward.")

    def _graphs(self, edge_values: EdgeValues | None) -> Iterator[Graph]:
        """A network does not say how many features it takes, so the widths of its weights are tried in turn."""
        edges = self.random.integers(NODES, size=(2, EDGES))
        edges = np.concatenate([edges, edges[:, :1], edges[[1, 1], :1]], axis=1)
        matrices = [weight for weight in self.network.parameters() if weight.dim() > 1]
        widths = list(dict.fromkeys(weight.shape[axis] for axis in (-1, -2) for weight in matrices))
        choices = [edge_values or {}]
        if edge_values is None:
            choices += [{"edge_weight": self.random.random(9)}]
            choices += [{"edge_attr": self.random.random((9, width))} for width in widths]
        for examples in choices:
            values = {name: self.random.choice(rows, edges.shape[1]) for name, rows in examples.items()}
            for width in widths:
                features = 3 * self.random.normal(size=(NODES, width))
                yield Graph(name="trial", features=features, edges=edges, edge_values=values)

    def _subgraph(self, centre: Any, reach: int) -> tuple[Subgraph, Tensor]:
        around = neighbourhood(self.graph, np.array([centre]), reach)
        return Subgraph(self.backbone, around), self.backbone.scale(self.graph.features[around.nodes])

    def _is_exact(self, reach: int, tolerance: float = TOLERANCE) -> bool:
        """The neighbourhood, run beside an unlike copy of itself, gives what the whole graph gives."""
        for centre in self.graph.edges[1, :CENTRES]:
            subgraph, x = self._subgraph(centre, reach)
            if not close(subgraph.run(torch.stack([1 - x, x]))[1], self.whole[centre], tolerance):
                return False
        return True

    def _weights_delete(self, subgraph: Subgraph, x: Tensor) -> bool:
        keep = torch.from_numpy(self.random.random((8, subgraph.pairs.shape[1])) < np.linspace(0, 1, 8)[:, None])
        keep, x = keep.to(x.device), x.expand(len(keep), -1, -1)
        try:
            faded = subgraph.run(x, weights=keep.to(x.dtype))
        except (RuntimeError, TypeError, LookupError):  # a layer whose messages are not one for each edge
            return False
        return close(faded, subgraph.run(x, keep=keep))


def whole_output(backbone: PyGBackbone, graph: Graph, **others: Tensor) -> Any:
    x, edges = torch.tensor(graph.features).to(backbone.like), torch.tensor(graph.edges, device=backbone.like.device)
    return backbone.body(x, edges, **backbone.tensors(graph.edge_values), **others)


def close(ours: Tensor, own: Tensor, tolerance: float = TOLERANCE) -> bool:
    """Probabilities are compared as logarithms, since they may all be tiny."""
    if all(((values > 0) & (values <= 1)).all() for values in (ours, own)):
        ours, own = ours.log(), own.log()
    return bool((ours - own).abs().max() <= tolerance * own.abs().max().clamp(min=1))
