"""Time and memory from a file to its explanation, at one size and ten times that: `python -m benchmarks.sizes`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import heedmap
from benchmarks.harness import INTEGRATED_GRADIENTS, MASKED_QA, in_own_process, timed
from heedmap.models.data.sequences import read_pairs
from heedmap.models.data.vectors import read_vectors

Work = Callable[[], object]
SENTENCE = "The mill by the river opened in 1851, after nine years of work. "


def passage(count: int, folder: Path) -> Work:
    text = SENTENCE * (count // len(SENTENCE))
    return partial(
        heedmap.load("qanet", "cpu").explain,
        question="When?",
        passage=text,
        method="gradient_x_input",
        check=False,
        **MASKED_QA,
    )


def record(count: int, folder: Path) -> Work:
    rows = np.arange(count)
    codes = np.array(["HR", "MAP", "Glucose"])[rows % 3]
    table = {"patient": rows // 500, "hours": rows % 500 / 12, "code": codes, "value": 60 + rows % 47}
    pd.DataFrame(table).to_csv(folder / "events.csv", index=False)
    return partial(
        heedmap.load("icu-risk", "cpu").explain, events=folder / "events.csv", patient="0", **INTEGRATED_GRADIENTS
    )


def graph(count: int, folder: Path) -> Work:
    model: Any = heedmap.load("gat-motifs", "cpu")
    random, names = np.random.default_rng(0), model.config["feature_names"]
    nodes = pd.DataFrame(random.random((count // 5, len(names))).round(2), columns=names)
    nodes.to_csv(folder / "nodes.csv", index_label="id")
    edges = pd.DataFrame(random.integers(len(nodes), size=(count, 2)), columns=["source", "target"])
    edges.to_csv(folder / "edges.csv", index=False)
    return partial(model.explain, graph=folder, node="0", **INTEGRATED_GRADIENTS)


def pairs(count: int, folder: Path) -> Work:
    (folder / "pairs.tsv").write_text("".join(f"{at} {SENTENCE}\t{SENTENCE}{at}\n" for at in range(count)))
    return partial(read_pairs, folder / "pairs.tsv")


def vectors(count: int, folder: Path) -> Work:
    (folder / "vectors.txt").write_text("".join(f"w{at}{' 0.12345' * 50}\n" for at in range(count)))
    return partial(read_vectors, folder / "vectors.txt")


INPUTS = {
    "Passage, characters": (passage, 20_000),
    "Patient table, rows": (record, 100_000),
    "Graph tables, edges": (graph, 100_000),
    "Pairs, read only": (pairs, 30_000),
    "Word vectors, read only": (vectors, 20_000),
}


def measure(name: str, count: int) -> float:
    with TemporaryDirectory() as folder:
        return timed(INPUTS[name][0](count, Path(folder)))[0]


def main() -> None:
    print("| Input | Size | Time | Peak memory | Ten times that: time | Peak memory |\n|---|---|---|---|---|---|")
    for name, (_, usual) in INPUTS.items():
        runs = [in_own_process("benchmarks.sizes", "measure", name, count) for count in (usual, 10 * usual)]
        cells = " | ".join(f"{seconds:.1f} s | {peak:,.0f} MB" for seconds, peak in runs)
        print(f"| {name} | {usual:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
