"""What a node's result holds."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from heedmap.attribution.schema import NodeId, Record, require, require_indices, require_length
from heedmap.models.display import ClassPrediction, Display


class Nodes(Record):
    """The first is the node explained."""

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
    planted: Sequence[Annotated[Sequence[NodeId], Field(min_length=2, max_length=2)]]


class Inputs(Record):
    node: NodeId
    over: Literal["edges", "nodes", "features"]
    against: str | None = None
    label: str | None = None


class GraphDisplay(Display):
    inputs: Inputs
    prediction: ClassPrediction
    context: Context
    units: Sequence[Any]
    attention: tuple[Ends, ...]

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        nodes, edges = self.context.nodes, self.context.edges
        require_length("nodes", len(nodes.id), nodes.title, nodes.label, nodes.hops)
        require_length("probabilities", len(self.context.classes), self.context.probabilities or None)
        require_indices("edges' ends", len(nodes.id), [*edges.source, *edges.target])
        reached = {source for source, target in edges.pairs if nodes.hops[target] < nodes.hops[source]}
        require(nodes.hops[0] == 0 and len(reached) == len(nodes.id) - 1, "some nodes do not lead to the first")
        ends = {end for layer in self.attention for end in (*layer.source, *layer.target)}
        require(ends <= set(nodes.id), "attention names a node that is not there")
        counts = {"edges": len(edges.source) or 1, "nodes": len(nodes.id)}  # a node with no edge has its self-loop
        require_length("units", counts.get(self.inputs.over, len(self.units)), self.units)
        return self


DISPLAY = GraphDisplay
