"""Real papers whose labels the bundled model was not trained on."""

import random
from typing import Any

from benchmarks.harness import real_data
from heedmap.models.data.graphs.sources import graph_of


def real_inputs(count: int) -> list[dict[str, Any]]:
    """From Cora's test nodes."""
    real_data("graph", "Planetoid", "Cora")
    nodes = graph_of("cora").splits["test"].tolist()
    random.Random(0).shuffle(nodes)
    return [{"graph": "cora", "node": node} for node in nodes[:count]]
