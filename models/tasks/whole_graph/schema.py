"""What a whole graph's result holds."""

from typing import Self

from pydantic import model_validator

from heedmap.attribution.errors import InputError
from heedmap.attribution.schema import require
from heedmap.models.data.graphs.molecules import elements_of, has_rdkit, parse_smiles
from heedmap.models.tasks.graph.schema import Context, GraphDisplay


class WholeGraphContext(Context):
    smiles: str | None = None  # where the nodes are this molecule's atoms, in its order

    @model_validator(mode="after")
    def _atoms_agree(self) -> Self:
        if self.smiles and has_rdkit():
            try:
                elements = elements_of(parse_smiles(self.smiles))
            except InputError:
                elements = []
            require(elements == list(self.nodes.title), "its nodes are not the atoms of its molecule")
        return self


class WholeGraphDisplay(GraphDisplay):
    context: WholeGraphContext


DISPLAY = WholeGraphDisplay
