"""A graph from the files that a user has: tables, an edge list, GraphML, GEXF, GML or NPZ.

GraphML, GEXF and GML become a node table and an edge table, so that their attributes are read as columns are.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import pandas as pd
from defusedxml import ElementTree
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.arrays import parse_array
from heedmap.models.data.files.reading import READ_ARGUMENTS, ReadOptions
from heedmap.models.data.files.source import (
    MEGABYTE,
    Source,
    Upload,
    encoding_notes,
    name_of,
    open_zip,
    read_bytes,
    refuse_damaged,
    suffix_of,
    text_and_encoding,
)
from heedmap.models.data.files.tables import MAX_CELLS, Table, key_of, table_of
from heedmap.models.data.graphs.edges import match_edge_roles, with_edges
from heedmap.models.data.graphs.graph import EDGE_VALUES, EDGE_WEIGHT, SPLITS, Graph, Ints, made_two_way
from heedmap.models.data.graphs.graph_set import SET_OF_GRAPHS
from heedmap.models.data.graphs.molecule_files import SD_FILES, SMILES_FILES
from heedmap.models.data.graphs.nodes import nodes_of
from heedmap.models.data.graphs.options import ENDS, GraphOptions
from heedmap.models.data.graphs.tables import CITES, CONTENT, read_tables

_MARKUP_FORMATS = {".graphml": "GraphML", ".xml": "GraphML", ".gexf": "GEXF", ".gml": "GML"}

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".edges", ".edgelist", ".el", CONTENT, CITES)
WHOLE_GRAPHS = (*_MARKUP_FORMATS, ".npz")
# These would pass for edge lists, and be misread.
_OTHER_FORMATS = {
    ".mtx": "a Matrix Market file",
    ".adjlist": "an adjacency list",
    ".net": "a Pajek file",
    ".dot": "a Graphviz file",
    ".gv": "a Graphviz file",
    ".json": "JSON",
}
_WANTED = "a node table and an edge table, an edge list, or one workbook, GraphML, GEXF, GML or NPZ file"
MAX_MARKUP_MB = 50  # a parsed document takes some twenty times its size in memory

MASKS = ("train_mask", "val_mask", "test_mask")
_NAME_LISTS = ("ids", "titles", "class_names", "feature_names")
_OTHER_NAMES = {"features": "x", "edges": "edge_index", "labels": "y", "node_ids": "ids"}
_OTHER_NAMES |= dict.fromkeys(("weight", "weights", "edge_weights"), EDGE_WEIGHT)

_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf)([\w-]+)", re.IGNORECASE)
_ONE_WAY = {"directed": True, "true": True, "1": True, "undirected": False, "mutual": False, "false": False, "0": False}
_FAULTS = (ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

Rows: TypeAlias = list[dict[str, Any]]  # each node's or edge's attributes


def read_files(sources: Sequence[Source], options: GraphOptions) -> Graph:
    """From a folder, one file, or two tables in either order."""
    single = sources[0] if len(sources) == 1 else None
    files = list(sources) if single is None or isinstance(single, Upload) else files_of(Path(single))
    suffixes = [suffix_of(file) for file in files]
    for file, suffix in zip(files, suffixes, strict=True):
        if suffix in (*SMILES_FILES, *SD_FILES):
            raise InputError(SET_OF_GRAPHS.format(name_of(file)))
        if suffix in _OTHER_FORMATS:
            raise InputError(f"{name_of(file)} is {_OTHER_FORMATS[suffix]}, which is not read. A graph is {_WANTED}.")
    if suffixes == [".npz"]:
        _refuse_given(files[0], options, READ_ARGUMENTS)
        graph = _read_npz(files[0], options)
    elif len(files) == 1 and suffixes[0] in _MARKUP_FORMATS:
        _refuse_given(files[0], options, ("sheet", "header", *ENDS))
        graph = _read_markup(files[0], options)
    elif len(files) in (1, 2) and {*suffixes}.isdisjoint(WHOLE_GRAPHS):
        graph = read_tables(files, options)
    else:
        given = ", ".join(name_of(file) for file in files[:5]) or "no such file"
        raise InputError(f"A graph is {_WANTED}, but there is {given}.")
    return replace(graph, name=(single and name_of(single)) or graph.name, reading=options.to_remember())


def files_of(path: Path) -> list[Path]:
    """The file itself, or those of a folder that make up its graph."""
    if not path.is_dir():
        return [path]
    try:
        files = sorted(file for file in path.iterdir() if file.is_file() and suffix_of(file) in TABLES + WHOLE_GRAPHS)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    files = [file for file in files if not file.name.lower().startswith((".", "~$", "readme", "licen"))]
    words = ("node", "edge", "link", CONTENT, CITES)
    named = [file for file in files if any(word in file.name.lower() for word in words)]
    return named if len(named) == 2 else files


def _refuse_given(file: Source, options: GraphOptions, names: Collection[str]) -> None:
    if given := [name for name in (*options.arguments(), *options.given.columns) if name in names]:
        raise InputError(f"There is no {given[0]} to choose in {name_of(file)}. Leave that out.")


def _read_markup(source: Source, options: GraphOptions) -> Graph:
    """The graph in a GraphML, GEXF or GML file."""
    name, kind, content = name_of(source), _MARKUP_FORMATS[suffix_of(source)], read_bytes(source)
    if len(content) > MAX_MARKUP_MB * MEGABYTE:
        raise InputError(f"{name} is over the limit of {MAX_MARKUP_MB} MB for {kind}. Use tables or NPZ.")
    declared = _DECLARED_ENCODING.match(content)
    encoding = options.given.encoding or (declared[1].decode() if declared else None)
    text, used = text_and_encoding(content, name, encoding)
    try:
        nodes, edges = _parse_xml(text.strip()) if text.lstrip().startswith("<") else _parse_gml(text)
    except _FAULTS as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{name} is not valid {kind} ({cause}). Export it again.") from error

    if all(str(row.get("label")) == str(row["id"]) for row in nodes):
        nodes = [{key: value for key, value in row.items() if key != "label"} for row in nodes]
    node_table = replace(_table(nodes, name, "node", "id"), encoding=used, notes=encoding_notes(name, used, encoding))
    of_edges = replace(options, remembered=ReadOptions.of({**options.remembered.columns, **{end: end for end in ENDS}}))
    columns = match_edge_roles(_table(edges, name, "edge", *ENDS), of_edges, lambda column: False)
    graph = with_edges(nodes_of(node_table, options), columns, options)
    of_nodes, on_edges = graph.readings
    offered = [role for role in on_edges.offered if role not in ENDS]
    return replace(graph, readings=[of_nodes, replace(on_edges, offered=offered)])


def _table(rows: Rows, name: str, counts: str, *own: str) -> Table:
    """In the order of the fullest row. The format's `own` columns win over attributes of the same name."""
    names = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row if key_of(key) not in own)
    if len(rows) * (len(names) + len(own)) > MAX_CELLS:
        raise InputError(f"{name} is over the limit of {MAX_CELLS:,} {counts}s times attributes. Use a part of it.")
    frame = pd.DataFrame(rows, columns=[*own, *names], dtype=object)
    return replace(table_of(frame, name, len(rows)), counts=counts)


