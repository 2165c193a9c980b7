"""A graph from the files that a user has: node and edge tables, GraphML or NPZ."""

from dataclasses import replace
from pathlib import Path

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source, Upload, name_of, suffix_of
from heedmap.models.data.graphs.arrays import read_npz
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.graphml import read_graphml
from heedmap.models.data.graphs.tables import read_tables

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
GRAPHML = (".graphml", ".xml")
SUFFIXES = (*TABLES, *GRAPHML, ".npz")
WANTED = "a node table and an edge table (CSV, TSV or Excel), one GraphML file or one NPZ file"


def read_graph(*sources: Source, directed: bool | None = None, label: str | None = None) -> Graph:
    """From a folder, one GraphML or NPZ file, or two tables in either order.

    `directed` overrules what the files say; tables that say nothing are undirected. `label` names the class column.
    """
    single = sources[0] if len(sources) == 1 else None
    files = list(sources) if single is None or isinstance(single, Upload) else files_of(Path(single))
    suffixes = [suffix_of(file) for file in files]
    if suffixes == [".npz"]:
        graph = read_npz(files[0], directed)
    elif len(files) == 1 and suffixes[0] in GRAPHML:
        graph = read_graphml(files[0], directed, label)
    elif len(files) == 2 and {*suffixes}.isdisjoint((".npz", *GRAPHML)):
        graph = read_tables(files[0], files[1], directed, label)
    else:
        given = ", ".join(name_of(file) for file in files[:5]) or "no such file"
        raise InputError(f"A graph is {WANTED}, but there is {given}.")
    return replace(
        graph, name=(single and name_of(single)) or graph.name, reading={"directed": directed, "label": label}
    )


def files_of(path: Path) -> list[Path]:
    """The file itself, or those of a folder that make up its graph."""
    if not path.is_dir():
        return [path]
    try:
        files = sorted(file for file in path.iterdir() if file.is_file() and suffix_of(file) in SUFFIXES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    files = [file for file in files if not file.name.lower().startswith((".", "~$", "readme", "licen"))]
    named = [file for file in files if any(word in file.name.lower() for word in ("node", "edge", "link"))]
    return named if len(named) == 2 else files
