"""A set of graphs as a batch's inputs."""

import os
from typing import Any

from torch_geometric.data import Data, Dataset

from heedmap.models.data.files.source import Upload
from heedmap.models.data.graphs.tu_format import is_tu, read_tu


def records_in(inputs: Any) -> tuple[str, list[dict[str, Any]]] | None:
    """The name and the inputs of a TU-format folder or zip file, a PyG data set or a list of `Data`."""
    if isinstance(inputs, str | os.PathLike | Upload):
        if not is_tu(inputs):
            return None
        data = read_tu(inputs)
        return data.name, [{"graph": graph, "label": data.targets.of(row)} for row, graph in enumerate(data.graphs)]
    if isinstance(inputs, Dataset) or (isinstance(inputs, list) and inputs and isinstance(inputs[0], Data)):
        return str(getattr(inputs, "name", "The graphs")), [{"graph": data, "label": _label(data)} for data in inputs]
    return None


def _label(data: Any) -> Any:
    """`y`, where it is one class or one value."""
    y = getattr(data, "y", None)
    return y.item() if hasattr(y, "numel") and y.numel() == 1 and not y.isnan() else None  # type: ignore[union-attr]
