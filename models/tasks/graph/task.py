"""The graph task: one node's class, and the edges, nodes or features that decided it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.pyg.engine import Copies, Engine, OwnEngine
from heedmap.models.data.files.options import Columns
from heedmap.models.data.graphs.graph import Graph, Ints, NodeId
from heedmap.models.data.graphs.neighbourhood import Neighbourhood, neighbourhood
from heedmap.models.data.graphs.options import Sheets
from heedmap.models.data.graphs.sources import DATASETS, graph_of
from heedmap.models.networks.gat import GraphAttentionNetwork
from heedmap.models.task import Task, scrambled_copy
from heedmap.models.tasks.graph.fit import Fit
from heedmap.models.tasks.graph.problem import FirstPass, problem_of
from heedmap.models.tasks.graph.scores import ClassScore, class_index
from heedmap.models.tasks.graph.subjects import SUBJECTS, Scene

MAX_NEIGHBOURHOOD_EDGES = 200_000
NODES_AT_ONCE, EDGES_AT_ONCE = 20_000, 1_000_000


@dataclass(frozen=True)
class NodeClass:
    label: str
    index: int
    probability: float
    probabilities: Mapping[str, float]


class GraphTask(Task[NodeClass]):
    """`config` is a checkpoint's: class and feature names, and the graph that it was trained on."""

    task = "graph"
    baselines: ClassVar[Mapping[str, str]] = {
        "blank": "the node alone, or blank features",
        "average": "average neighbours, or average features",
    }

    def __init__(self, name: str, network: nn.Module, config: Mapping[str, Any]) -> None:
        super().__init__(name, network)
        self.config = config
        self.class_names = [str(name) for name in config["class_names"]]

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
        with self.running(), torch.no_grad():
            fit, engine, found = self.fit(graph), self._engine(self.network), []
            for nodes, field in _in_parts(fit.graph, engine.abilities.reach):
                encoded = engine.encode(_scaled(engine, fit.features(field.nodes)))
                output = engine.body(encoded, torch.from_numpy(field.edges).to(self.device))
                found.append(engine.logits(output[: len(nodes)]).double().softmax(dim=1).cpu().numpy())
            return np.concatenate(found)

    def _engine(self, network: nn.Module) -> Engine:
        assert isinstance(network, GraphAttentionNetwork)
        return OwnEngine(network)

    def _confirm(self, fit: Fit, node: int, logits: Tensor) -> None:
        """Raise unless `logits`, from the neighbourhood alone, are what the whole graph gives. Ours always are."""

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
    ) -> NodeClass:
        fit = self.fit(graph, directed, columns=columns, sheet=sheet, encoding=encoding)
        engine = self._engine(self.network)
        field = _field(fit.graph, node, engine, _edges_named(fit.graph, without))
        logits = Copies(engine, field).logits(engine.encode(_scaled(engine, fit.features(field.nodes)))[None])
        return self._classed(fit, field, logits, whole=not without)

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
        require_choice("over", over, SUBJECTS)
        require_choice("baseline", baseline, self.baselines)
        fit = self.fit(graph, directed, columns=columns, sheet=sheet, encoding=encoding)
        engine, names = self._engine(self.network), self.class_names
        deleted = _edges_named(fit.graph, without)
        field = _field(fit.graph, node, engine, deleted)
        ids = [fit.graph.id_of(one) for one in field.nodes.tolist()]
        average = _scaled(engine, fit.average()) if baseline == "average" else None
        scene = Scene(_scaled(engine, fit.features(field.nodes)), average, ids, fit.feature_names)

        def first_pass(engine: Engine) -> FirstPass:
            return FirstPass.over(SUBJECTS[over](Copies(engine, field), scene))

        def scrambled(seed: int) -> Problem:
            twin = self._engine(scrambled_copy(self.network, seed))
            return problem_of(first_pass(twin), chosen, names, ids, Case(), scrambled)

        first = first_pass(engine)
        found = self._classed(fit, field, first.logits.detach(), whole=not deleted)
        index = found.index if label is None else class_index(label, names)
        chosen = ClassScore(index, None if against is None else class_index(against, names), score)
        asked = {
            "label": None if label is None else names[index],
            "against": None if chosen.against is None else names[chosen.against],
            "without": [[fit.graph.id_of(end) for end in edge] for edge in deleted] or None,
        }
        alone = [] if field.pairs.size else ["No edge leads into this node, so only its own features decide its class."]
        case = Case(
            inputs={"graph": fit.graph.name, "node": ids[0], "over": over}
            | {name: value for name, value in asked.items() if value is not None},
            prediction={"label": found.label, "index": found.index, "probability": found.probability},
            context=_context(fit, field, ids, found),
            settings={"baseline": baseline, "score": score},
            warnings=[*fit.notes, *alone],
        )
        return problem_of(first, chosen, names, ids, case, scrambled)

    def _classed(self, fit: Fit, field: Neighbourhood, logits: Tensor, *, whole: bool) -> NodeClass:
        if not logits.isfinite().all():
            raise InputError(f"{self.name} gives no finite output for this node. Check the size of its features.")
        if whole:
            self._confirm(fit, int(field.nodes[0]), logits[0])
        chances = logits[0].double().softmax(dim=0).tolist()
        index = int(logits.argmax())
        return NodeClass(
            self.class_names[index], index, chances[index], dict(zip(self.class_names, chances, strict=True))
        )


