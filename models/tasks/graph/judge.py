"""Classified nodes in a batch."""

from typing import Any

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.batch.judges import ClassJudge


class GraphJudge(ClassJudge):
    def classes(self, result: Explanation) -> list[str]:
        return list(result.context.get("classes", ()))


class NodeJudge(GraphJudge):
    def mark(self, result: Explanation, label: Any) -> Row:
        """An input with no label of its own takes its node's, where the graph has one of the model's classes."""
        known = result.context["nodes"]["label"][0]
        is_single_class = not {"value", "labels"} & result.prediction.keys()
        if label is None and is_single_class and known in self.classes(result):
            return {"label": known, "correct": known == result.prediction["label"]}
        return super().mark(result, label)

    def input(self, result: Explanation) -> str:
        title = result.context["nodes"]["title"][0]
        return f"node {result.inputs['node']}" + (f": {title}" if title else "")

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Few edges reach two of the nodes explained, so an edge counts for the node that it comes from."""
        if unit.kind == "feature":
            return unit.label
        node = unit.details["source" if unit.kind == "edge" else "node"]
        return "the node itself" if node == result.inputs["node"] else f"node {node}"


JUDGE = NodeJudge()
