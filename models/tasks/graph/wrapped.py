"""A user's own PyG network."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.pyg.backbone import Abilities, PyGBackbone
from heedmap.models.backbones.pyg.self_test import NOT_LOCAL, Trial, close, whole_output
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.pyg import FIELDS
from heedmap.models.readouts import Outputs
from heedmap.models.tasks.graph.encoded import NO_ATTENTION, NO_EDGE_WEIGHTS
from heedmap.models.tasks.graph.task import GraphTask


class WrappedGraphTask(GraphTask):
    """Features reach the network exactly as they are given, and so do the edge values that its `forward` takes."""

    def __init__(self, network: nn.Module, name: str, class_names: Sequence[str] | None, returns: str | None) -> None:
        parameters = inspect.signature(network.forward).parameters
        needed = [parameter.kind for parameter in parameters.values() if parameter.default is parameter.empty]
        takes_data = needed == [inspect.Parameter.POSITIONAL_OR_KEYWORD] and "edge_index" not in parameters
        super().__init__(name, _TakesData(network) if takes_data else network, {"class_names": ()})
        self._takes = None if takes_data else set(parameters)
        self._whole: tuple[Graph, Tensor] | None = None
        self._abilities: dict[object, Abilities] = {}  # by the names and shapes of the edge values
        with self.running(), torch.no_grad():
            trial = Trial(self.network, name)
            self.abilities = trial.abilities()
        self.outputs = _outputs(class_names, trial.whole.shape[1], returns or trial.returns)
        self.config = {"network": {"features": trial.graph.feature_count}}
        if not self.abilities.edge_values:
            self._abilities[()] = self.abilities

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

    def _backbone(self, graph: Graph) -> PyGBackbone:
        values = {name: rows for name, rows in graph.edge_values.items() if self._is_taken(name) and len(rows)}
        shapes = tuple((name, rows.shape[1:]) for name, rows in values.items())
        if shapes not in self._abilities:
            with torch.no_grad():
                self._abilities[shapes] = Trial(self.network, self.name, values).abilities()
        return PyGBackbone(self.network, self._abilities[shapes])

    @torch.no_grad()
    def _confirm(self, graph: Graph, given: Any, node: int, output: Tensor) -> None:
        """The whole graph is run as its owner would, with all that `given` holds, and again if the two then differ."""
        if self._whole and self._whole[0] is graph and close(output, self._whole[1][node].to(output)):
            return
        backbone = self._backbone(graph)
        others = {
            name: backbone.matched(value)
            for name, value in (given if isinstance(given, Data) else ())
            if isinstance(value, Tensor) and self._is_taken(name) and name not in (*FIELDS, *graph.edge_values)
        }
        self._whole = graph, whole_output(backbone, graph, **others).reshape(graph.node_count, -1)
        if not close(output, self._whole[1][node]):
            raise InputError(f"{self.name} {NOT_LOCAL}")

    def _is_taken(self, name: str) -> bool:
        return self._takes is None or name in self._takes


class _TakesData(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, edge_index: Tensor, **others: Tensor) -> Any:
        return self.network(Data(x=x, edge_index=edge_index, **others))


def _outputs(names: Sequence[str] | None, columns: int, returns: str) -> Outputs:
    count = 2 if columns == 1 and Outputs((), returns).compete else columns
    if names is None:
        return Outputs([str(index) for index in range(count)], returns)
    if isinstance(names, str) or not hasattr(names, "__len__") or not len({*map(str, names)}) == len(names) == count:
        raise InputError(f"The network has {count} classes, so class_names must list {count} different names.")
    return Outputs([str(name) for name in names], returns)
