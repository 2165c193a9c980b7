"""How the explanation of a molecule or another whole graph is shown."""

from dataclasses import replace

from heedmap.app.figures.blocks import Block, Headline, Note
from heedmap.app.figures.marks import marks_of, scale_of
from heedmap.app.figures.molecule import Painting, legend_on_white, painted_molecule
from heedmap.app.figures.theme import one_line
from heedmap.app.tasks.graph.view import GraphView, attention_weights, is_pooling, probabilities_of
from heedmap.app.views.base import LONGEST_NAME
from heedmap.app.views.classes import class_headline
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import EdgeAttention
from heedmap.models.data.graphs.molecules import has_rdkit
from heedmap.models.tasks.graph.schema import atoms_named
from heedmap.models.tasks.whole_graph.schema import WholeGraphDisplay

HALVES = "The half of a bond that is next to an atom shows"


class WholeGraphView(GraphView):
    """A molecule is drawn as its structure. With no RDKit to draw it, it is a graph like any other."""

    centres, most_edges = 0, 150

    def input_name(self, result: Explanation) -> str:
        context = WholeGraphDisplay.of(result).context
        name = (
            context.smiles
            or result.inputs.get("smiles")
            or f"{result.inputs.get('graph')}, {len(context.nodes.id):,} nodes"
        )
        return one_line(name, LONGEST_NAME)

    def headline(self, result: Explanation) -> Headline:
        prediction = WholeGraphDisplay.of(result).prediction
        headline = class_headline(prediction, probabilities_of(result), "Predicted class")
        label = headline.label if prediction.value is None else f"Predicted {result.targets[0].label}"
        return replace(
            headline, label=label, detail=" · ".join(filter(None, [headline.detail, self.input_name(result)]))
        )

    def unit_name(self, result: Explanation, unit: int) -> str:
        if not WholeGraphDisplay.of(result).context.smiles:
            return super().unit_name(result, unit)
        return atoms_named(result.units[unit])

    def picture(self, result: Explanation, target: int, *, truth: bool = True, most: int | None = None) -> list[Block]:
        display, marks = WholeGraphDisplay.of(result), marks_of(result, target)
        if not (smiles := _drawable(result)):
            return super().picture(result, target, most=most)
        painting = Painting(
            scale=scale_of(marks, result.signed),
            atoms={places[0]: mark for places, mark in zip(display.places, marks, strict=True) if len(places) == 1},
            edges={edge: mark for edges, mark in zip(display.edges_in, marks, strict=True) for edge in edges},
        )
        told = ["Atoms are numbered from 0 in the string's order, and each includes its hydrogens."]
        if painting.edges and not display.inputs.undirected:
            told.append(f"{HALVES} the edge into that atom.")
        return [painted_molecule(smiles, painting), legend_on_white(painting), Note(" ".join(told))]

    def attention_picture(self, result: Explanation, layer: EdgeAttention, head: int | None = None) -> list[Block]:
        if not (smiles := _drawable(result)):
            return super().attention_picture(result, layer, head)
        atoms, edges, scale = attention_weights(result, layer, head)
        told = (
            "An atom's paint is its weight in the molecule's summary. They sum to 1."
            if is_pooling(layer)
            else f"{HALVES} that atom's attention to its neighbour, and the atom shows its attention to itself. "
            "Each atom's weights sum to 1."
        )
        painting = Painting(scale=scale, atoms=atoms, edges=edges)
        return [painted_molecule(smiles, painting), legend_on_white(painting), Note(told)]


def _drawable(result: Explanation) -> str | None:
    return WholeGraphDisplay.of(result).context.smiles if has_rdkit() else None


VIEW = WholeGraphView()
