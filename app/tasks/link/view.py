"""How a link's explanation is shown."""

from dataclasses import replace

from heedmap.app.figures.blocks import Block, Headline, Note
from heedmap.app.figures.graph_network import node_name
from heedmap.app.tasks.graph.view import GraphView, nodes_of, probabilities_of
from heedmap.app.views.classes import class_headline
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.link.schema import LinkDisplay

HIDDEN = "The graph has this link. Its own edge is hidden from the model, which could otherwise just read it off."
ABSENT = "The graph has no edge between these two nodes, so nothing had to be hidden from the model."


class LinkView(GraphView):
    centres = 2

    def input_name(self, result: Explanation) -> str:
        return f"Link {_ends(result, 50)} of {result.inputs['graph']}"

    def headline(self, result: Explanation) -> Headline:
        display = LinkDisplay.of(result)
        headline = class_headline(display.prediction, probabilities_of(result), "Prediction")
        known = "their own edge is hidden" if display.context.hidden else "not linked in the graph"
        return replace(headline, detail=" · ".join(filter(None, [headline.detail, _ends(result, 60), known])))

    def picture(self, result: Explanation, target: int, *, truth: bool = True, most: int | None = None) -> list[Block]:
        return [
            *super().picture(result, target, most=most),
            Note(HIDDEN if LinkDisplay.of(result).context.hidden else ABSENT),
        ]


def _ends(result: Explanation, longest: int) -> str:
    return " – ".join(node_name(nodes_of(result), end, longest) for end in (0, 1))


VIEW = LinkView()