def _parse_gml(text: str) -> tuple[Rows, Rows]:
    import networkx  # slow to import

    is_directed = bool(re.search(r"\bdirected\s+1\b", re.sub(r'"[^"]*"|#.*', "", text)))
    # Else networkx would refuse the repeated edges of published files, and forget which end of an edge came first.
    lenient = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 directed 1 ", text, count=1)
    try:
        graph = networkx.parse_gml(lenient, label="id")
    except networkx.NetworkXError as error:
        raise ValueError(error) from error
    names = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(names.values())) == len(graph):  # the ids only number the nodes, and the labels name them
        graph = networkx.relabel_nodes(graph, names)

    def plain(attributes: dict[str, Any]) -> dict[str, Any]:
        """Without drawing instructions."""
        return {key: value for key, value in attributes.items() if not isinstance(value, dict | list)}

    nodes = [{**plain(attributes), "id": node} for node, attributes in graph.nodes(data=True)]
    return nodes, [
        {**plain(attributes), "source": source, "target": target, "directed": is_directed}
        for source, target, attributes in graph.edges(data=True)
    ]


def _parse_xml(text: str) -> tuple[Rows, Rows]:
    """In any namespace. networkx knows only some versions, and takes one direction for all edges."""
    root = ElementTree.fromstring(text)  # refuses entities
    if (count := len(graphs := root.findall(".//{*}graph"))) != 1:
        raise ValueError("it holds more than one graph, or nested ones" if count else "it holds no graph")
    if root.find(".//{*}hyperedge") is not None:
        raise ValueError("it has hyperedges")
    is_gexf = root.tag.endswith("gexf")
    rows_of = _gexf_rows if is_gexf else _graphml_rows
    nodes = [{**row, "id": node.attrib["id"]} for node, row in rows_of(root, "node")]
    default = graphs[0].get("defaultedgetype", "undirected") if is_gexf else graphs[0].get("edgedefault")
    edges = []
    for edge, row in rows_of(root, "edge"):
        direction = edge.get("type" if is_gexf else "directed", default)
        stated = {} if direction is None else {"directed": _ONE_WAY[direction.strip().lower()]}
        edges.append({**row, **{end: edge.attrib[end] for end in ENDS}, **stated})
    return nodes, edges


def _graphml_rows(root: Element, kind: str) -> Iterator[tuple[Element, dict[str, Any]]]:
    """Each node or edge, with its attributes."""
    keys = [key for key in root.iterfind("{*}key") if key.get("for", "all") in (kind, "all")]
    names, defaults = _declared(keys, "attr.name")
    for element in root.iterfind(f".//{{*}}{kind}"):
        row = {names[data.get("key")]: data.text for data in element.iterfind("{*}data") if not len(data)}
        if label := element.findtext(".//{*}NodeLabel"):  # as yEd writes it
            row.setdefault("label", label)
        yield element, row | defaults | row  # in the row's own order


