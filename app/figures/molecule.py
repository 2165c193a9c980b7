"""A molecule as RDKit draws it, with values painted under its atoms and bonds."""

import base64
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from markupsafe import Markup

from heedmap.app.figures.blocks import Html
from heedmap.app.figures.graph_layout import Edge
from heedmap.app.figures.graph_network import MISSED
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import MUTED, Scale
from heedmap.attribution.maps import Floats
from heedmap.models.data.graphs.molecules import parse_smiles

BOND_LENGTH, MARGIN, ATOM_RADIUS, BOND_WIDTH = 62, 34, 16, 16  # pixels
RDKIT_BOND_LENGTH = 1.5  # in its own coordinates


@dataclass(frozen=True, kw_only=True)
class Painting:
    """Atoms are numbered as in the SMILES string. An edge is painted on the half of its bond that is at its target."""

    scale: Scale
    atoms: Mapping[int, float] = field(default_factory=dict)
    edges: Mapping[Edge, float] = field(default_factory=dict)
    missed: Collection[tuple[int, ...]] = ()  # atoms or bonds that matter more than their values say
    removed: Collection[tuple[int, ...]] = ()


@dataclass(frozen=True, eq=False)
class _Skeleton:
    svg: str
    size: tuple[int, int]
    places: Floats  # [atom, 2], in pixels
    names: list[str]


def painted_molecule(smiles: str, painting: Painting) -> Html:
    """On white in either theme, as structures are printed. Pointing at an atom or a bond shows its value."""
    skeleton = _skeleton(smiles)
    places, scale, (width, height) = skeleton.places, painting.scale, skeleton.size
    shapes = [
        _line(places[[target, source]], scale.colour(value)) for (source, target), value in painting.edges.items()
    ]
    shapes += [
        _circle(places[atom], f'fill="{_on_white(scale.colour(value))}"') for atom, value in painting.atoms.items()
    ]
    for marked, colour, dashes in ((painting.missed, MISSED, "5 3"), (painting.removed, MUTED, "2 3")):
        outline = f'fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{dashes}"'
        shapes += [_circle(places[list(atoms)].mean(axis=0), outline, ATOM_RADIUS + 3) for atoms in marked]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
        f'<rect width="{width}" height="{height}" rx="8" fill="white"/>{"".join(shapes)}{skeleton.svg}</svg>'
    )
    return Html(
        Markup(
            '<div class="hm-image hm-molecule" style="width: {}px">'
            '<img alt="{}" src="data:image/svg+xml;base64,{}">{}</div>'
        ).format(
            width,
            f"The structure of {smiles}, painted with values",
            base64.b64encode(svg.encode()).decode(),
            Markup().join(_hover_spots(skeleton, painting)),
        )
    )


def legend_on_white(scale: Scale) -> Html:
    """So that its colours are those of the drawing in a dark theme too."""
    return Html(Markup('<div class="hm-on-white">{}</div>').format(scale.legend()))


@lru_cache(maxsize=16)
def _skeleton(smiles: str) -> _Skeleton:
    from rdkit.Chem.Draw import rdMolDraw2D

    molecule = rdMolDraw2D.PrepareMolForDrawing(parse_smiles(smiles), addChiralHs=False)
    extent = np.ptp(molecule.GetConformer().GetPositions()[:, :2], axis=0) * BOND_LENGTH / RDKIT_BOND_LENGTH
    width, height = (int(side) for side in extent + 3 * MARGIN)
    drawer = rdMolDraw2D.MolDraw2DSVG(width, height)
    options = drawer.drawOptions()
    settings = {"clearBackground": False, "addAtomIndices": True, "annotationFontScale": 0.6, "fixedFontSize": 19}
    for name, value in {
        **settings,
        "padding": MARGIN / max(width, height),
        "fixedBondLength": BOND_LENGTH / RDKIT_BOND_LENGTH,
    }.items():
        setattr(options, name, value)
    options.useBWAtomPalette()  # colour is kept for the values
    drawer.DrawMolecule(molecule)
    drawer.FinishDrawing()
    atoms = list(molecule.GetAtoms())
    places = np.array([tuple(drawer.GetDrawCoords(atom.GetIdx())) for atom in atoms])
    drawing = drawer.GetDrawingText()
    body = drawing[drawing.index(">", drawing.index("<svg")) + 1 : drawing.rindex("</svg>")]
    return _Skeleton(body, (width, height), places, [f"{atom.GetSymbol()}{atom.GetIdx()}" for atom in atoms])


def _hover_spots(skeleton: _Skeleton, painting: Painting) -> list[Markup]:
    names, places, signed = skeleton.names, skeleton.places, painting.scale.signed
    spots = []
    for (source, target), value in painting.edges.items():
        joint = "–" if painting.edges.get((target, source)) == value else " → "
        spots.append((0.65 * places[target] + 0.35 * places[source], names[source] + joint + names[target], value))
    spots += [(places[atom], names[atom], value) for atom, value in painting.atoms.items()]
    across, down = 200 * ATOM_RADIUS * 0.75 / np.array(skeleton.size)
    spot = Markup('<span title="{}" style="left: {:.1f}%; top: {:.1f}%; width: {:.1f}%; height: {:.1f}%"></span>')
    return [
        spot.format(
            f"{name}: {number(value, sign=signed)}",
            *(100 * place / skeleton.size - (across / 2, down / 2)),
            across,
            down,
        )
        for place, name, value in spots
    ]


def _line(ends: Floats, colour: str) -> str:
    """From the first end to the middle."""
    (x1, y1), (x2, y2) = ends[0], ends.mean(axis=0)
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{_on_white(colour)}" stroke-width="{BOND_WIDTH}"/>'


def _circle(centre: Floats, paint: str, radius: int = ATOM_RADIUS) -> str:
    return f'<circle cx="{centre[0]:.1f}" cy="{centre[1]:.1f}" r="{radius}" {paint}/>'


def _on_white(colour: str) -> str:
    """Opaque, since paint that overlaps would otherwise look stronger than it is."""
    *channels, alpha = map(float, colour.removeprefix("rgba(").removesuffix(")").split(","))
    return "#" + "".join(f"{round(alpha * channel + (1 - alpha) * 255):02x}" for channel in channels)
