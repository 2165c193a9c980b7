"""From whatever the user gave as `graph=` to a graph."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch_geometric.data import Data, Dataset

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Upload
from heedmap.models.data.graphs.datasets import PLANETOID, planetoid
from heedmap.models.data.graphs.files import files_of, read_graph
from heedmap.models.data.graphs.graph import Graph
from heedmap.models.data.graphs.motifs import motif_graph
from heedmap.models.data.graphs.pyg import from_data

DATASETS = ("motifs", *PLANETOID)


def graph_of(
    source: Any, usual: Mapping[str, Any] | None = None, *, directed: bool | None = None, label: str | None = None
) -> Graph:
    """Each is read and indexed once, and again if it has changed. `usual` holds defaults for the other options."""
    if not isinstance(directed, bool | None):
        raise InputError(f"directed must be true or false, not {directed!r}.")
    asked = {name: value for name, value in (("directed", directed), ("label", label)) if value is not None}
    graph = _graph_of(source, **{**(usual or {}), **asked})
    if ignored := [name for name, value in asked.items() if graph.reading.get(name) != value]:
        raise InputError(f"{ignored[0]} says how to read files, and {graph.name} is already a graph. Leave it out.")
    return graph


def _graph_of(source: Any, directed: bool | None = None, label: str | None = None) -> Graph:
    if isinstance(source, Graph):
        return source
    if isinstance(source, Data):
        return from_data(source)
    if isinstance(source, Dataset):
        raise InputError("That is a whole PyG data set. Pass one graph of it, such as dataset[0].")
    if isinstance(source, str) and (name := source.strip().lower()) in DATASETS:
        return motif_graph() if name == "motifs" else planetoid(name)
    if isinstance(source, str | os.PathLike) and str(source).strip():
        if not os.path.exists(source):  # noqa: PTH110 - Path.exists raises for a name that is too long
            raise InputError(
                f"There is no graph {str(source)[:80]!r}. Name a file or folder, or {', '.join(DATASETS)}."
            )
        path = Path(source).resolve()
        facts = [(file.name, file.stat()) for file in files_of(path)]
        return _read(path, tuple((name, one.st_size, one.st_mtime_ns) for name, one in facts), directed, label)
    files = source if isinstance(source, list | tuple) else [source]
    if not files or not all(isinstance(file, str | os.PathLike | Upload) and str(file) for file in files):
        raise InputError(f"graph must be a PyG Data object, a file or folder, or one of {', '.join(DATASETS)}.")
    return read_graph(*files, directed=directed, label=label)


@lru_cache(maxsize=2)
def _read(path: Path, stamps: object, directed: bool | None, label: str | None) -> Graph:
    return read_graph(path, directed=directed, label=label)
