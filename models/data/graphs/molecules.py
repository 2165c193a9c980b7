"""Molecules as graphs. RDKit parses them; a node is a heavy atom, and a bond is two edges."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.graphs.graph import Graph

_MAX_ATOMS, _MAX_CHARACTERS = 500, 5_000
_ELEMENTS = ("C", "N", "O", "F", "P", "S", "Cl", "Br", "I")

# Each property is one-hot over its values. Checkpoints depend on this order.
Properties = dict[str, tuple[Callable[[Any], object], Sequence[object]]]
ATOM_PROPERTIES: Properties = {
    "element": (lambda atom: atom.GetSymbol() if atom.GetSymbol() in _ELEMENTS else "other", (*_ELEMENTS, "other")),
    "neighbours": (lambda atom: min(atom.GetDegree(), 4), range(5)),
    "hydrogens": (lambda atom: min(atom.GetTotalNumHs(), 3), range(4)),
    "charge": (lambda atom: int(np.sign(atom.GetFormalCharge())), (-1, 1)),
    "hybridisation": (lambda atom: str(atom.GetHybridization()).lower(), ("sp", "sp2", "sp3")),
    "aromatic": (lambda atom: atom.GetIsAromatic(), (True,)),
    "in a ring": (lambda atom: atom.IsInRing(), (True,)),
}
BOND_PROPERTIES: Properties = {
    "order": (lambda bond: bond.GetBondTypeAsDouble(), (1, 1.5, 2, 3)),
    "conjugated": (lambda bond: bond.GetIsConjugated(), (True,)),
    "in a ring": (lambda bond: bond.IsInRing(), (True,)),
}
_ATOM_FEATURES = [
    name if value is True else f"{name} {value}" for name, (_, values) in ATOM_PROPERTIES.items() for value in values
]


def has_rdkit() -> bool:
    return find_spec("rdkit") is not None


def require_rdkit() -> None:
    if not has_rdkit():
        raise InputError("Molecules need RDKit. Install it with: pip install rdkit")


def parse_smiles(smiles: object) -> Any:
    """An RDKit molecule, whose atoms are numbered as they come in the string."""
    require_rdkit()
    from rdkit import Chem, rdBase

    if not isinstance(smiles, str) or not (text := smiles.strip()):
        raise InputError("Give a molecule as a SMILES string, such as CCO for ethanol.")
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"The SMILES string has {len(text):,} characters, over the limit of {_MAX_CHARACTERS:,}.")
    # RDKit would stop at a space or an unknown character, and give the molecule up to there.
    if not text.isascii() or not text.isprintable() or " " in text:
        raise InputError(f"{text[:60]!r} is not a SMILES string, which has no spaces and only ASCII characters.")
    with rdBase.BlockLogs():
        if (molecule := Chem.MolFromSmiles(text)) is None:
            unchecked = Chem.MolFromSmiles(text, sanitize=False)
            faults = [fault.Message() for fault in Chem.DetectChemistryProblems(unchecked)] if unchecked else []
            cause = " ".join(faults[0].split()) if faults else "Check its symbols, brackets and ring numbers"
            raise InputError(f"{text[:60]!r} is not a valid SMILES string. {cause.rstrip('.')}.")
    if (count := molecule.GetNumAtoms()) > _MAX_ATOMS:
        raise InputError(f"The molecule has {count:,} atoms, over the limit of {_MAX_ATOMS}.")
    return molecule


def molecule_graph(molecule: Any, name: str) -> Graph:
    """With Heedmap's own atom and bond features."""
    ends = np.array(bonds_of(molecule), dtype=np.int64).reshape(-1, 2).T
    bonds = _one_hot(molecule.GetBonds(), BOND_PROPERTIES)
    return Graph(
        name=name,
        features=_one_hot(molecule.GetAtoms(), ATOM_PROPERTIES),
        feature_names=_ATOM_FEATURES,
        titles=elements_of(molecule),
        edges=np.hstack([ends, ends[::-1]]),
        edge_values={"edge_attr": np.vstack([bonds, bonds])},
    )


def bonds_of(molecule: Any) -> list[tuple[int, int]]:
    return [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]


def elements_of(molecule: Any) -> list[str]:
    return [atom.GetSymbol() for atom in molecule.GetAtoms()]


def fragment_count(molecule: Any) -> int:
    from rdkit import Chem

    return len(Chem.GetMolFrags(molecule))


def fragments_of(molecule: Any) -> list[str]:
    """For each atom, the SMILES of its fragment: its ring system, its functional group or its carbon chain.

    A functional group is joined heteroatoms, with any carbon that has a multiple bond to one.
    """
    from rdkit import Chem

    def kind(atom: Any) -> str:
        ends = (bond.GetOtherAtom(atom) for bond in atom.GetBonds() if bond.GetBondTypeAsDouble() > 1)
        return (
            "ring" if atom.IsInRing() else "group" if any(one.GetSymbol() != "C" for one in (atom, *ends)) else "chain"
        )

    pieces = Chem.RWMol(molecule)
    for bond in molecule.GetBonds():
        kinds = {kind(bond.GetBeginAtom()), kind(bond.GetEndAtom())}
        if len(kinds) > 1 or (kinds == {"ring"} and not bond.IsInRing()):
            pieces.RemoveBond(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())
    names = {
        atoms: Chem.MolFragmentToSmiles(molecule, atoms, isomericSmiles=False) for atoms in Chem.GetMolFrags(pieces)
    }
    by_atom = {atom: name for atoms, name in names.items() for atom in atoms}
    return [by_atom[atom] for atom in range(len(by_atom))]


def scaffold_of(molecule: Any) -> str:
    """The Bemis-Murcko scaffold: the rings, and the chains that join them. It is empty where there is no ring."""
    from rdkit.Chem.Scaffolds import MurckoScaffold

    return str(MurckoScaffold.MurckoScaffoldSmiles(mol=molecule))


def _one_hot(items: Sequence[Any], properties: Properties) -> NDArray[np.float32]:
    rows = []
    for item in items:
        found = [(read(item), values) for read, values in properties.values()]
        rows.append([own == value for own, values in found for value in values])
    return np.array(rows, dtype=np.float32).reshape(len(rows), sum(len(values) for _, values in properties.values()))
