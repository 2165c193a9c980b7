"""A user's own PyG network, at any of the three levels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import from_rdmol

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.pyg.backbone import Abilities, PyGBackbone
from heedmap.models.backbones.pyg.calling import LINKS, callable_network, embedding_tables
from heedmap.models.backbones.pyg.self_test import NOT_LOCAL, CannotRun, Trial, close, whole_output
from heedmap.models.data.graphs.graph import Graph, edge_keys
from heedmap.models.data.graphs.pyg import FIELDS
from heedmap.models.readouts import Outputs
from heedmap.models.tasks.graph.base import PyGTask, Query
from heedmap.models.tasks.graph.encoded import NO_ATTENTION, NO_EDGE_WEIGHTS
from heedmap.models.tasks.graph.task import GraphTask
from heedmap.models.tasks.link.task import CLASSES, LinkTask
from heedmap.models.tasks.whole_graph.sources import graph_in
from heedmap.models.tasks.whole_graph.task import WholeGraphTask

Featuriser = Callable[[str], Data]

ONE_NUMBER = (
    '{} gives one number, which is read as the {} of class 1. If it is a value, wrap it with returns="values"; '
    "otherwise pass class_names."
)
PYG_FEATURES = (
    "Atoms and bonds were encoded by PyG's from_smiles. If it was trained on others, wrap it with featuriser=."
)


class _Wrapped(PyGTask):
    """Features reach the network exactly as they are given, and so do the edge values that its `forward` takes."""

    def __init__(self, network: nn.Module, name: str, class_names: Sequence[str] | None, returns: str | None) -> None:
        adapted, self._takes = callable_network(network, name, self.level)
        if not (weights := list(network.parameters())) or any(map(nn.parameter.is_lazy, weights)):
            raise InputError(f"{name} has no weights yet. Train it, or run it once, before wrapping it.")
        stated = {"returns": returns} if returns else {}
        super().__init__(name, adapted, {"class_names": (), "network": {"features": None}, **stated})
        self._class_names, self._returns = class_names, returns
        self._abilities: dict[object, Abilities] = {}  # by the shapes of what the network is given
        self.abilities = Abilities(level=self.level, takes_batch=self.level == "graph" and self._is_taken("batch"))
        self._calling = self.abilities
        with self.running():
            self._try_at_random()

    @property
    def limits(self) -> list[str]:
        """What is not offered for this network, and why."""
        abilities, faded = self.abilities, "edges" if self.level == "graph" else "edges and nodes"
        methods = "Rollout does" if abilities.shows_attention else "The attention methods and head experiments do"
        lacking = (
            (abilities.weighs_edges, f"Over {faded}, only occlusion and shapley apply: {NO_EDGE_WEIGHTS}."),
            (abilities.attends, f"{methods} not apply: {NO_ATTENTION}."),
        )
        return [text for able, text in lacking if not able]

    def _try_at_random(self) -> None:
        trial = self._tried()
        self.config = {"network": {"features": trial.graph.feature_count}}
        if not self.abilities.edge_values:
            self._abilities[()] = self.abilities

    @torch.no_grad()
    def _tried(self, *examples: Any) -> Trial:
        trial = Trial(self.network, self.name, self._calling, *examples)
        self.abilities = trial.abilities()
        if not self.outputs.names:
            self.outputs = self._outputs(trial.whole.shape[1], self._returns or trial.returns)
        return trial

    def _outputs(self, columns: int, returns: str) -> Outputs:
        names, count = self._class_names, 2 if columns == 1 and Outputs((), returns).compete else columns
        if names is None:
            return Outputs(self._unnamed(count, columns, returns), returns)
        if (
            isinstance(names, str)
            or not hasattr(names, "__len__")
            or not len({*map(str, names)}) == len(names) == count
        ):
            raise InputError(f"The network has {count} classes, so class_names must list {count} different names.")
        return Outputs([str(name) for name in names], returns)

    def _unnamed(self, count: int, columns: int, returns: str) -> Sequence[str]:
        return [str(index) for index in range(count)]

    def _backbone(self, graph: Graph) -> PyGBackbone:
        values = {name: rows for name, rows in graph.edge_values.items() if self._is_taken(name) and len(rows)}
        shapes = tuple((name, rows.shape[1:]) for name, rows in values.items())
        if shapes not in self._abilities:
            self._tried(values)
            self._abilities[shapes] = self.abilities
        return PyGBackbone(self.network, self._abilities[shapes])

    def _others(self, query: Query) -> dict[str, Tensor]:
        """What the user's `Data` holds for the network besides the graph itself."""
        own = (*FIELDS, *query.aligned.graph.edge_values, LINKS, "batch", "ptr")
        return {
            name: query.subgraph.backbone.matched(value)
            for name, value in (query.given if isinstance(query.given, Data) else ())
            if isinstance(value, Tensor) and self._is_taken(name) and name not in own
        }

    def _require_same(self, output: Tensor, whole: Tensor) -> None:
        if not close(output, whole.reshape(-1)):
            raise InputError(f"{self.name} {NOT_LOCAL.format(level=self.level)}")

    def _is_taken(self, name: str) -> bool:
        return self._takes is None or name in self._takes


