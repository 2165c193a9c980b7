"""A graph from GraphML, GEXF or GML, through networkx. Node attributes are read as the columns of a node table."""

import io
import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, tostring

import networkx
import numpy as np
import pandas as pd
from defusedxml import ElementTree

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.limits import MEGABYTE
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.source import Source, encoding_notes, name_of, read_bytes, suffix_of, text_and_encoding
from heedmap.models.data.files.tables import MAX_CELLS, table_of
from heedmap.models.data.graphs.graph import Graph, both_ways, unused_on_edges
from heedmap.models.data.graphs.nodes import nodes_of
from heedmap.models.data.graphs.options import GraphOptions

FORMATS = {".graphml": "GraphML", ".xml": "GraphML", ".gexf": "GEXF", ".gml": "GML"}
MAX_BYTES = 50 * MEGABYTE  # a parsed document takes some twenty times its size in memory

_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf)([\w-]+)", re.IGNORECASE)
_ONE_WAY = {"directed": True, "true": True, "1": True, "undirected": False, "mutual": False, "false": False, "0": False}
_FAULTS = (ParseError, networkx.NetworkXError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Parsed(NamedTuple):
    graph: "networkx.Graph[Any]"  # for its nodes, and the names of its edges' attributes
    edges: list[tuple[Any, Any, bool]]  # source, target, and whether it runs one way


def read_markup(source: Source, options: GraphOptions) -> Graph:
    name, kind, content = name_of(source), FORMATS[suffix_of(source)], read_bytes(source)
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES // MEGABYTE} MB for {kind}. Use tables or NPZ.")
    declared = _DECLARED_ENCODING.match(content)
    encoding = options.given.encoding or (declared[1].decode() if declared else None)
    text, used = text_and_encoding(content, name, encoding)
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parse_xml(text.strip()) if text.lstrip().startswith("<") else _parse_gml(text)
    except _FAULTS as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{name} is not valid {kind} ({cause}). Export it again.") from error

    graph = _nodes(parsed, name, options)
    numbers = {node: number for number, node in enumerate(parsed.graph)}
    ends = np.array([(numbers[source], numbers[target]) for source, target, _ in parsed.edges], np.int64)
    one_way = np.array([stated for *_, stated in parsed.edges], dtype=bool)
    attributes = {str(key) for *_, values in parsed.graph.edges(data=True) for key in values} - {"id", "networkx_key"}
    notes = [*graph.notes, *unused_on_edges(sorted(attributes)), *encoding_notes(name, used, encoding)]
    if options.directed and not one_way.all():
        notes.append(f"{name} says that its edges have no direction, so they run both ways.")
    edges = both_ways(ends.reshape(-1, 2).T, one_way & (options.directed is not False))
    return replace(graph, edges=edges, notes=notes, readings=[replace(graph.readings[0], encoding=used)])


def _nodes(parsed: Parsed, name: str, options: GraphOptions) -> Graph:
    defaults = parsed.graph.graph.get("node_default")
    defaults = defaults if isinstance(defaults, dict) else {}
    # The node's own id comes last, so that it wins over an attribute of that name.
    rows = [{**defaults, **attributes, "id": node} for node, attributes in parsed.graph.nodes(data=True)]
    if len(rows) * len({key for row in rows for key in row}) > MAX_CELLS:
        raise InputError(f"{name} is over the limit of {MAX_CELLS:,} nodes times attributes. Use a part of it.")
    nested = sorted({key for row in rows for key, value in row.items() if isinstance(value, dict | list)}, key=str)
    repeats_id = ["label"] if rows and all(str(row.get("label")) == str(row["id"]) for row in rows) else []
    graph = nodes_of(table_of(pd.DataFrame(rows, dtype=object).drop(columns=[*nested, *repeats_id]), name), options)
    notes = [f"Drawing instructions and lists are not features: {listed([*map(str, nested)])}."] if nested else []
    return replace(graph, notes=[*graph.notes, *notes])


def _parse_gml(text: str) -> Parsed:
    # Published files repeat edges without saying so, which networkx would refuse.
    if not re.search(r"^\s*multigraph\s", text, re.MULTILINE):
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    graph = networkx.parse_gml(text.splitlines(), label="id")
    names = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(names.values())) == len(graph):  # the ids only number the nodes, and the labels name them
        graph = networkx.relabel_nodes(graph, names)
    return Parsed(graph, [(source, target, graph.is_directed()) for source, target in graph.edges()])


def _parse_xml(text: str) -> Parsed:
    root = ElementTree.fromstring(text)  # refuses entities, which networkx would expand
    _require_one_plain_graph(root)
    is_gexf = root.tag.endswith("gexf")
    of_graph, of_edge = ("defaultedgetype", "type") if is_gexf else ("edgedefault", "directed")
    # networkx takes one direction for all edges, and misses some spellings of an edge's own.
    default = root.find(".//{*}graph").get(of_graph, "undirected")
    edges = [
        (edge.get("source"), edge.get("target"), _ONE_WAY[edge.attrib.pop(of_edge, default).strip().lower()])
        for edge in root.iterfind(".//{*}edge")
    ]
    if is_gexf:
        return Parsed(networkx.read_gexf(io.BytesIO(tostring(root))), edges)
    if root.tag == "graphml":  # networkx adds the missing namespace only to a bare tag
        root.attrib.clear()
    return Parsed(networkx.parse_graphml(tostring(root, encoding="unicode"), force_multigraph=True), edges)


def _require_one_plain_graph(root: Element) -> None:
    """Without a word, networkx would keep only the first graph, merge nodes of one id, and invent unlisted ones."""
    if (count := len(root.findall(".//{*}graph"))) != 1:
        raise ValueError("it holds more than one graph, or nested ones" if count else "it holds no graph")
    ids = Counter(node.get("id") for node in root.iterfind(".//{*}node"))
    for node, count in ids.items():
        if node is None or count > 1:
            raise ValueError("a node has no id" if node is None else f"more than one node has the id {node!r}")
    for edge in root.iterfind(".//{*}edge"):
        for end in (edge.get("source"), edge.get("target")):
            if end not in ids:
                raise ValueError(f"an edge names {end!r}, which is not a node")
