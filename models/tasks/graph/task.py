"""The graph task: one node's class, and the edges, nodes or features that decided it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.pyg.backbone import GATBackbone, PyGBackbone
from heedmap.models.backbones.pyg.subgraph import Subgraph
from heedmap.models.build import build_problem
from heedmap.models.data.files.options import Columns
from heedmap.models.data.graphs.graph import Graph, Ints, NodeId, unused_on_edges
from heedmap.models.data.graphs.neighbourhood import Neighbourhood, neighbourhood
from heedmap.models.data.graphs.options import Sheets
from heedmap.models.data.graphs.sources import DATASETS, graph_of
from heedmap.models.encoded import FirstPass
from heedmap.models.networks.gat import GraphAttentionNetwork
from heedmap.models.readouts import Classification, Outputs, Regression
from heedmap.models.task import Task
from heedmap.models.tasks.graph.encoded import OVER, NodeFeatures
from heedmap.models.tasks.graph.fit import Fit

MAX_NEIGHBOURHOOD_EDGES = 200_000
BASELINES = {"blank": "the node alone, or blank features", "average": "average neighbours, or average features"}
NODES_AT_ONCE, EDGES_AT_ONCE = 20_000, 1_000_000


class GraphTask(Task[Classification | Regression]):
    """`config` is a checkpoint's: class and feature names, and the graph that it was trained on."""

    task = "graph"
    baselines = BASELINES

    def __init__(self, name: str, network: nn.Module, config: Mapping[str, Any]) -> None:
        super().__init__(name, network)
        self.config = config
        self.outputs = Outputs([str(name) for name in config["class_names"]], "logits")

    @property
    def class_names(self) -> list[str]:
        return list(self.outputs.names)

    @property
    def own_graph(self) -> str | None:
        """The data set that the model was trained on, if it is one that Heedmap can supply."""
        from_files = self.config.get("reading")  # which may be named like a data set
        return self.config["graph"] if self.config.get("graph") in DATASETS and not from_files else None

    def fit(self, graph: Any = None, directed: bool | None = None, **reading: Any) -> Fit:
        """The graph in this model's terms, or a message that says how it does not fit. See `graph_of` for `reading`."""
        if graph is None and self.own_graph is None:
            raise InputError(f"{self.name} needs a graph: a PyG Data object, a file or a folder.")
        found = graph_of(self.own_graph if graph is None else graph, self.config, directed=directed, **reading)
        count = self.config["network"]["features"]
        return Fit(found, self.name, count, self.config.get("feature_names"), self.class_names)

    def probabilities(self, graph: Any = None) -> NDArray[np.float64]:
        """[node, class], for every node of the graph."""
        if self.outputs.returns == "values":
            raise InputError(f"{self.name} gives values, and has no classes to judge its nodes by.")
        with self.running(), torch.no_grad():
            fit, parts = self.fit(graph), []
            backbone = self._backbone(fit.graph)
            for nodes, around in _in_parts(fit.graph, backbone.abilities.reach):
                x, edges = backbone.encode(backbone.scale(fit.features(around.nodes))), torch.from_numpy(around.edges)
                output = backbone.body(x, edges.to(self.device), **backbone.tensors(around.edge_values))
                parts.append(self.outputs.probabilities(output[: len(nodes)].reshape(len(nodes), -1)).numpy())
            return np.concatenate(parts)

    def _backbone(self, graph: Graph) -> PyGBackbone:
        assert isinstance(self.network, GraphAttentionNetwork)
        return GATBackbone(self.network)

    def _confirm(self, graph: Graph, given: Any, node: int, output: Tensor) -> None:
        """Raise unless `output`, from the neighbourhood alone, is what the whole graph gives. Ours always is."""

    def _predict(
        self,
        *,
        node: NodeId,
        graph: Any = None,
        without: Sequence[Sequence[NodeId]] = (),
        directed: bool | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
    ) -> Classification | Regression:
        fit = self.fit(graph, directed, columns=columns, sheet=sheet, encoding=encoding)
        subgraph = _subgraph(self._backbone(fit.graph), fit.graph, node, _edges_named(fit.graph, without))
        nodes, backbone = subgraph.neighbourhood.nodes, subgraph.backbone
        output = subgraph.run(backbone.encode(backbone.scale(fit.features(nodes)))[None])
        predicted = self.outputs.prediction(output)
        if not without:
            self._confirm(fit.graph, graph, int(nodes[0]), output[0])
        return predicted

    def _problem(
        self,
        *,
        node: NodeId,
        graph: Any = None,
        over: str = "edges",
        label: str | int | None = None,
        against: str | int | None = None,
        score: str = "log_odds",
        baseline: str = "blank",
        without: Sequence[Sequence[NodeId]] = (),
        directed: bool | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
    ) -> Problem:
        require_choice("over", over, OVER)
        require_choice("baseline", baseline, self.baselines)
        fit = self.fit(graph, directed, columns=columns, sheet=sheet, encoding=encoding)
        backbone, deleted = self._backbone(fit.graph), _edges_named(fit.graph, without)
        subgraph = _subgraph(backbone, fit.graph, node, deleted)
        around = subgraph.neighbourhood
        ids = [fit.graph.id_of(number) for number in around.nodes.tolist()]
        average = backbone.scale(fit.average()) if baseline == "average" else None
        features = NodeFeatures(backbone.scale(fit.features(around.nodes)), average, ids, fit.feature_names)
        first = FirstPass(OVER[over](subgraph, features))
        output = first.output.detach()
        predicted = self.outputs.prediction(output, label)
        if not deleted:
            self._confirm(fit.graph, graph, int(around.nodes[0]), output[0])
        asked: dict[str, Any] = {"label": label, "against": against}
        asked = {name: self.class_names[self.outputs.index_of(one)] for name, one in asked.items() if one is not None}
        if deleted:
            asked["without"] = [[fit.graph.id_of(end) for end in edge] for edge in deleted]
        unused = unused_on_edges([name for name in around.edge_values if name not in backbone.abilities.edge_values])
        alone = (
            [] if around.pairs.size else ["No edge leads into this node, so only its own features decide its class."]
        )
        case = Case(
            inputs={"graph": fit.graph.name, "node": ids[0], "over": over, **asked},
            prediction=predicted.to_dict(),
            context=_context(fit, around, ids, predicted),
            settings={"baseline": baseline, "score": score},
            warnings=[*fit.notes, *unused, *alone],
        )
        return build_problem(first, self.outputs.readout(output, label, against, score), case)


