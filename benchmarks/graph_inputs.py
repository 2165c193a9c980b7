"""Real papers, links and molecules that the bundled models were not trained on."""

import random
from typing import Any

from benchmarks.harness import real_data
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.graphs.smiles_table import read_smiles_table
from heedmap.models.data.graphs.sources import graph_of
from heedmap.models.training.link import LinkSplit


def real_inputs(count: int) -> list[dict[str, Any]]:
    """From Cora's test nodes."""
    real_data("graph", "Planetoid", "Cora")
    nodes = graph_of("cora").splits["test"].tolist()
    random.Random(0).shuffle(nodes)
    return [{"graph": "cora", "node": node} for node in nodes[:count]]


def motif_members(count: int) -> list[dict[str, Any]]:
    """From the generated graph's test nodes."""
    return [{"graph": "motifs", "node": node} for node in graph_of("motifs").splits["test"][:count].tolist()]


def real_links(count: int) -> list[dict[str, Any]]:
    """From the test links of `gat-cora-links`."""
    real_data("graph", "Planetoid", "Cora")
    return _test_links("cora", count)


def character_links(count: int) -> list[dict[str, Any]]:
    """From the test links of `gat-miserables-links`."""
    return _test_links("miserables", count)


def _test_links(name: str, count: int) -> list[dict[str, Any]]:
    graph = graph_of(name)
    links = LinkSplit(graph, _training_of(f"gat-{name}-links")["seed"]).links["test"].T[:count].tolist()
    return [{"graph": name, "link": [graph.ids[node] for node in link] if graph.ids else link} for link in links]


def real_molecules(count: int) -> list[dict[str, Any]]:
    """From the test molecules of `gat-solubility`."""
    data, training = read_smiles_table(real_data("molecules", "solubility.csv")), _training_of("gat-solubility")
    return [{"smiles": data.smiles[row]} for row in data.split(training["split"], training["seed"])["test"][:count]]


def _training_of(name: str) -> dict[str, Any]:
    return Checkpoint.load(ASSETS / name).config["training"]