def _in_parts(graph: Graph, reach: int) -> Iterator[tuple[Ints, Neighbourhood]]:
    """All the nodes in order, as many at a time as leaves their neighbourhood of a bounded size."""
    start, size = 0, NODES_AT_ONCE
    while start < graph.node_count:
        progress.report("Classing every node", start, graph.node_count)
        nodes = np.arange(start, min(start + size, graph.node_count))
        field = neighbourhood(graph, nodes, reach)
        if field.edges.shape[1] > EDGES_AT_ONCE and len(nodes) > 1:
            size = len(nodes) // 2
        else:
            yield nodes, field
            start, size = start + size, min(2 * size, NODES_AT_ONCE)


def _scaled(engine: Engine, raw: NDArray[Any]) -> Tensor:
    return engine.scale(torch.from_numpy(raw).to(engine.like))


def _field(graph: Graph, node: NodeId, engine: Engine, deleted: Sequence[tuple[int, int]]) -> Neighbourhood:
    field = neighbourhood(graph, np.array([graph.number_of(node)]), engine.abilities.reach, deleted)
    if (count := field.edges.shape[1]) > MAX_NEIGHBOURHOOD_EDGES:
        raise InputError(
            f"{count:,} edges reach node {node}, over the limit of {MAX_NEIGHBOURHOOD_EDGES:,}. Choose another node."
        )
    return field


def _edges_named(graph: Graph, edges: Any) -> list[tuple[int, int]]:
    if not isinstance(edges, list | tuple) or not all(isinstance(one, list | tuple) and len(one) == 2 for one in edges):
        raise InputError("without must be a list of [source, target] pairs.")
    found = [(graph.number_of(source), graph.number_of(target)) for source, target in edges]
    for source, target in found:
        if source == target or source not in graph.edges_into(np.array([target]))[0]:
            ends = f"from {graph.id_of(source)!r} to {graph.id_of(target)!r}"
            raise InputError(f"{graph.name} has no edge {ends} that can be removed. Check its direction.")
    return found


def _context(fit: Fit, field: Neighbourhood, ids: Sequence[NodeId], found: NodeClass) -> dict[str, Any]:
    """All that the views draw. `edges` index `nodes`, whose first is the node explained."""
    graph, nodes = fit.graph, field.nodes.tolist()
    # A table's first rows are about other nodes, which a report should not give away.
    readings = [replace(reading, parsed={}).to_dict() for reading in graph.readings]
    return {
        **({"reading": readings} if readings else {}),
        "classes": list(found.probabilities),
        "probabilities": list(found.probabilities.values()),
        "nodes": {
            "id": list(ids),
            "title": [graph.title_of(node) for node in nodes],
            "label": fit.labels(field.nodes),
            "hops": field.hops.tolist(),
        },
        "edges": {"source": field.pairs[0].tolist(), "target": field.pairs[1].tolist()},
        "planted": [[graph.id_of(end) for end in edge] for edge in graph.planted.get(nodes[0], ())],
    }
