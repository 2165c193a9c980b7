"""Molecules and whole graphs in a batch."""

from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.tasks.graph.judge import GraphJudge


class WholeGraphJudge(GraphJudge):
    def input(self, result: Explanation) -> str:
        size = f"{len(result.context['nodes']['id']):,} nodes"
        return str(result.context.get("smiles") or result.inputs.get("smiles") or f"{result.inputs['graph']}, {size}")

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """An atom counts for its element and a bond for its two. Other graphs' nodes count for their degree."""
        if unit.kind == "feature":
            return unit.label
        nodes, is_edge = result.context["nodes"], unit.kind == "edge"
        places = [nodes["id"].index(unit.details[end]) for end in (("source", "target") if is_edge else ("node",))]
        if "smiles" in result.context:
            return "–".join(sorted(nodes["title"][place] for place in places)) + (" bond" if is_edge else " atom")
        degrees = sorted(result.context["edges"]["target"].count(place) for place in places)
        return "an edge between degrees {} and {}".format(*degrees) if is_edge else f"a node of degree {degrees[0]}"


JUDGE = WholeGraphJudge()
