"""How well a model classes the nodes of a graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.data.graphs.graph import Graph, Ints
from heedmap.models.tasks.graph.task import GraphTask


@dataclass(frozen=True, eq=False)
class Survey:
    """Every node's predicted class beside its known one."""

    graph: Graph
    predicted: NDArray[Any]  # [node], class names
    probability: NDArray[np.float64]  # [node]
    known: NDArray[Any]  # [node], class names, or None

    @classmethod
    def of(cls, model: GraphTask, graph: Any = None) -> "Survey":
        aligned = model.align(graph)
        chances = model.probabilities(aligned.graph)
        known = np.array(aligned.labels(np.arange(aligned.graph.node_count)), dtype=object)
        return cls(aligned.graph, np.array(model.class_names, dtype=object)[chances.argmax(1)], chances.max(1), known)

    @property
    def labelled(self) -> Ints:
        return np.flatnonzero(self.known.astype(bool))

    def misclassified(self) -> Ints:
        """The most confident mistakes first."""
        wrong = self.labelled[self.predicted[self.labelled] != self.known[self.labelled]]
        return wrong[np.argsort(-self.probability[wrong], kind="stable")]

    def least_certain(self) -> Ints:
        return np.argsort(self.probability, kind="stable")


def evaluate(model: GraphTask, graph: Any = None, limit: int | None = None) -> dict[str, Any]:
    """On the graph's test nodes, or on all its labelled nodes if it marks none as such."""
    aligned = model.align(graph)
    survey = Survey.of(model, aligned.graph)
    tested = survey.graph.splits.get("test")
    nodes = (survey.labelled if tested is None else np.intersect1d(tested, survey.labelled))[:limit]
    if not len(nodes):
        raise InputError(f"{survey.graph.name} has no labelled nodes to evaluate on. Add a label column.")
    known, right = survey.known[nodes], survey.predicted[nodes] == survey.known[nodes]
    return {
        "graph": survey.graph.name,
        "on": "all labelled nodes, including any that were trained on" if tested is None else "test nodes",
        "nodes": len(nodes),
        "accuracy": float(right.mean()),
        "recall": {name: float(right[known == name].mean()) for name in sorted(set(known))},
        "warnings": [*aligned.warnings, *in_one_line(aligned.remarks)],
    }