def _gexf_rows(root: Element, kind: str) -> Iterator[tuple[Element, dict[str, Any]]]:
    """Each node or edge, with its attributes."""
    names, defaults = _declared(root.findall(f".//{{*}}attributes[@class='{kind}']/{{*}}attribute"), "title")
    if root.find(f".//{{*}}{kind}[@weight]") is not None:
        defaults["weight"] = "1"  # as the format has it, and Gephi leaves it out
    for element in root.iterfind(f".//{{*}}{kind}"):
        values = element.findall("{*}attvalues/{*}attvalue")
        row = {names.get(key := value.get("for") or value.attrib["id"], key): value.get("value") for value in values}
        if len(row) < len(values):
            raise ValueError("its attributes change over time, so export one moment of it")
        row.pop("networkx_key", None)
        own = {key: element.get(key) for key in ("label", "weight") if key in element.attrib}
        yield element, row | defaults | own | row


def _declared(keys: Sequence[Element], name_field: str) -> tuple[dict[str | None, str], dict[str, Any]]:
    """Each attribute's name by its id, and the defaults by name."""
    names = {key.get("id"): key.get(name_field) or key.attrib["id"] for key in keys}
    return names, {names[key.get("id")]: default.text for key in keys for default in key.iterfind("{*}default")}


def _read_npz(source: Source, options: GraphOptions) -> Graph:
    """Edges are taken as they are listed, as PyG takes them, unless the graph is said to be undirected."""
    name = name_of(source)
    arrays = {}
    with open_zip(read_bytes(source), name) as archive:
        for member in archive.namelist():
            key = member.removesuffix(".npy").strip().lower()
            key = _OTHER_NAMES.get(key, key)
            if key in ("x", "edge_index", "y", *MASKS, *_NAME_LISTS, *EDGE_VALUES):
                damaged = f"{name}: the array {key} is damaged, or holds Python objects. Save numbers or plain strings."
                with refuse_damaged(damaged):
                    arrays[key] = parse_array(archive.read(member))
    if "x" not in arrays or "edge_index" not in arrays:
        raise InputError(f"{name} needs the arrays x [nodes, features] and edge_index [2, edges].")
    graph = graph_from_arrays(arrays, name)
    two_way = options.one_way(np.ones(1, dtype=bool)) is False
    return made_two_way(graph, np.full(graph.edge_count, two_way), options.model_edge_values)


def graph_from_arrays(arrays: Mapping[str, NDArray[Any]], name: str) -> Graph:
    """The graph in arrays that are named as PyG names them."""
    edges = _whole("edge_index", arrays["edge_index"])
    if edges.ndim == 2 and edges.shape[1] == 2 and len(edges) != 2:
        edges = edges.T
    names: dict[str, Any] = {
        key: [_text(one) for one in arrays[key].reshape(-1).tolist()] for key in _NAME_LISTS if key in arrays
    }
    nodes = arrays["x"].shape[:1]
    labels, classes = _labels(arrays["y"], nodes) if "y" in arrays else (None, None)
    names.setdefault("class_names", classes)
    masks = {split: arrays[mask] for split, mask in zip(SPLITS, MASKS, strict=True) if mask in arrays}
    misshapen = [key for key in MASKS if key in arrays and arrays[key].shape != nodes]
    misshapen += ["y"] if "y" in arrays and labels is None else []
    return Graph(
        name=name,
        features=arrays["x"][:, None] if arrays["x"].ndim == 1 else arrays["x"],
        edges=edges,
        edge_values={key: arrays[key] for key in (*EDGE_VALUES, "weight") if key in arrays},
        labels=labels,
        splits={split: np.flatnonzero(mask) for split, mask in masks.items() if mask.shape == nodes},
        notes=[f"{key} does not hold one value for each node, so it is left out." for key in misshapen],
        **names,
    )


def _labels(y: NDArray[Any], nodes: tuple[int, ...]) -> tuple[Ints | None, list[str] | None]:
    """Class numbers (negative or NaN where unknown) or names. Any other `y` is not one class for each node."""
    if y.shape not in (nodes, (*nodes, 1)):
        return None, None
    y = y.reshape(-1)
    if y.dtype.kind in "US":
        texts = [_text(one) for one in y.tolist()]
        numbers = {text: at for at, text in enumerate(sorted(set(texts) - {""}))}
        return np.array([numbers.get(text, -1) for text in texts], dtype=np.int64), list(numbers)
    return _whole("y", np.nan_to_num(y, nan=-1)).clip(min=-1), None


def _whole(key: str, values: NDArray[Any]) -> Ints:
    kind = values.dtype.kind
    if not (kind in "biu" or (kind == "f" and ((values == values.round()) & (abs(values) < np.float64(2**53))).all())):
        raise InputError(f"{key} must hold whole numbers.")
    return values.astype(np.int64)


def _text(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
