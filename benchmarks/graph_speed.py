"""One node's integrated gradients: beside PyG's Explainer on Cora, and on ever larger graphs."""

import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.explain import CaptumExplainer, Explainer

import heedmap
from benchmarks.graph_inputs import real_inputs
from benchmarks.harness import Row, Scale, timed
from heedmap.models.data.graphs.sources import graph_of

STEPS = 50  # Captum's default, which PyG passes on
REPEATS = 3
DEGREE = 5


def rows(scale: Scale) -> Iterator[Row]:
    yield _beside_pyg(real_inputs(scale.count(50)))
    model = heedmap.load("gat-motifs", device="cpu")
    small, *larger = (_on_random_graph(model, edges, scale.count(50)) for edges in (10_000, 100_000, 1_000_000))
    for name, seconds in zip(("100,000", "1,000,000"), larger, strict=True):
        yield Row(
            f"One node of a graph with {name} edges", "our own at 10,000 edges", seconds, small, 1.5, at_most=True
        )


def _beside_pyg(inputs: list[dict[str, Any]]) -> Row:
    model: Any = heedmap.load("gat-cora", device="cpu")
    graph = graph_of("cora")
    x = model.network.scale(torch.from_numpy(graph.features))
    edges = torch.from_numpy(graph.edges)
    kind = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model.network, CaptumExplainer("IntegratedGradients"), "model", kind, "attributes")
    ours, theirs, misses = [], [], []
    for one in inputs:
        explain = partial(model.explain, **one, over="features", score="logit", steps=STEPS)
        seconds, result = min((timed(explain) for _ in range(REPEATS)), key=lambda run: run[0])
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, explanation = timed(partial(explainer, x, edges, index=one["node"]))
        expected = explanation.node_mask.detach().sum(dim=0).numpy()
        found = np.zeros_like(expected)
        found[[unit.feature for unit in result.units]] = result.values[:, 0]
        ours.append(seconds)
        theirs.append(peer_seconds)
        misses.append(np.abs(found - expected).max() / np.abs(expected).max())
    note = (
        f"Both take {STEPS} steps on the logit. Values differ by {statistics.median(misses):.1g} of the largest "
        f"(median; worst {max(misses):.1g})."
    )
    return Row("A Cora node: integrated gradients over features", "PyG `Explainer`", ours, theirs, 50, note=note)


def _on_random_graph(model: Any, edges: int, count: int) -> list[float]:
    """Every node has the same number of edges into it, so that only the graph's size differs."""
    generator, nodes = torch.Generator().manual_seed(0), edges // DEGREE
    ends = [torch.randint(nodes, (edges,), generator=generator), torch.arange(edges) % nodes]
    x = torch.rand(nodes, model.config["network"]["features"], generator=generator)
    explain = partial(model.explain, graph=Data(x=x, edge_index=torch.stack(ends)), steps=STEPS)
    explain(node=0)  # loads the graph
    return [min(timed(partial(explain, node=node))[0] for _ in range(REPEATS)) for node in range(count)]
