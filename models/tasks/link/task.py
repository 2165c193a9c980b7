"""The link task: whether two nodes are joined, and the edges, nodes or features that decided it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.pyg.subgraph import Subgraph
from heedmap.models.data.files.options import Columns
from heedmap.models.data.graphs.graph import Graph, NodeId
from heedmap.models.data.graphs.neighbourhood import neighbourhood
from heedmap.models.data.graphs.options import Sheets
from heedmap.models.readouts import Classification, Regression
from heedmap.models.tasks.graph.base import PyGTask, Query, edges_named, has_edge, limited
from heedmap.models.tasks.graph.task import BASELINES

CLASSES = ("no link", "link")
ISOLATED = "No other edge leads into these two nodes, so only their own features decide."

Link = Sequence[NodeId] | str


class LinkTask(PyGTask):
    """The link's own edge is hidden in both directions. A model that saw it could read its answer off the graph."""

    task = level = "link"
    baselines = BASELINES | {"blank": "the two nodes alone, or blank features"}

    def _predict(
        self,
        *,
        link: Link | None = None,
        first_node: NodeId | None = None,
        second_node: NodeId | None = None,
        graph: Any = None,
        without: Sequence[Sequence[NodeId]] = (),
        directed: bool | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
        header: bool | None = None,
    ) -> Classification | Regression:
        reading = {"directed": directed, "columns": columns, "sheet": sheet, "encoding": encoding, "header": header}
        return self._predicted(self._query(_named(link, first_node, second_node), graph, without, reading))

    def _problem(
        self,
        *,
        link: Link | None = None,
        first_node: NodeId | None = None,
        second_node: NodeId | None = None,
        graph: Any = None,
        over: str = "edges",
        undirected: bool = False,
        label: str | int | None = None,
        against: str | int | None = None,
        score: str = "log_odds",
        baseline: str = "blank",
        without: Sequence[Sequence[NodeId]] = (),
        directed: bool | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
        header: bool | None = None,
    ) -> Problem:
        reading = {"directed": directed, "columns": columns, "sheet": sheet, "encoding": encoding, "header": header}
        query = self._query(_named(link, first_node, second_node), graph, without, reading)
        return self._explained(query, over, label, against, score, baseline, undirected)

    def _query(self, link: Link, given: Any, without: Any, reading: Mapping[str, Any]) -> Query:
        aligned = self.align(given, **reading)
        graph = aligned.graph
        backbone, deleted, (first, second) = self._backbone(graph), edges_named(graph, without), _ends(graph, link)
        hidden = [edge for edge in ((first, second), (second, first)) if has_edge(graph, *edge)]
        around = neighbourhood(graph, np.array([first, second]), backbone.abilities.reach, [*hidden, *deleted])
        case = Case(
            inputs={"graph": graph.name, "link": [graph.id_of(first), graph.id_of(second)]},
            context={"hidden": [[graph.id_of(end) for end in edge] for edge in hidden]},
            warnings=[] if around.pairs.size else [ISOLATED],
        )
        return Query(aligned, Subgraph(backbone, limited(around, "this link", "Choose another.")), given, deleted, case)


def _named(link: Link | None, first: NodeId | None, second: NodeId | None) -> Link:
    if link is not None and first is None and second is None:
        return link
    if link is None and first is not None and second is not None:
        return first, second
    raise InputError("Name the link's two nodes once: as link=[3, 17], or as first_node and second_node.")


def _ends(graph: Graph, link: Any) -> tuple[int, int]:
    """From a pair, or from `a,b` as a flag or a table's cell holds it."""
    if isinstance(link, str):
        link = [end.strip(" \"'") for end in link.strip("[]() ").split("," if "," in link else None)]
    ends = link.tolist() if hasattr(link, "tolist") else link
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise InputError("link must name two nodes, as in link=[3, 17].")
    first, second = map(graph.number_of, ends)
    if first == second:
        raise InputError("A link joins two different nodes. Choose another node for one end.")
    return first, second
