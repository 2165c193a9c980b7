"""How a node's explanation is shown."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from heedmap.app.figures import graph_heads
from heedmap.app.figures.blocks import Block, Chart, Heading, Headline, Html, Note, Table
from heedmap.app.figures.graph_layout import Edge
from heedmap.app.figures.graph_network import MOST_EDGES, Network, network_figure, node_name
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import Scale
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionRecord, EdgeAttention
from heedmap.attribution.wording import percent

MOST_ROWS = 8


class GraphView(View):
    title = "Graph attention"

    def nouns(self, result: Explanation) -> str:
        return str(result.inputs["over"])

    def headline(self, result: Explanation) -> Headline:
        nodes, predicted = result.context["nodes"], result.prediction["label"]
        known = nodes["label"][0]
        verdict = "no label" if known is None else "matches its label" if known == predicted else f"labelled {known}"
        detail = (
            f"Probability {percent(result.prediction['probability'])} · {verdict} · node {node_name(nodes, 0, 120)}"
        )
        return Headline("Predicted class", predicted, detail)

    def explained(self, result: Explanation, target: int) -> str:
        label = result.inputs.get("label", result.prediction["label"])
        against = f" against “{result.inputs['against']}”" if "against" in result.inputs else ""
        return f"the {result.targets[target].score_kind.replace('_', '-')} of “{label}”{against}"

    def unit_name(self, result: Explanation, unit: int) -> str:
        nodes, over = result.context["nodes"], result.inputs["over"]
        if over == "features":
            return result.units[unit].label
        if over == "nodes":
            return node_name(nodes, unit) + (", its own features" if unit == 0 else "")
        edges = result.context["edges"]
        ends = (edges["source"][unit], edges["target"][unit]) if edges["source"] else (0, 0)
        return " → ".join(node_name(nodes, end, 30) for end in ends)

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        return super().evidence(result, target) if result.inputs["over"] == "features" else picture(result, target)

    def details(self, result: Explanation, target: int) -> list[Block]:
        blocks: list[Block] = []
        if (over := result.inputs["over"]) != "features":
            values = result.targets[target].values
            top = np.argsort(-np.abs(values), kind="stable")[:MOST_ROWS].tolist()
            rows = [[self.unit_name(result, unit), number(float(values[unit]), sign=result.signed)] for unit in top]
            blocks += [Heading(f"The strongest {over}"), Table([over[:-1].capitalize(), "Value"], rows)]
        ranked = sorted(zip(result.context["probabilities"], result.context["classes"], strict=True), reverse=True)
        chances = [[name, percent(chance)] for chance, name in ranked[:MOST_ROWS]]
        return [*blocks, Heading("The most likely classes"), Table(["Class", "Probability"], chances)]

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
    by_node = result.inputs["over"] == "nodes"
    hops, off = result.context["nodes"]["hops"], set(result.experiments.get("switched_off", ()))
    if by_node:  # one way home for each node is enough
        edges = [edge for edge in edges if hops[edge[1]] < hops[edge[0]]]
    units = [edge[0] for edge in edges] if by_node else range(len(edges))
    network = Network(
        nodes=result.context["nodes"],
        classes=result.context["classes"],
        edges={edge: values[unit] for edge, unit in zip(edges, units, strict=True)},
        scale=Scale.of(values, result.signed),
        node_values=dict(enumerate(values)) if by_node else None,
        planted=_indexed(result, result.context["planted"]) if truth else (),
        removed=[edge for edge, unit in zip(edges, units, strict=True) if unit in off],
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
        nodes=result.context["nodes"],
        classes=result.context["classes"],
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
    return list(zip(result.context["edges"]["source"], result.context["edges"]["target"], strict=True))


def _indexed(result: Explanation, edges: Iterable[Any]) -> list[Edge]:
    """Edges by their ends' ids -> by their places in the context. One that is out of the node's reach has none."""
    places = {name: at for at, name in enumerate(result.context["nodes"]["id"])}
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