class WrappedGraphTask(_Wrapped, GraphTask):
    _whole: tuple[Graph, Tensor] | None = None

    @torch.no_grad()
    def _confirm(self, query: Query, output: Tensor) -> None:
        """The whole graph is run as its owner would, with all that it holds, and again if the two then differ."""
        graph, node = query.aligned.graph, int(query.subgraph.neighbourhood.nodes[0])
        if self._whole and self._whole[0] is graph and close(output, self._whole[1][node].to(output)):
            return
        whole = whole_output(query.subgraph.backbone, graph, **self._others(query))
        self._whole = graph, whole.reshape(graph.node_count, -1)
        self._require_same(output, self._whole[1][node])


class WrappedLinkTask(_Wrapped, LinkTask):
    _confirmed: Graph | None = None

    def _unnamed(self, count: int, columns: int, returns: str) -> Sequence[str]:
        if columns == 1:
            return CLASSES if count == 2 else ["value" if returns == "values" else "link"]
        return super()._unnamed(count, columns, returns)

    @torch.no_grad()
    def _confirm(self, query: Query, output: Tensor) -> None:
        """Once for each graph, since hiding another edge changes the whole graph's pass."""
        graph, ends = query.aligned.graph, query.subgraph.neighbourhood.nodes[:2]
        if self._confirmed is not graph:
            kept = ~np.isin(edge_keys(graph.edges), edge_keys(np.stack([ends, ends[::-1]])))
            values = {name: rows[kept] for name, rows in graph.edge_values.items()}
            rest = replace(graph, edges=graph.edges[:, kept], edge_values=values)
            # Two links, since a decoder that squeezes its output may not take one.
            whole = whole_output(query.subgraph.backbone, rest, np.stack([ends, ends], 1), **self._others(query))
            self._require_same(output, whole[0])
            self._confirmed = graph


class WrappedWholeGraphTask(_Wrapped, WholeGraphTask):
    """It is tried on the features of the first graph that it is given, since they may be codes and not numbers."""

    featuriser: Featuriser | None = None
    reads_smiles = True

    def _try_at_random(self) -> None:
        with suppress(CannotRun):
            self._tried()

    def _unnamed(self, count: int, columns: int, returns: str) -> Sequence[str]:
        if columns == 1 and self._returns is None:
            self.cautions.append(ONE_NUMBER.format(self.name, "logit" if returns == "logits" else "probability"))
        return ["value"] if count == 1 and returns == "values" else super()._unnamed(count, columns, returns)

    def _backbone(self, graph: Graph) -> PyGBackbone:
        values = {name: rows for name, rows in graph.edge_values.items() if self._is_taken(name)}
        shapes = (graph.feature_count, *((name, rows.shape[1:], rows.dtype) for name, rows in values.items()))
        if shapes in self._abilities:
            return PyGBackbone(self.network, self._abilities[shapes])
        examples = {
            name: rows if len(rows) else np.zeros((1, *rows.shape[1:]), rows.dtype) for name, rows in values.items()
        }
        self._tried(examples, graph.features)
        # Among nodes that are all alike, a wrong weight on an edge may change nothing, and so pass unnoticed.
        if len(np.unique(graph.features, axis=0)) > 1:
            self._abilities[shapes] = self.abilities
        return PyGBackbone(self.network, self.abilities)

    def _featurised(self, molecule: Any, smiles: str) -> Graph:
        if self.featuriser:
            if not isinstance(data := self.featuriser(smiles), Data):
                raise InputError(f"featuriser must return a PyG Data object, not {type(data).__name__}.")
            return graph_in(data, smiles)
        try:
            data = from_rdmol(molecule)
        except ValueError as error:
            raise InputError(f"PyG's from_smiles cannot encode this molecule ({error}). Pass featuriser=.") from None
        if not embedding_tables(self.network):
            data.edge_attr = data.edge_attr.float()
        return replace(graph_in(data, smiles), notes=[PYG_FEATURES])

    @torch.no_grad()
    def _confirm(self, query: Query, output: Tensor) -> None:
        if others := self._others(query):
            whole = whole_output(query.subgraph.backbone, query.aligned.graph, **others)
            if not close(output, whole.reshape(-1)):
                raise InputError(f"{self.name} reads {' or '.join(others)}, which explanations cannot pass on to it.")


WRAPPED = {task.level: task for task in (WrappedGraphTask, WrappedLinkTask, WrappedWholeGraphTask)}
