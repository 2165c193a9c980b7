"""What a node's result holds, and what those of links and whole graphs share with it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from heedmap.attribution.schema import NodeId, Record, require, require_indices, require_length
from heedmap.attribution.units import Unit
from heedmap.models.display import ClassPrediction, Display

Pair = Annotated[Sequence[NodeId], Field(min_length=2, max_length=2)]
WHOLE_GRAPH = "graph"  # where the edges of a pooling's attention end


class Nodes(Record):
    """The centres come first: the node explained, a link's ends, or all of a whole graph."""

    id: Sequence[NodeId] = Field(min_length=1)
    title: Sequence[str]
    label: Sequence[str | None]
    hops: Sequence[NonNegativeInt]


class Edges(Record):
    """By their ends' places among the nodes."""

    source: Sequence[int]
    target: Sequence[int]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.source, self.target, strict=True))


class Ends(Record):
    """Of the edges that a layer attends over, by id."""

    source: Sequence[NodeId]
    target: Sequence[NodeId]


class Context(Record):
    classes: Sequence[str] = ()
    probabilities: Sequence[float] = ()  # a regression has none
    values: Mapping[str, float] = {}  # its outputs
    nodes: Nodes
    edges: Edges
    planted: Sequence[Pair] = ()


class Inputs(Record):
    over: Literal["edges", "nodes", "nodes_and_edges", "features"]
    undirected: bool = False
    against: str | None = None
    label: str | None = None


class NodeInputs(Inputs):
    node: NodeId


class GraphUnit(Record):
    """An edge, a node or a feature."""

    source: NodeId | None = None
    target: NodeId | None = None
    node: NodeId | None = None

    @property
    def ends(self) -> list[NodeId]:
        return [end for end in (self.source, self.target, self.node) if end is not None]


class GraphDisplay(Display):
    centres: ClassVar[int | None] = None  # None where every node is one
    inputs: Inputs
    prediction: ClassPrediction
    context: Context
    units: Sequence[GraphUnit]
    attention: tuple[Ends, ...]

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        nodes, edges = self.context.nodes, self.context.edges
        require_length("nodes", len(nodes.id), nodes.title, nodes.label, nodes.hops)
        require_length("probabilities", len(self.context.classes), self.context.probabilities or None)
        require_indices("edges' ends", len(nodes.id), [*edges.source, *edges.target])
        reached = {source for source, target in edges.pairs if nodes.hops[target] < nodes.hops[source]}
        centres = self.centres or nodes.hops.count(0)
        require(
            not any(nodes.hops[:centres]) and len(reached) == len(nodes.id) - centres,
            "some nodes do not lead to the first",
        )
        ends = {end for layer in self.attention for end in (*layer.source, *layer.target)}
        require(ends <= {*nodes.id, WHOLE_GRAPH}, "attention names a node that is not there")
        require({end for unit in self.units for end in unit.ends} <= set(nodes.id), "a unit's node is not there")
        links = len({frozenset(pair) for pair in edges.pairs} if self.inputs.undirected else edges.source)
        # With no edge, a self-loop is listed.
        counts = {"edges": links or 1, "nodes": len(nodes.id), "nodes_and_edges": links + len(nodes.id)}
        require_length("units", counts.get(self.inputs.over, len(self.units)), self.units)
        return self

    @cached_property
    def places(self) -> list[tuple[int, ...]]:
        """For each unit, where its node or its edge's two ends are among the nodes. A feature has none."""
        place = {name: at for at, name in enumerate(self.context.nodes.id)}
        return [tuple(place[end] for end in unit.ends) for unit in self.units]

    @cached_property
    def edges_in(self) -> list[list[tuple[int, int]]]:
        """For each unit, the edges that it stands for: one, or both directions of one. Other units have none."""
        listed = set(self.context.edges.pairs)
        ways = (1, -1) if self.inputs.undirected else (1,)
        return [[(ends[::way][0], ends[::way][1]) for way in ways if ends[::way] in listed] for ends in self.places]


class NodeDisplay(GraphDisplay):
    centres: ClassVar[int | None] = 1
    inputs: NodeInputs


def nouns_of(over: str, *, is_molecule: bool) -> str:
    nouns = over.replace("_", " ")
    return nouns.replace("nodes", "atoms").replace("edges", "bonds") if is_molecule else nouns


def atoms_named(unit: Unit) -> str:
    """An atom, or a bond as chemists write it."""
    return unit.label.replace(" ↔ ", "–")


DISPLAY = NodeDisplay
