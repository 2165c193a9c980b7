"""Many graphs, each with a class, independent labels or values, and their division for training."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.data.files.reading import Reading
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints

MAX_GRAPHS = 200_000
MOST_NUMBERED_CLASSES = 20  # a column with more whole numbers than this holds values
HELD_OUT = 0.1  # for validation, and as much again for the test
SET_OF_GRAPHS = "{} holds many molecules or graphs, and not one graph. Use heedmap train whole_graph, or heedmap batch."
KINDS = ("classes", "values")


@dataclass(frozen=True, eq=False)
class Targets:
    """What is to be predicted. `returns` is as in `wrap`: logits, label_logits or values."""

    rows: NDArray[np.float64]  # [graph, column]: a class's index, 0 or 1 for each label, or values. NaN is unknown
    names: Sequence[str]  # of the classes, labels or values
    returns: str

    def of(self, graph: int) -> str | float | list[str] | None:
        """One graph's class, the labels that it has, or its first value. None where that is not all known."""
        row = self.rows[graph]
        if not row.size or np.isnan(row).any():
            return None
        if self.returns == "label_logits":
            return [name for name, holds in zip(self.names, row, strict=True) if holds]
        return self.names[int(row[0])] if self.returns == "logits" else float(row[0])

    @classmethod
    def of_classes(cls, texts: Sequence[str]) -> "Targets":
        names = sorted(set(texts) - {""}, key=lambda name: (len(name), name) if name.isdecimal() else (0, name))
        indices = {name: index for index, name in enumerate(names)}
        return cls(np.array([[indices.get(text, np.nan)] for text in texts], dtype=np.float64), names, "logits")

    @classmethod
    def of_numbers(cls, rows: NDArray[np.float64], columns: Sequence[str], kind: str | None = None) -> "Targets":
        """A few whole numbers are classes, and several columns of 0 and 1 are labels, unless `kind` says otherwise."""
        if kind is not None:
            require_choice("kind", kind, KINDS)
        distinct = np.unique(rows[~np.isnan(rows)])
        if len(columns) > 1:
            are_labels = set(distinct) <= {0, 1}
            if kind == "classes" and not are_labels:
                raise InputError("Several label columns must each hold 0 or 1. Name one column, or predict values.")
            return cls(rows, columns, "label_logits" if are_labels and kind != "values" else "values")
        are_few = len(distinct) <= MOST_NUMBERED_CLASSES and (distinct == distinct.round()).all()
        if kind == "values" or (kind is None and not are_few):
            return cls(rows, columns, "values")
        return cls.of_classes(["" if np.isnan(number) else f"{number:.15g}" for number in rows[:, 0]])


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraphSet:
    name: str
    graphs: Sequence[Graph]
    targets: Targets
    smiles: Sequence[str] | None = None  # where the graphs are molecules
    scaffolds: Sequence[str] | None = None
    marks: Sequence[str] | None = None  # each graph's part, from among `SPLITS`, where the file gives them
    notes: Sequence[str] = ()
    reading: Reading | None = None

    def __post_init__(self) -> None:
        require_count(len(self.graphs))

    def __repr__(self) -> str:
        return f"<GraphSet {self.name!r}: {len(self.graphs):,} graphs>"

    @property
    def sha256(self) -> str:
        """Tells this set from any other."""
        digest = hashlib.sha256(self.targets.rows.tobytes() + repr((self.smiles, self.marks)).encode())
        for graph in () if self.smiles else self.graphs:
            for array in (graph.features, graph.edges, *graph.edge_values.values()):
                digest.update(array.tobytes())
        return digest.hexdigest()

    @property
    def ways_to_split(self) -> list[str]:
        """The default comes first."""
        possible = {"given": self.marks, "scaffold": self.scaffolds, "random": self.graphs}
        return [way for way, needed in possible.items() if needed]

    def split(self, way: str, seed: int) -> dict[str, Ints]:
        """80%, 10% and 10% of the labelled graphs. Those that share a scaffold stay together, unless it is random."""
        require_choice("split", way, self.ways_to_split)
        free = np.flatnonzero(~np.isnan(self.targets.rows).all(axis=1))
        size, parts = max(round(HELD_OUT * len(free)), 1), {}
        if self.marks and way == "given":
            marks = np.array(self.marks)[free]
            parts = {name: free[marks == name] for name in SPLITS[1:] if name == "test" or name in marks}
            free = free[marks == "train"]
        groups: dict[object, list[int]] = defaultdict(list)
        for graph in np.random.default_rng(seed if way == "random" else 0).permutation(free).tolist():
            groups[self.scaffolds[graph] if self.scaffolds and way != "random" else graph].append(graph)
        rarest_last = sorted(groups.values(), key=len, reverse=True)
        for name in ("test", "validation"):
            if name not in parts:
                taken: list[int] = []
                while len(taken) < size and len(rarest_last) > 1:
                    taken += rarest_last.pop()
                parts[name] = np.sort(np.array(taken, dtype=np.int64))
        parts["train"] = np.sort(np.array([graph for group in rarest_last for graph in group], dtype=np.int64))
        if not len(parts["train"]) or not len(parts["validation"]):
            raise InputError(
                f"A {way} split of {self.name} leaves nothing to train or validate on. Add labelled graphs, or choose "
                "another split."
            )
        return {name: parts[name] for name in SPLITS}


def require_count(graphs: int) -> None:
    if graphs > MAX_GRAPHS:
        raise InputError(f"There are {graphs:,} graphs, over the limit of {MAX_GRAPHS:,}. Use a part of them.")
