"""The part of a graph that can reach some nodes within a number of hops."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heedmap.models.data.graphs.graph import Graph, Ints, edge_keys


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Nodes are renumbered by distance, so the centres come first. The outermost nodes have no edges into them."""

    nodes: Ints  # [node]: its number in the whole graph
    hops: Ints  # [node]: its distance to a centre
    edges: Ints  # [2, edge], with the graph's own self-loops and repeats

    @cached_property
    def pairs(self) -> Ints:
        """[2, pair]: the edges with no self-loops or repeats, sorted by `edge_keys`."""
        links = self.edges[:, self.edges[0] != self.edges[1]]
        return links[:, np.unique(edge_keys(links), return_index=True)[1]]

    def with_outsider(self) -> "Neighbourhood":
        """The same with one more node, last, that has an edge into every node that has neighbours here."""
        targets = np.unique(self.pairs[1])
        added = np.stack([np.full_like(targets, len(self.nodes)), targets])
        return Neighbourhood(np.append(self.nodes, -1), np.append(self.hops, 1), np.hstack([self.edges, added]))


def neighbourhood(graph: Graph, centres: Ints, reach: int, without: Sequence[tuple[int, int]] = ()) -> Neighbourhood:
    """Costs time in proportion to what it finds. PyG's `k_hop_subgraph` passes over every edge at every hop."""
    deleted = edge_keys(np.array(without, dtype=np.int64).reshape(-1, 2).T)
    rings, found = [centres], [np.empty((2, 0), dtype=np.int64)]
    for _ in range(reach):
        edges = graph.edges_into(rings[-1])
        found.append(edges[:, ~np.isin(edge_keys(edges), deleted)] if len(deleted) else edges)
        rings.append(np.setdiff1d(found[-1][0], np.concatenate(rings)))
    nodes = np.concatenate(rings)
    order = nodes.argsort()
    return Neighbourhood(
        nodes=nodes,
        hops=np.repeat(np.arange(len(rings)), [len(ring) for ring in rings]),
        edges=order[np.searchsorted(nodes, np.concatenate(found, axis=1), sorter=order)],
    )
