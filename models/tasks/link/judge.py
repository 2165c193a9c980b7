"""Links in a batch."""

from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.tasks.graph.judge import GraphJudge


class LinkJudge(GraphJudge):
    def input(self, result: Explanation) -> str:
        return "link {} – {}".format(*result.inputs["link"])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Few nodes are near two of the links explained, so a unit counts for its place around the link."""
        if unit.kind == "feature":
            return unit.label
        nodes, edges = result.context["nodes"], result.context["edges"]
        node = nodes["id"].index(unit.details["source" if unit.kind == "edge" else "node"])
        if (hops := nodes["hops"][node]) != 1:
            return f"a node {hops} hops away" if hops else "an end of the link"
        ends = {target for source, target in zip(edges["source"], edges["target"], strict=True) if source == node}
        return "a common neighbour" if ends >= {0, 1} else "a neighbour of one end"


JUDGE = LinkJudge()
