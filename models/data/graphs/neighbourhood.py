"""The part of a graph that can reach some nodes within a number of hops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.models.data.graphs.graph import Graph, Ints, edge_keys


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Nodes are renumbered by distance, so the centres come first. The outermost nodes have no edges into them."""

    nodes: Ints  # [node]: its number in the whole graph
    hops: Ints  # [node]: its distance to a centre
    edges: Ints  # [2, edge], with the graph's own self-loops and repeats
    edge_values: Mapping[str, NDArray[Any]]

    @cached_property
    def pairs(self) -> Ints:
        """[2, pair]: the edges with no self-loops or repeats, sorted by `edge_keys`."""
        links = self.edges[:, self.edges[0] != self.edges[1]]
        return links[:, np.unique(edge_keys(links), return_index=True)[1]]

    def with_outsider(self) -> "Neighbourhood":
        """The same with one more node, last, that has an edge into every node that has neighbours here.

        Its edges have the mean of the values.
        """
        targets = np.unique(self.pairs[1])
        added = np.stack([np.full_like(targets, len(self.nodes)), targets])
        values = {
            name: np.concatenate(
                [rows, rows.mean(axis=0, keepdims=True).astype(rows.dtype).repeat(len(targets), axis=0)]
            )
            for name, rows in self.edge_values.items()
        }
        return Neighbourhood(np.append(self.nodes, -1), np.append(self.hops, 1), np.hstack([self.edges, added]), values)


def whole_of(graph: Graph, without: Sequence[tuple[int, int]] = ()) -> Neighbourhood:
    """Every node is a centre."""
    kept = ~np.isin(edge_keys(graph.edges), edge_keys(np.array(without, dtype=np.int64).reshape(-1, 2).T))
    values = {name: rows[kept] for name, rows in graph.edge_values.items()}
    nodes = np.arange(graph.node_count)
    return Neighbourhood(nodes, np.zeros_like(nodes), np.ascontiguousarray(graph.edges[:, kept]), values)


def neighbourhood(graph: Graph, centres: Ints, reach: int, without: Sequence[tuple[int, int]] = ()) -> Neighbourhood:
    """Costs time in proportion to what it finds. PyG's `k_hop_subgraph` passes over every edge at every hop."""
    deleted = edge_keys(np.array(without, dtype=np.int64).reshape(-1, 2).T)
    rings, found = [centres], [np.empty(0, dtype=np.int64)]
    for _ in range(reach):
        numbers = graph.numbers_into(rings[-1])
        found.append(numbers[~np.isin(edge_keys(graph.edges[:, numbers]), deleted)] if len(deleted) else numbers)
        rings.append(np.setdiff1d(graph.edges[0, found[-1]], np.concatenate(rings)))
    nodes, numbers = np.concatenate(rings), np.concatenate(found)
    order = nodes.argsort()
    return Neighbourhood(
        nodes=nodes,
        hops=np.repeat(np.arange(len(rings)), [len(ring) for ring in rings]),
        edges=np.ascontiguousarray(order[np.searchsorted(nodes, graph.edges[:, numbers], sorter=order)]),
        edge_values={name: rows[numbers] for name, rows in graph.edge_values.items()},
    )