def _in_parts(graph: Graph, reach: int) -> Iterator[tuple[Ints, Neighbourhood]]:
    """All the nodes in order, as many at a time as leaves their neighbourhood of a bounded size."""
    start, size = 0, NODES_AT_ONCE
    while start < graph.node_count:
        progress.report("Classing every node", start, graph.node_count)
        nodes = np.arange(start, min(start + size, graph.node_count))
        around = neighbourhood(graph, nodes, reach)
        if around.edges.shape[1] > EDGES_AT_ONCE and len(nodes) > 1:
            size = len(nodes) // 2
        else:
            yield nodes, around
            start, size = start + size, min(2 * size, NODES_AT_ONCE)


def _subgraph(backbone: PyGBackbone, graph: Graph, node: NodeId, deleted: Sequence[tuple[int, int]]) -> Subgraph:
    around = neighbourhood(graph, np.array([graph.number_of(node)]), backbone.abilities.reach, deleted)
    if (count := around.edges.shape[1]) > MAX_NEIGHBOURHOOD_EDGES:
        raise InputError(
            f"{count:,} edges reach node {node}, over the limit of {MAX_NEIGHBOURHOOD_EDGES:,}. Choose another node."
        )
    return Subgraph(backbone, around)


def _edges_named(graph: Graph, edges: Any) -> list[tuple[int, int]]:
    if not isinstance(edges, list | tuple) or not all(isinstance(one, list | tuple) and len(one) == 2 for one in edges):
        raise InputError("without must be a list of [source, target] pairs.")
    found = [(graph.number_of(source), graph.number_of(target)) for source, target in edges]
    for source, target in found:
        if source == target or source not in graph.edges_into(np.array([target]))[0]:
            ends = f"from {graph.id_of(source)!r} to {graph.id_of(target)!r}"
            raise InputError(f"{graph.name} has no edge {ends} that can be removed. Check its direction.")
    return found


def _context(
    fit: Fit, around: Neighbourhood, ids: Sequence[NodeId], predicted: Classification | Regression
) -> dict[str, Any]:
    """All that the views draw. `edges` index `nodes`, whose first is the node explained."""
    graph, nodes = fit.graph, around.nodes.tolist()
    if isinstance(predicted, Regression):
        outputs: dict[str, Any] = {"values": predicted.values}
    else:
        outputs = {"classes": list(predicted.probabilities), "probabilities": list(predicted.probabilities.values())}
    # A table's first rows are about other nodes, which a report should not give away.
    readings = [replace(reading, parsed={}).to_dict() for reading in graph.readings]
    return {
        **({"reading": readings} if readings else {}),
        **outputs,
        "nodes": {
            "id": list(ids),
            "title": [graph.title_of(node) for node in nodes],
            "label": fit.labels(around.nodes),
            "hops": around.hops.tolist(),
        },
        "edges": {"source": around.pairs[0].tolist(), "target": around.pairs[1].tolist()},
        "planted": [[graph.id_of(end) for end in edge] for edge in graph.planted.get(nodes[0], ())],
    }
