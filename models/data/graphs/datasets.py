"""The graphs that have names: generated motifs, the characters of Les Misérables, Cora and CiteSeer."""

import csv
import hashlib
import os
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from torch_geometric.io import read_planetoid_data

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.core.sources import require_download
from heedmap.models.data.files.source import data_folder, read_json, read_text
from heedmap.models.data.graphs.files import graph_from_arrays
from heedmap.models.data.graphs.graph import Graph, both_ways
from heedmap.models.data.graphs.nodes import identities

PLANETOID = {"cora": "Cora", "citeseer": "CiteSeer"}
_RAW_FILES = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
# SHA-256 of those files' own SHA-256 digests, in that order.
_CHECKSUMS = {
    "Cora": "0c183620d48cfe70c51c162cfa4d2d0288a5d6c0cdeac5b857fc92e212546749",
    "CiteSeer": "83ff60944e8dfba3343ea36b5e26e4c2ac3c9100ce059b3a61bbd6e20e63da91",
}

Arm = tuple[str, ...]  # the kind of a member's neighbour, then the kinds that hang from that neighbour

_KINDS = ("member", "filler", "relay", "A", "B", "C", "D", "E")
_NOISE = ("noise 1", "noise 2")
_MOTIFS: dict[str, tuple[Arm, ...]] = {
    "none": (),
    "chain": (("relay", "A"),),
    "fork": (("relay", "B", "C"),),
    "wings": (("relay", "D"), ("relay", "E")),
}
_DECOYS: tuple[Arm, ...] = (
    ("relay",),
    ("A",),
    ("filler", "A"),
    ("filler", "B", "C"),
    ("filler", "D", "E"),
    ("relay", "B"),
    ("relay", "C"),
    ("relay", "D"),
    ("relay", "E"),
)
_LINKS_PER_MEMBER = 2


def planetoid(name: str) -> Graph:
    """From `HEEDMAP_DATA`, with class names and titles, or else downloaded once into the user's cache folder."""
    title = PLANETOID[name]
    if supplied := data_folder("graph", "Planetoid", title, "raw"):
        return _supplied(name, supplied.parents[2])
    return _downloaded(name, Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "heedmap"))


@cache
def _supplied(name: str, folder: Path) -> Graph:
    graph = _read_planetoid(name, folder)
    if (names := folder / "class_names.json").is_file():
        graph = replace(graph, class_names=read_json(names).get(PLANETOID[name]))
    if (papers := folder / f"{name}_papers.tsv").is_file():
        rows = csv.DictReader(read_text(papers).split("\n"), delimiter="\t", quoting=csv.QUOTE_NONE)
        graph = replace(graph, titles=[row["title"] for row in rows])
    return graph


@cache
def _downloaded(name: str, folder: Path) -> Graph:
    progress.report(f"Fetching {PLANETOID[name]}", 0, 1)
    with FileLock(folder / f"{name}.lock"):
        return _read_planetoid(name, folder)


def _read_planetoid(name: str, folder: Path) -> Graph:
    """The raw files are pickles, so only the published bytes are read. No processed pickle is written or trusted."""
    title = PLANETOID[name]
    raw = folder / "Planetoid" / title / "raw"
    paths = [raw / f"ind.{name}.{part}" for part in _RAW_FILES]
    if not all(path.exists() for path in paths):
        _download(title, folder / "Planetoid")
    digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)
    if hashlib.sha256(digests).hexdigest() != _CHECKSUMS[title]:
        raise InputError(f"The {title} files are not the published ones. Delete {raw} and try again.")
    data = read_planetoid_data(str(raw), title)
    data.y[~data.x.any(dim=1)] = -1  # PyG fills CiteSeer's missing papers with zeros, which would read as class 0
    return graph_from_arrays({key: tensor.numpy() for key, tensor in data.items()}, name)


def _download(title: str, root: Path) -> None:
    require_download(title)
    from torch_geometric.datasets import Planetoid  # slow to import

    class RawFiles(Planetoid):
        has_process = False

        def load(self, path: str) -> None:
            """They are checked before they are read."""

    try:
        RawFiles(str(root), title)
    except Exception as error:  # fsspec passes on whatever its HTTP client raises
        raise InputError(
            f"{title} could not be downloaded. Connect to the network, set HEEDMAP_DATA to a folder that "
            f"holds graph/Planetoid/{title}/raw, or use gat-motifs, which needs no download."
        ) from error


@lru_cache(maxsize=2)
def motif_graph(seed: int = 0, members: int = 1000) -> Graph:
    """A generated graph in which the edges that decide each node's class are known.

    *Members* link to each other at random. A member's class is the motif that hangs from it:

        chain   member - relay - A
        fork    member - relay - both B and C
        wings   member - relay - D, and member - another relay - E

    Every member also carries a decoy, which is a motif with a part missing or wrong. So neither a node's own features
    nor the mere presence of a letter nearby gives the class away. Only members have a class.
    """
    random = np.random.RandomState(seed)  # the legacy generator, whose stream NumPy promises never to change
    kinds = ["member"] * members
    links = [
        (int(other), member)
        for member in range(1, members)
        for other in random.choice(member, min(member, _LINKS_PER_MEMBER), replace=False)
    ]

    def attach(kind: str, parent: int) -> tuple[int, int]:
        kinds.append(kind)
        links.append((len(kinds) - 1, parent))
        return links[-1]

    def grow(arm: Arm, member: int) -> list[tuple[int, int]]:
        stem = attach(arm[0], member)
        for _ in range(random.randint(3)):
            attach("filler", stem[0])
        return [stem, *(attach(kind, stem[0]) for kind in arm[1:])]

    classes = random.randint(len(_MOTIFS), size=members)
    planted = {}
    for member, motif in enumerate(list(_MOTIFS.values())[at] for at in classes):
        if motif:
            planted[member] = [edge for arm in motif for edge in grow(arm, member)]
        decoys = [arm for arm in _DECOYS if arm not in motif]
        grow(decoys[random.randint(len(decoys))], member)

    one_hot = np.eye(len(_KINDS))[[_KINDS.index(kind) for kind in kinds]]
    part = random.randint(5, size=members)
    return Graph(
        name="motifs",
        features=np.hstack([one_hot, random.normal(size=(len(kinds), len(_NOISE)))]).astype(np.float32),
        edges=both_ways(np.array(links, dtype=np.int64).T),
        labels=np.pad(classes, (0, len(kinds) - members), constant_values=-1).astype(np.int64),
        class_names=tuple(_MOTIFS),
        feature_names=(*(f"is {kind}" for kind in _KINDS), *_NOISE),
        titles=kinds,
        splits={
            "train": np.flatnonzero(part < 3),
            "validation": np.flatnonzero(part == 3),
            "test": np.flatnonzero(part == 4),
        },
        planted=planted,
    )


@cache
def character_graph() -> Graph:
    """Who appears with whom in Les Misérables. It needs no download, since NetworkX has it."""
    import networkx  # slow to import

    source = networkx.les_miserables_graph()
    names = sorted(source)
    features = identities("miserables", names)
    links = np.array(sorted(sorted(map(names.index, link)) for link in source.edges), dtype=np.int64)
    return Graph(
        name="miserables",
        features=np.stack(list(features.values()), axis=1, dtype=np.float32),
        feature_names=list(features),
        ids=names,
        edges=both_ways(links.T),
    )
