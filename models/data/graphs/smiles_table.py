"""A table with a molecule on each row: its SMILES string, and a class, labels or values."""

from dataclasses import replace
from functools import partial

import numpy as np

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.contents import holds_numbers, is_row_number, mostly
from heedmap.models.data.files.options import NO_OPTIONS, Columns, ReadOptions
from heedmap.models.data.files.roles import Role, match_roles, usual_names
from heedmap.models.data.files.source import Source
from heedmap.models.data.files.tables import Table, read_table
from heedmap.models.data.graphs.features import NO_VALUE
from heedmap.models.data.graphs.graph_set import MAX_GRAPHS, MOST_NUMBERED_CLASSES, GraphSet, Targets
from heedmap.models.data.graphs.molecules import molecule_graph, parse_smiles, require_rdkit, scaffold_of

SMILES_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "smi", "mol", "molecule", "structure")
UNKNOWN = NO_VALUE - {"-"}  # which may be the class opposite "+"
PARTS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("validation", "valid", "val", "dev"), "validation"
)


def _is_smiles(text: str) -> bool:
    try:
        parse_smiles(text)
    except InputError:
        return False
    return True


def _could_be_labels(table: Table, column: str) -> bool:
    if holds_numbers(table, column):
        return not is_row_number(table, column)
    return 1 < len(table.distinct(column)[1]) <= min(MOST_NUMBERED_CLASSES, len(table) / 2)


ROLES = (
    Role("smiles", SMILES_NAMES, "the molecules", partial(mostly, test=_is_smiles), required=True, ranked=True),
    Role("split", ("set", "subset"), "the split", partial(mostly, test=lambda text: text.lower() in PARTS)),
    Role("name", ("compound", "compound id", "title", "mol_id", "id"), "the molecules' names", ranked=True),
    Role("label", ("class", "target", "value", "y", "activity"), "what to predict", _could_be_labels, several=True),
)


def read_smiles_table(
    source: Source, options: ReadOptions = NO_OPTIONS, kind: str | None = None, remembered: Columns | None = None
) -> GraphSet:
    """Rows that RDKit cannot read are left out, and named in `notes`.

    `kind` is as in `Targets.of_numbers`. The `remembered` columns of a model's training count where the table has them.
    """
    require_rdkit()
    table = read_table(source, expect=usual_names(ROLES), max_rows=MAX_GRAPHS, options=options)
    usable = {
        role: names
        for role, names in ReadOptions.of(remembered).chosen
        if all(table.find(name) and name not in options.column_names for name in names)
    }
    columns = match_roles(table, ROLES, replace(options, chosen=ReadOptions.of(usable | options.columns).chosen))
    columns.fill_in_order("smiles")
    columns.fill_in_order("label")
    reading = columns.settle()
    molecules, faults = {}, []
    for row, text in enumerate(table.text(columns.require("smiles"))):
        progress.report("Reading molecules", row, len(table))
        try:
            molecules[row] = parse_smiles(text)
        except InputError as error:
            faults.append(f"{table.where(row)}: {error}")
    if not molecules:
        raise InputError(faults[0] if faults else f"{table.name} has no rows. Add molecules.")
    notes = [f"Left out {len(faults):,} of {len(table):,} rows, such as {faults[0]}"] if faults else []
    table = table.rows(np.array(list(molecules)))
    smiles = table.text(columns.require("smiles")).tolist()
    names = table.text(name) if (name := columns.get("name")) else smiles
    targets = _targets(table, columns.all("label"), kind)
    if targets.names and (unknown := int(np.isnan(targets.rows).all(axis=1).sum())):
        notes.append(f"{unknown:,} of {len(table):,} molecules have no label, and are not trained or scored on.")
    return GraphSet(
        name=table.name,
        graphs=[molecule_graph(molecule, name) for molecule, name in zip(molecules.values(), names, strict=True)],
        targets=targets,
        smiles=smiles,
        scaffolds=[scaffold_of(molecule) for molecule in molecules.values()],
        marks=_marks(table, split) if (split := columns.get("split")) else None,
        notes=notes,
        reading=reading,
    )


def _targets(table: Table, columns: tuple[str, ...], kind: str | None) -> Targets:
    if not columns:
        return Targets(np.empty((len(table), 0)), (), "values")
    texts = {column: table.text(column) for column in columns}
    blanked = {
        column: np.where([text.casefold() in UNKNOWN for text in cells], "", cells) for column, cells in texts.items()
    }
    table = replace(table, cells={**table.cells, **blanked})
    if len(columns) == 1 and kind != "values" and _holds_named_classes(table, columns[0], kind):
        return Targets.of_classes(table.text(columns[0]).tolist())
    return Targets.of_numbers(np.stack([table.numbers(column) for column in columns], axis=1), columns, kind)


def _holds_named_classes(table: Table, column: str, kind: str | None) -> bool:
    """Measurements with many cells such as ">100" among them are still no classes, unless the user says so."""
    if holds_numbers(table, column):
        return False
    numbers = table.numbers(column, strict=False)[:, None]
    return Targets.of_numbers(numbers, [column], kind).returns == "logits"


def _marks(table: Table, column: str) -> list[str]:
    texts = [text.lower() for text in table.text(column)]
    for row, text in enumerate(texts):
        if text not in PARTS:
            raise InputError(f"{table.where(row)}: the split {text[:40]!r} is not train, validation or test. Mend it.")
    return [PARTS[text] for text in texts]
