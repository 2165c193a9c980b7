"""The whole-graph task: a molecule's or another graph's property, and the nodes, edges or features that decided it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.pyg.backbone import Abilities, PyGBackbone
from heedmap.models.backbones.pyg.subgraph import Subgraph
from heedmap.models.data.files.options import Columns
from heedmap.models.data.graphs.graph import Graph, NodeId
from heedmap.models.data.graphs.molecules import elements_of, fragment_count, molecule_graph, parse_smiles
from heedmap.models.data.graphs.neighbourhood import whole_of
from heedmap.models.data.graphs.options import Sheets
from heedmap.models.readouts import Classification, Regression
from heedmap.models.tasks.graph.base import MASKED, PyGTask, Query, edges_named, limited
from heedmap.models.tasks.graph.encoded import OVER_WHOLE_GRAPH
from heedmap.models.tasks.whole_graph.sources import molecule_in, one_graph


class WholeGraphTask(PyGTask):
    task, level = "whole_graph", "graph"
    baselines = {"blank": "blank features, or the graph with no edges", "masked": MASKED}  # noqa: RUF012
    over = OVER_WHOLE_GRAPH

    @property
    def reads_smiles(self) -> bool:
        return bool(self.config.get("molecules"))

    def _backbone(self, graph: Graph) -> PyGBackbone:
        width = self.config["network"]["edge_features"]
        if width and graph.edge_values.get("edge_attr", graph.edges[0]).shape[1:] != (width,):
            raise InputError(
                f"{self.name} takes {width} features on each edge, as edge_attr, which {graph.name} lacks."
            )
        edge_values = ("edge_attr",) if width else ()
        return PyGBackbone(self.network, Abilities(level=self.level, takes_batch=True, edge_values=edge_values))

    def _featurised(self, molecule: Any, smiles: str) -> Graph:
        if not self.reads_smiles:
            raise InputError(f"{self.name} was not trained on SMILES strings. Give it a graph instead.")
        return molecule_graph(molecule, smiles)

    def _predict(
        self,
        *,
        smiles: str | None = None,
        graph: Any = None,
        index: int | None = None,
        without: Any = (),
        directed: bool | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
        header: bool | None = None,
    ) -> Classification | Regression:
        reading = {"directed": directed, "columns": columns, "sheet": sheet, "encoding": encoding, "header": header}
        return self._predicted(self._query(smiles, graph, index, without, reading))

    def _problem(
        self,
        *,
        smiles: str | None = None,
        graph: Any = None,
        index: int | None = None,
        over: str = "nodes",
        undirected: bool | None = None,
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
        query = self._query(smiles, graph, index, without, reading)
        undirected = smiles is not None if undirected is None else undirected
        return self._explained(query, over, label, against, score, baseline, undirected)

    def _query(
        self, smiles: str | None, given: Any, index: int | None, without: Any, reading: Mapping[str, Any]
    ) -> Query:
        if (smiles is None) == (given is None):
            raise InputError(f"Give {self.name} either a molecule as smiles, or a graph.")
        if smiles is not None:
            if said := [name for name, value in reading.items() if value is not None]:
                raise InputError(f"{said[0]} says how to read a graph's files, and this is a molecule. Leave it out.")
            molecule = parse_smiles(smiles)
            graph = self._featurised(molecule, smiles := smiles.strip())
        else:
            graph, smiles = one_graph(given, index, self.config, **reading)
        inputs = {"smiles": smiles} if given is None else {"graph": graph.name}
        # Only where the nodes are the molecule's atoms in its own order can values be painted on it.
        molecule = molecule_in(graph, smiles) if smiles else None
        aligned = self.align(replace(graph, titles=elements_of(molecule)) if molecule else graph)
        deleted = edges_named(graph, without)
        around = limited(whole_of(graph, deleted), "this graph's output", "Use a smaller graph.")
        warnings = self._unlike_training(molecule) if molecule else []
        case = Case(inputs=inputs, context={"smiles": smiles} if molecule else {}, warnings=warnings)
        return Query(aligned, Subgraph(self._backbone(graph), around), given, deleted, case)

    def _unlike_training(self, molecule: Any) -> list[str]:
        warnings = []
        if (count := fragment_count(molecule)) > 1:
            warnings.append(
                f"This is a salt or a mixture, in {count} parts with no bond between them. The model is given them "
                "all, so delete the counter-ion to see the parent molecule alone."
            )
        elif molecule.GetNumAtoms() == 1:
            warnings.append("This molecule is a single atom besides its hydrogens, so there are no bonds to explain.")
        seen = self.config.get("elements")
        if seen and (unseen := sorted(set(elements_of(molecule)) - set(seen))):
            warnings.append(
                f"No molecule that {self.name} was trained on holds {', '.join(unseen)}, so it is guessing."
            )
        return warnings
