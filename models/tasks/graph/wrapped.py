"""A user's own PyG network. What is offered for it is found by trial against its own output on a whole graph."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.pyg.engine import Abilities, Copies, EdgeTap, Engine
from heedmap.models.backbones.pyg.replica import message_layers, stand_in
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.neighbourhood import neighbourhood
from heedmap.models.tasks.graph.fit import Fit
from heedmap.models.tasks.graph.problem import NO_ATTENTION, NO_EDGE_WEIGHTS
from heedmap.models.tasks.graph.task import GraphTask

TRIAL_NODES, TRIAL_EDGES, TRIAL_CENTRES = 60, 150, 6
TOLERANCE = 2e-4  # of the logits' size
NOT_LOCAL = (
    "gives a node another output on its neighbourhood than on the whole graph, so its explanations would be wrong. "
    "Pooling, normalising over the graph, sampling and reversed flow are not supported."
)


class WrappedGraphTask(GraphTask):
    """Features reach the network exactly as they are given."""

    def __init__(self, network: nn.Module, name: str, class_names: Sequence[str] | None) -> None:
        super().__init__(name, network, {"class_names": ()})
        self._whole: tuple[Graph, object, Tensor] | None = None
        with self.running(), torch.no_grad():
            trial = _Trial(network, name)
            self.abilities = trial.abilities()
        self.class_names = _checked_names(class_names, trial.class_count)
        self.config = {"class_names": self.class_names, "network": {"features": trial.graph.feature_count}}

    @property
    def limits(self) -> list[str]:
        """What is not offered for this network, and why."""
        lacking = (
            (
                self.abilities.weighs_edges,
                f"Over edges and nodes, only occlusion and shapley apply: {NO_EDGE_WEIGHTS}.",
            ),
            (self.abilities.attends, f"The attention methods and head experiments do not apply: {NO_ATTENTION}."),
        )
        return [text for able, text in lacking if not able]

    def _engine(self, network: nn.Module) -> Engine:
        return Engine(network, self.abilities)

    def _confirm(self, fit: Fit, node: int, logits: Tensor) -> None:
        """The whole graph is run once, and again only when it or the weights seem to have changed."""
        graph, engine = fit.graph, self._engine(self.network)
        marks = [(id(one), one._version) for one in self.network.parameters()], logits.dtype, logits.device
        if self._whole and self._whole[:2] == (graph, marks) and _close(logits, self._whole[2][node]):
            return
        with torch.no_grad():
            self._whole = graph, marks, engine.logits(_output(engine.body, graph, engine.like))
        if not _close(logits, self._whole[2][node]):
            raise InputError(f"{self.name} {NOT_LOCAL}")


def on_tensors(network: nn.Module) -> nn.Module:
    """The network as one that is called with `x, edge_index`."""
    parameters = inspect.signature(network.forward).parameters
    needed = [one.kind for one in parameters.values() if one.default is one.empty]
    takes_data = needed == [inspect.Parameter.POSITIONAL_OR_KEYWORD] and "edge_index" not in parameters
    return _TakesData(network) if takes_data else network


class _TakesData(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        return self.network(Data(x=x, edge_index=edge_index))


class _Trial:
    """The network on a small random graph that has one-way edges, a self-loop and a repeated edge."""

    def __init__(self, network: nn.Module, name: str) -> None:
        self.network, self.name = network, name
        self.random = np.random.default_rng(0)
        self.like = next(network.parameters())
        self.graph, output, self.calls = self._first_run()
        values = output.reshape(TRIAL_NODES, -1)
        shares = values.shape[1] == 1 or _close(values.sum(dim=1), torch.ones_like(values[:, 0]))
        self.base = Abilities(self.calls, gives_probabilities=shares and bool(((values >= 0) & (values <= 1)).all()))
        self.whole = Engine(network, self.base).logits(output)
        self.class_count = self.whole.shape[1]

    def abilities(self) -> Abilities:
        # A layer that divides by degrees, as GCN does, also feels the edges one hop further out.
        reach = next((reach for reach in (self.calls, self.calls + 1) if self._is_exact(reach)), None)
        if reach is None:
            raise InputError(f"{self.name} {NOT_LOCAL}")
        copies, x = self._copies(np.bincount(self.graph.edges[1]).argmax(), reach)
        weighs = self._weights_delete(copies, x)
        tap = EdgeTap()
        copies.logits(x[None], tap=tap)
        chained = len(tap.layers) == self.calls == reach and not self._is_exact(reach - 1, TOLERANCE / 100)
        return replace(self.base, reach=reach, weighs_edges=weighs, attends=weighs and chained)

    def _first_run(self) -> tuple[Graph, Tensor, int]:
        """A network does not say how many features it takes, so the widths of its weights are tried in turn."""
        edges = self.random.integers(TRIAL_NODES, size=(2, TRIAL_EDGES))
        edges = np.concatenate([edges, edges[:, :1], edges[[1, 1], :1]], axis=1)
        matrices = [weight for weight in self.network.parameters() if weight.dim() > 1]
        causes = []
        for width in dict.fromkeys(weight.shape[axis] for axis in (-1, -2) for weight in matrices):
            graph = Graph(name="trial", features=3 * self.random.normal(size=(TRIAL_NODES, width)), edges=edges)
            counted, calls = stand_in(self.network), list[None]()
            for layer in message_layers(counted):
                layer.register_propagate_forward_pre_hook(lambda *_, calls=calls: calls.append(None))
            try:
                output = _output(counted, graph, self.like)
            except Exception as error:  # the user's own code may raise anything
                causes.append(" ".join(str(error).split())[:150])
                continue
            if not isinstance(output, Tensor) or output.shape[:1] != (TRIAL_NODES,) or output.dim() > 2:
                raise InputError(f"{self.name} must return one tensor, with a row of class scores for each node.")
            return graph, output, len(calls)
        cause = causes[0] if causes else "it has no weights"
        raise InputError(f"{self.name} cannot be run on x and edge_index alone ({cause}). Give it such a forward.")

    def _copies(self, centre: Any, reach: int) -> tuple[Copies, Tensor]:
        field = neighbourhood(self.graph, np.array([centre]), reach)
        x = torch.from_numpy(self.graph.features[field.nodes]).to(self.like)
        return Copies(Engine(self.network, self.base), field), x

    def _is_exact(self, reach: int, tolerance: float = TOLERANCE) -> bool:
        """The neighbourhood, run beside an unlike copy of itself, gives what the whole graph gives."""
        for centre in self.graph.edges[1, :TRIAL_CENTRES]:
            copies, x = self._copies(centre, reach)
            if not _close(copies.logits(torch.stack([1 - x, x]))[1], self.whole[centre], tolerance):
                return False
        return True

    def _weights_delete(self, copies: Copies, x: Tensor) -> bool:
        keep = torch.from_numpy(self.random.random((8, copies.pairs.shape[1])) < np.linspace(0, 1, 8)[:, None])
        keep, x = keep.to(x.device), x.expand(len(keep), -1, -1)
        try:
            faded = copies.logits(x, weights=keep.to(x.dtype))
        except (RuntimeError, TypeError, LookupError):  # a layer whose messages are not one for each edge
            return False
        return _close(faded, copies.logits(x, keep=keep))


def _output(network: nn.Module, graph: Graph, like: Tensor) -> Any:
    return network(torch.tensor(graph.features).to(like), torch.tensor(graph.edges, device=like.device))


def _close(found: Tensor, wanted: Tensor, tolerance: float = TOLERANCE) -> bool:
    return bool((found - wanted).abs().max() <= tolerance * wanted.abs().max().clamp(min=1))


def _checked_names(names: Sequence[str] | None, count: int) -> list[str]:
    if names is None:
        return [str(at) for at in range(count)]
    if isinstance(names, str) or not hasattr(names, "__len__") or not len({*map(str, names)}) == len(names) == count:
        raise InputError(f"The network has {count} classes, so class_names must list {count} different names.")
    return [str(name) for name in names]
