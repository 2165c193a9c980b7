"""How a node's explanation is shown, and what links and whole graphs share with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from heedmap.app.figures import graph_heads
from heedmap.app.figures.blocks import Block, Chart, Heading, Headline, Html, Note
from heedmap.app.figures.graph_layout import Edge
from heedmap.app.figures.graph_network import MOST_EDGES, Network, network_figure, node_name
from heedmap.app.figures.marks import Mark, key, marks_of, scale_of
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import Scale
from heedmap.app.views.base import View, unmeasured_count
from heedmap.app.views.classes import class_headline, outputs_table, score_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionRecord, EdgeAttention
from heedmap.models.tasks.graph.schema import WHOLE_GRAPH, GraphDisplay, nouns_of

MOST_ROWS = 8


class GraphView(View):
    centres = 1  # the nodes that the prediction is about, which come first; 0 where it is about them all
    most_edges = MOST_EDGES

    def nouns(self, result: Explanation) -> str:
        return nouns_of(GraphDisplay.of(result).inputs.over, is_molecule=bool(result.context.get("smiles")))

    def input_name(self, result: Explanation) -> str:
        return f"Node {node_name(nodes_of(result), 0)} of {result.inputs['graph']}"

    def headline(self, result: Explanation) -> Headline:
        display = GraphDisplay.of(result)
        prediction, known = display.prediction, display.context.nodes.label[0]
        headline = class_headline(prediction, probabilities_of(result), "Predicted class")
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
        display, nodes = GraphDisplay.of(result), nodes_of(result)
        places = display.places[unit]
        if len(places) == 1:
            return node_name(nodes, places[0]) + (", its own features" if places[0] < self.centres else "")
        arrow = " ↔ " if len(display.edges_in[unit]) > 1 else " → "
        return arrow.join(node_name(nodes, end, 30) for end in places) or result.units[unit].label

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        if GraphDisplay.of(result).inputs.over == "features":
            return super().evidence(result, target)
        return self.picture(result, target)

    def details(self, result: Explanation, target: int) -> list[Block]:
        blocks: list[Block] = []
        if (nouns := self.nouns(result)) != "features":
            noun = nouns.removesuffix("s").replace("s and ", " or ").capitalize()
            blocks += [Heading(f"The strongest {nouns}"), self.strongest_table(result, target, noun, MOST_ROWS)]
            blocks += [Note(count.strip())] if (count := unmeasured_count(result, target)) else []
        values_given = GraphDisplay.of(result).context.values
        return [*blocks, *outputs_table(probabilities_of(result), values_given, "Class", "classes")]

    def attention(self, result: Explanation) -> list[Block]:
        blocks = uniformity(result)
        for layer in layers_of(result):
            blocks += [Heading(f"{layer.name}, mean of its heads"), *self.attention_picture(result, layer)]
        return blocks

    def head(self, result: Explanation, record: AttentionRecord, layer: int, head: int) -> list[Block]:
        assert isinstance(record, EdgeAttention)
        return [Heading(f"{record.name}, head {head + 1}"), *self.attention_picture(result, record, head)]

    def picture(self, result: Explanation, target: int, *, truth: bool = True, most: int | None = None) -> list[Block]:
        """The values of edges or nodes on the neighbourhood. The drawing comes first."""
        display, marks = GraphDisplay.of(result), marks_of(result, target)
        hops, over = display.context.nodes.hops, display.inputs.over
        by_node = {places[0]: unit for unit, places in enumerate(display.places) if len(places) == 1}
        # Of an edge's two directions, the one that leads towards a centre is drawn.
        by_edge = {
            max(edges, key=lambda edge: hops[edge[0]]): unit for unit, edges in enumerate(display.edges_in) if edges
        }
        both_ways = [edge for edge, unit in by_edge.items() if len(display.edges_in[unit]) > 1]
        if over == "nodes":
            by_edge, both_ways = self._edges_between_nodes(display, marks)
        network = Network(
            **self._setting(result),
            edges={edge: marks[unit] for edge, unit in by_edge.items()},
            both_ways=set(both_ways),
            paints_edges=over != "nodes",
            scale=scale_of(marks, result.signed),
            node_marks={node: marks[unit] for node, unit in by_node.items()},
            planted=indexed(result, display.context.planted) if truth else (),
        )
        told = ["A node's halo shows its value."] if by_node else []
        told += [] if over == "nodes" else ["An edge's width and colour show its value."]
        return _drawn(network, most or self.most_edges, "Neighbourhood" if self.centres else "Graph", " ".join(told))

    def attention_picture(self, result: Explanation, layer: EdgeAttention, head: int | None = None) -> list[Block]:
        """One head, or the mean of all."""
        on_nodes, on_edges, scale = attention_weights(result, layer, head)
        if is_pooling(layer):
            weights = [on_nodes[node] for node in sorted(on_nodes)]
            units, both_ways = self._edges_between_nodes(GraphDisplay.of(result), weights)
            edges = {edge: weights[node] for edge, node in units.items()}
            shown: dict[str, Any] = {"node_marks": on_nodes, "both_ways": set(both_ways), "paints_edges": False}
            told = "A halo is a node's weight in the graph's summary. They sum to 1."
        else:
            edges, shown = on_edges, {"loops": on_nodes}
            told = "A halo is a node's self-loop. The weights into each node sum to 1."
        network = Network(**self._setting(result), edges=edges, scale=scale, **shown)
        return _drawn(network, self.most_edges, f"Attention in {layer.name.lower()}", told)

    def _setting(self, result: Explanation) -> dict[str, Any]:
        classes = GraphDisplay.of(result).context.classes if self.centres == 1 else ()
        return {"nodes": nodes_of(result), "classes": classes, "centres": self.centres}

    def _edges_between_nodes(self, display: GraphDisplay, marks: Sequence[Mark]) -> tuple[dict[Edge, int], list[Edge]]:
        """Edges with no value, each with the node that decides whether it is shown; and the two-way ones."""
        hops, edges = display.context.nodes.hops, display.context.edges.pairs
        if self.centres:  # one way home for each node is enough
            return {edge: edge[0] for edge in edges if hops[edge[1]] < hops[edge[0]]}, []
        two_way = set(edges) & {edge[::-1] for edge in edges}
        once = [edge for edge in edges if edge not in two_way or edge[0] < edge[1]]
        return {edge: max(edge, key=lambda node: marks[node].size) for edge in once}, list(two_way)


def attention_weights(
    result: Explanation, layer: EdgeAttention, head: int | None
) -> tuple[dict[int, Mark], dict[Edge, Mark], Scale]:
    """Those on nodes, which are a pooling's or a layer's self-loops, and those on edges."""
    weights = layer.weights.mean(axis=0) if head is None else layer.weights[head]
    ends = zip(layer.source, layer.source if is_pooling(layer) else layer.target, strict=True)
    totals: dict[Edge, float] = defaultdict(float)  # the copies of a repeated edge add up
    for edge, weight in zip(indexed(result, ends), weights, strict=True):
        totals[edge] += float(weight)
    on_nodes = {source: Mark(weight) for (source, target), weight in totals.items() if source == target}
    on_edges = {edge: Mark(weight) for edge, weight in totals.items() if edge[0] != edge[1]}
    return on_nodes, on_edges, Scale.of(list(totals.values()), signed=False)


def is_pooling(layer: EdgeAttention) -> bool:
    return set(layer.target) == {WHOLE_GRAPH} and not layer.name.startswith("Layer")


def uniformity(result: Explanation) -> list[Block]:
    chart = graph_heads.uniformity_chart(layers_of(result))
    return [Heading("How far each head is from uniform"), chart, Note(graph_heads.CAPTION)]


def layers_of(result: Explanation) -> list[EdgeAttention]:
    return [layer for layer in result.attention if isinstance(layer, EdgeAttention)]


def nodes_of(result: Explanation) -> Mapping[str, Any]:
    """As the figures take them."""
    return dict(GraphDisplay.of(result).context.nodes)


def probabilities_of(result: Explanation) -> dict[str, float]:
    context = GraphDisplay.of(result).context
    return dict(zip(context.classes, context.probabilities, strict=False))


def indexed(result: Explanation, edges: Iterable[Any]) -> list[Edge]:
    """Edges by their ends' ids -> by their places in the context. One that is out of the node's reach has none."""
    places = {name: at for at, name in enumerate(GraphDisplay.of(result).context.nodes.id)}
    return [(places[source], places[target]) for source, target in edges if source in places and target in places]


def _drawn(network: Network, most: int, name: str, told: str) -> list[Block]:
    figure, folded = network_figure(network, most)
    sentences = ["Colour is a node's known class."] if any(network.nodes["label"]) else []
    sentences += ["Arrows show where messages go."] if set(network.edges) - set(network.both_ways) else []
    sentences.append(told)
    if folded:
        sizes = [size for edge in folded if (size := network.edges[edge].size) >= 0]
        kinds = [f"{len(sizes):,} weak (none above {number(max(sizes))})"] if sizes else []
        kinds += [f"{len(folded) - len(sizes):,} not measured"] if len(sizes) < len(folded) else []
        sentences.append(f"Edges folded away: {' and '.join(kinds)}. +N beside a node counts its own.")
    drawn = [network.edges[edge] for edge in network.edges.keys() - folded if network.paints_edges]
    legend = Markup("<div>{}{}</div>").format(network.scale.legend(), key([*drawn, *network.node_marks.values()]))
    return [Chart(figure, name), Html(legend), Note(" ".join(sentences))]


VIEW = GraphView()
