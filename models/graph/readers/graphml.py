"""A graph from GraphML. Node attributes are read as the columns of a node table."""

import warnings
from dataclasses import replace
from xml.etree.ElementTree import ParseError

import networkx
import numpy as np
import pandas as pd
from defusedxml import ElementTree

from heedmap.attribution.errors import InputError
from heedmap.models.files.source import Source, name_of, read_text
from heedmap.models.files.tables import table_of
from heedmap.models.graph.graph import Graph, both_ways
from heedmap.models.graph.readers.nodes import nodes_of


def read_graphml(source: Source, directed: bool | None = None, label: str | None = None) -> Graph:
    name = name_of(source)
    parsed = _parse(read_text(source), name)
    defaults = parsed.graph.get("node_default", {})
    # The node's own id comes last, so that it wins over an attribute of that name.
    rows = [{**defaults, **attributes, "id": node} for node, attributes in parsed.nodes(data=True)]
    graph = nodes_of(table_of(pd.DataFrame(rows, dtype=object), name), label)
    numbers = {node: at for at, node in enumerate(parsed)}
    edges = np.array([(numbers[one], numbers[other]) for one, other in parsed.edges()], np.int64).reshape(-1, 2).T
    unused = sorted({str(key) for *_, attributes in parsed.edges(data=True) for key in attributes} - {"id"})
    notes = [f"The model does not use the edges' {', '.join(map(repr, unused[:5]))}."] if unused else []
    if directed and not parsed.is_directed():
        notes.append(f"{name} says that its edges have no direction, so they run both ways.")
    one_way = parsed.is_directed() and directed is not False
    return replace(graph, edges=edges if one_way else both_ways(edges), notes=[*graph.notes, *notes])


def _parse(text: str, name: str) -> "networkx.MultiGraph[str]":
    text = text.strip()
    try:
        ElementTree.fromstring(text)  # refuses entity declarations, which networkx would expand
        with warnings.catch_warnings(action="ignore"):
            return networkx.parse_graphml(text, force_multigraph=True)
    except (
        ParseError,
        networkx.NetworkXError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{name} is not valid GraphML ({cause}). Export it again.") from error
