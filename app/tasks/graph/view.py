"""How a node's explanation is shown."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from heedmap.app.figures import graph_heads
from heedmap.app.figures.blocks import Block, Chart, Heading, Headline, Html, Note, Table
from heedmap.app.figures.graph_layout import Edge
from heedmap.app.figures.graph_network import MOST_EDGES, Network, network_figure, node_name
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import Scale
from heedmap.app.views.base import View
from heedmap.app.views.classes import class_headline, outputs_table, score_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionRecord, EdgeAttention
from heedmap.attribution.verdicts import missed_units
from heedmap.models.tasks.graph.schema import GraphDisplay

MOST_ROWS = 8


class GraphView(View):
    first_method = "auto"

    def nouns(self, result: Explanation) -> str:
        return GraphDisplay.of(result).inputs.over

    def input_name(self, result: Explanation) -> str:
        return f"Node {node_name(nodes_of(result), 0)} of {result.inputs['graph']}"

    def headline(self, result: Explanation) -> Headline:
        display = GraphDisplay.of(result)
        prediction, known = display.prediction, display.context.nodes.label[0]
        headline = class_headline(prediction, _probabilities(result), "Predicted class")
        details = [headline.detail]
        if prediction.value is None and prediction.labels is None:
            matches = known == prediction.label
            details.append("no label" if known is None else "matches its label" if matches else f"labelled {known}")
        details.append(f"node {node_name(nodes_of(result), 0, 120)}")
        return replace(headline, detail=" · ".join(filter(None, details)))

    def explained(self, result: Explanation, target: int) -> str:
        display, explained = GraphDisplay.of(result), result.targets[target]
        score = score_of(explained.score_kind, display.inputs.label or display.prediction.label or explained.label)
        return f"{score} against “{display.inputs.against}”" if display.inputs.against else score

    def unit_name(self, result: Explanation, unit: int) -> str:
        nodes, over = nodes_of(result), self.nouns(result)
        if over == "features":
            return result.units[unit].label
        if over == "nodes":
            return node_name(nodes, unit) + (", its own features" if unit == 0 else "")
        edges = GraphDisplay.of(result).context.edges
        ends = (edges.source[unit], edges.target[unit]) if edges.source else (0, 0)
        return " → ".join(node_name(nodes, end, 30) for end in ends)

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        return super().evidence(result, target) if self.nouns(result) == "features" else picture(result, target)

    def details(self, result: Explanation, target: int) -> list[Block]:
        blocks: list[Block] = []
        if (over := self.nouns(result)) != "features":
            values = result.targets[target].values
            top = np.argsort(-np.abs(values), kind="stable")[:MOST_ROWS].tolist()
            rows = [[self.unit_name(result, unit), number(float(values[unit]), sign=result.signed)] for unit in top]
            blocks += [Heading(f"The strongest {over}"), Table([over[:-1].capitalize(), "Value"], rows)]
        values_given = GraphDisplay.of(result).context.values
        return [*blocks, *outputs_table(_probabilities(result), values_given, "Class", "classes")]

    def attention(self, result: Explanation) -> list[Block]:
        blocks = uniformity(result)
        for layer in layers_of(result):
            blocks += [Heading(f"{layer.name}, mean of its heads"), *attention_picture(result, layer)]
        return blocks

    def head(self, result: Explanation, record: AttentionRecord, layer: int, head: int) -> list[Block]:
        assert isinstance(record, EdgeAttention)
        return [Heading(f"{record.name}, head {head + 1}"), *attention_picture(result, record, head)]


def picture(result: Explanation, target: int, *, truth: bool = True, most: int = MOST_EDGES) -> list[Block]:
    """The values of edges or nodes on the neighbourhood. The chart comes first."""
    values, edges = result.targets[target].values.tolist(), edges_of(result)
    display = GraphDisplay.of(result)
    by_node = display.inputs.over == "nodes"
    hops, off = display.context.nodes.hops, set(result.experiments.get("switched_off", ()))
    if by_node:  # one way home for each node is enough
        edges = [edge for edge in edges if hops[edge[1]] < hops[edge[0]]]
    units = [edge[0] for edge in edges] if by_node else range(len(edges))
    missed = missed_units(result, target)
    network = Network(
        nodes=nodes_of(result),
        classes=GraphDisplay.of(result).context.classes,
        edges={edge: values[unit] for edge, unit in zip(edges, units, strict=True)},
        scale=Scale.of(values, result.signed),
        node_values=dict(enumerate(values)) if by_node else None,
        planted=_indexed(result, display.context.planted) if truth else (),
        removed=[edge for edge, unit in zip(edges, units, strict=True) if unit in off],
        missed_edges=[] if by_node else [edge for unit, edge in enumerate(edges) if unit in missed],
        missed_nodes=missed if by_node else [],
    )
    told = "A node's halo shows its value." if by_node else "An edge's width and colour show its value."
    return _drawn(network, most, "Neighbourhood", told)


def attention_picture(result: Explanation, layer: EdgeAttention, head: int | None = None) -> list[Block]:
    """One head, or the mean of all."""
    weights = layer.weights.mean(axis=0) if head is None else layer.weights[head]
    totals: dict[Edge, float] = defaultdict(float)  # the copies of a repeated edge add up
    for edge, weight in zip(_indexed(result, zip(layer.source, layer.target, strict=True)), weights, strict=True):
        totals[edge] += float(weight)
    network = Network(
        nodes=nodes_of(result),
        classes=GraphDisplay.of(result).context.classes,
        edges={edge: weight for edge, weight in totals.items() if edge[0] != edge[1]},
        scale=Scale.of(list(totals.values()), signed=False),
        loops={edge[0]: weight for edge, weight in totals.items() if edge[0] == edge[1]},
    )
    told = "A halo is a node's self-loop. The weights into each node sum to 1."
    return _drawn(network, MOST_EDGES, f"Attention in {layer.name.lower()}", told)


def uniformity(result: Explanation) -> list[Block]:
    chart = graph_heads.uniformity_chart(layers_of(result))
    return [Heading("How far each head is from uniform"), chart, Note(graph_heads.CAPTION)]


def layers_of(result: Explanation) -> list[EdgeAttention]:
    return [layer for layer in result.attention if isinstance(layer, EdgeAttention)]


def edges_of(result: Explanation) -> list[Edge]:
    return GraphDisplay.of(result).context.edges.pairs


def nodes_of(result: Explanation) -> dict[str, Any]:
    """As the figures take them."""
    return dict(GraphDisplay.of(result).context.nodes)


def _probabilities(result: Explanation) -> dict[str, float]:
    context = GraphDisplay.of(result).context
    return dict(zip(context.classes, context.probabilities, strict=False))


def _indexed(result: Explanation, edges: Iterable[Any]) -> list[Edge]:
    """Edges by their ends' ids -> by their places in the context. One that is out of the node's reach has none."""
    places = {name: at for at, name in enumerate(GraphDisplay.of(result).context.nodes.id)}
    return [(places[source], places[target]) for source, target in edges if source in places and target in places]


def _drawn(network: Network, most: int, name: str, told: str) -> list[Block]:
    figure, folded = network_figure(network, most)
    caption = f"Colour is a node's known class, and arrows show where messages go. {told}"
    if folded:
        largest = number(max(abs(network.edges[edge]) for edge in folded))
        count = f"{len(folded):,} weak edges are" if len(folded) > 1 else "1 weak edge is"
        caption += f" {count} folded away (none above {largest}); +N beside a node counts its own."
    return [Chart(figure, name), Html(network.scale.legend()), Note(caption)]


VIEW = GraphView()
