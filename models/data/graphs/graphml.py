"""A graph from GraphML. Node attributes are read as the columns of a node table."""

import warnings
from collections import Counter
from dataclasses import replace
from xml.etree.ElementTree import Element, ParseError

import networkx
import numpy as np
import pandas as pd
from defusedxml import ElementTree

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MEGABYTE
from heedmap.models.data.files.source import Source, decode, name_of, read_bytes
from heedmap.models.data.files.tables import MAX_CELLS, table_of
from heedmap.models.data.graphs.graph import Graph, both_ways, unused_on_edges
from heedmap.models.data.graphs.nodes import nodes_of

MAX_BYTES = 50 * MEGABYTE  # a parsed document takes some twenty times its size in memory


def read_graphml(source: Source, directed: bool | None = None, label: str | None = None) -> Graph:
    name = name_of(source)
    content = read_bytes(source)
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES // MEGABYTE} MB for GraphML. Use tables or NPZ.")
    parsed = _parse(decode(content, name).strip(), name)
    defaults = parsed.graph.get("node_default", {})
    # The node's own id comes last, so that it wins over an attribute of that name.
    rows = [{**defaults, **attributes, "id": node} for node, attributes in parsed.nodes(data=True)]
    if len(rows) * len({key for row in rows for key in row}) > MAX_CELLS:
        raise InputError(f"{name} is over the limit of {MAX_CELLS:,} nodes times attributes. Use a part of it.")
    graph = nodes_of(table_of(pd.DataFrame(rows, dtype=object), name), label)
    numbers = {node: at for at, node in enumerate(parsed)}
    edges = np.array([(numbers[one], numbers[other]) for one, other in parsed.edges()], np.int64).reshape(-1, 2).T
    unused = sorted({str(key) for *_, attributes in parsed.edges(data=True) for key in attributes} - {"id"})
    notes = unused_on_edges(unused)
    if directed and not parsed.is_directed():
        notes.append(f"{name} says that its edges have no direction, so they run both ways.")
    one_way = parsed.is_directed() and directed is not False
    return replace(graph, edges=edges if one_way else both_ways(edges), notes=[*graph.notes, *notes])


def _parse(text: str, name: str) -> "networkx.MultiGraph[str]":
    try:
        _require_one_plain_graph(ElementTree.fromstring(text))  # refuses entities, which networkx would expand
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


def _require_one_plain_graph(root: Element) -> None:
    """Without a word, networkx would keep only the first graph, merge nodes of one id, and invent unlisted ones."""
    if len(root.findall(".//{*}graph")) > 1:
        raise ValueError("it holds more than one graph, or nested ones")
    ids = Counter(node.get("id") for node in root.iterfind(".//{*}node"))
    for node, count in ids.items():
        if node is None or count > 1:
            raise ValueError("a node has no id" if node is None else f"more than one node has the id {node!r}")
    for edge in root.iterfind(".//{*}edge"):
        for end in (edge.get("source"), edge.get("target")):
            if end not in ids:
                raise ValueError(f"an edge names {end!r}, which is not a node")
