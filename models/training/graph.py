"""Training a graph attention network to class the nodes of one graph. The lowest validation loss is kept."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import add_self_loops, remove_self_loops

from heedmap.attribution.errors import InputError, Question, require_whole
from heedmap.attribution.wording import percent
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.core.device import mixed_precision
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints, neighbourhood
from heedmap.models.networks.gat import GraphAttentionNetwork, NetworkConfig
from heedmap.models.networks.sizes import GATSizes
from heedmap.models.training.loop import Progress, Recipe, Rows, drawing_from
from heedmap.models.training.settings import GRAPH_PRESETS, GraphSettings, sizes_in

SPARSE_BELOW = 0.1  # the share of features that are not zero
MAX_TRAINING_EDGES = 3_000_000  # that reach the nodes of one split; each keeps about 1 kB for the backward pass
_SCORES: Mapping[str, tuple[str, Callable[[float], str]]] = {  # each one's title, and how it is written
    "accuracy": ("Accuracy", partial(percent, counted=True)),
    "auc": ("AUC", "{:.3f}".format),
    "rmse": ("RMSE", "{:.3g}".format),
}


class OneGraphRecipe(Recipe[Rows]):
    """What training on nodes and on links share: the network, its optimiser and its dropout."""

    settings: GraphSettings
    network: GraphAttentionNetwork
    presets: ClassVar[Mapping[str, GraphSettings]]
    score: ClassVar[str]  # by which runs are ranked

    def __init__(self, graph: Graph, settings: GraphSettings, device: str = "auto") -> None:
        super().__init__(settings, device)
        self.graph, self.patience = graph, settings.patience

    @classmethod
    def settings_for(cls, graph: Graph) -> GraphSettings:
        sample = graph.features[:1000]
        is_sparse = np.count_nonzero(sample) < SPARSE_BELOW * sample.size
        is_words = graph.feature_count >= 100 and sample.min() >= 0 and is_sparse
        return cls.presets["bags of words" if is_words else "measurements"]

    @classmethod
    def rank(cls, scores: Mapping[str, float]) -> tuple[float, float]:
        return scores[f"validation_{cls.score}"], -scores["validation_loss"]

    def _start(self, kind: type[GraphAttentionNetwork], outputs: int) -> None:
        settings = self.settings
        self.network = network = _new_network(self.graph, settings, kind, outputs).to(self.device)
        self.optimisers = [
            torch.optim.Adam(network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)
        ]
        layer: Any
        for layer in network.layers:
            layer.add_self_loops = False  # `with_self_loops` adds them, and doing so at each step would wait for a GPU
            layer.register_edge_update_forward_hook(lambda _layer, _inputs, weights: self._drop(weights))

    def _checkpoint(self, network: GraphAttentionNetwork, progress: Progress, **more: Any) -> Checkpoint:
        graph = self.graph
        config = {
            "network": asdict(network.config),
            "feature_names": graph.feature_names and list(graph.feature_names),
            "graph": graph.name,
            "one_way": graph.is_one_way,
            "reading": dict(graph.reading),
            "training": {**asdict(self.settings), "best_epoch": progress.best_epoch},
        }
        return Checkpoint(self.task, config | more, network.state_dict())

    def _drop(self, x: Tensor) -> Tensor:
        """Dropout that also takes sparse features."""
        rate = self.settings.dropout
        if not self.network.training or not rate:
            return x
        if x.is_sparse:
            values = self._drop(x.values())
            return torch.sparse_coo_tensor(x.indices(), values, x.shape, is_coalesced=True, check_invariants=False)
        return x * (torch.rand(x.shape, generator=self.generator, device=x.device) >= rate) / (1 - rate)


class GraphRecipe(OneGraphRecipe["_Part"]):
    task, presets, score = "graph", GRAPH_PRESETS, "accuracy"

    def __init__(self, graph: Graph, settings: GraphSettings, device: str = "auto") -> None:
        super().__init__(graph, settings, device)
        self.splits, self.class_names = labelled_splits(graph, settings.seed), _class_names(graph)
        self._start(GraphAttentionNetwork, len(self.class_names))
        self.parts = {name: _Part(graph, nodes, self.network) for name, nodes in self.splits.items() if len(nodes)}

    def batches(self, epoch: int) -> list["_Part"]:
        return [self.parts["train"]]

    def loss(self, rows: "_Part", progress: Progress) -> Tensor:
        with mixed_precision(self.device):
            return functional.cross_entropy(rows.logits(self.network, self._drop), rows.labels)

    def validate(self, network: nn.Module) -> dict[str, float]:
        loss, accuracy = self.parts["validation"].loss_and_accuracy(network)
        return {"validation_loss": loss, "validation_accuracy": accuracy}

    def checkpoint(self, network: GraphAttentionNetwork, progress: Progress) -> Checkpoint:
        accuracies = {f"{name}_accuracy": part.loss_and_accuracy(network)[1] for name, part in self.parts.items()}
        scores, nodes = accuracies | progress.best.scores, {name: len(nodes) for name, nodes in self.splits.items()}
        return self._checkpoint(network, progress, class_names=self.class_names, scores=scores, nodes=nodes)

    def summary(self, checkpoint: Checkpoint) -> str:
        return held_out_summary(checkpoint, "accuracy", checkpoint.config["nodes"], "nodes")


class _Part:
    """Labelled nodes, with only as much of the graph as reaches them."""

    def __init__(self, graph: Graph, nodes: Ints, network: GraphAttentionNetwork) -> None:
        assert graph.labels is not None
        device = network.centre.device
        field = neighbourhood(graph, nodes, network.config.depth)
        if (count := field.edges.shape[1]) > MAX_TRAINING_EDGES:
            raise InputError(
                f"{count:,} edges reach the labelled nodes, over the limit of {MAX_TRAINING_EDGES:,} for training. "
                "Use a part of the graph."
            )
        self.x = scaled_features(graph.features[field.nodes], network)
        self.edges = with_self_loops(field.edges, len(self.x)).to(device)
        self.labels = torch.from_numpy(graph.labels[nodes]).to(device)

    def logits(self, network: nn.Module, *drop: Callable[[Tensor], Tensor]) -> Tensor:
        return network(self.x, self.edges, *drop)[: len(self.labels)]

    def loss_and_accuracy(self, network: nn.Module) -> tuple[float, float]:
        logits = self.logits(network)
        right = logits.argmax(dim=1) == self.labels
        return functional.cross_entropy(logits, self.labels).item(), int(right.sum()) / len(right)


def labelled_splits(graph: Graph, seed: int = 0) -> Mapping[str, Ints]:
    """The graph's own split, or else 60%, 20% and 20% of each class. Nodes with no label are in none."""
    labels = graph.labels
    if labels is None and graph.readings and "id" in (table := graph.readings[0]).roles:
        columns = [name for name in table.written if name in (*table.roles.get("features", ()), *table.unused)]
        if choices := {f"{name!r} holds the nodes' classes": {"label": name} for name in columns}:
            raise Question(f"No column of {table.file} is known to hold the classes.", "columns", choices, "--column")
    if labels is None or len(np.unique(labels[labels >= 0])) < 2:
        raise InputError("Training needs nodes labelled with at least two classes. Add or name the label column.")
    given = {name: nodes[labels[nodes] >= 0] for name, nodes in graph.splits.items()}
    if len(given.get("train", ())) and len(given.get("validation", ())):
        return given
    # Where only training or test nodes are marked, validation nodes are taken from those that may be trained on.
    free = given["train"] if "train" in given else np.flatnonzero(labels >= 0)
    free = np.random.default_rng(seed).permutation(np.setdiff1d(free, given.get("test", [])))
    turns = np.array([0, 1, 0, 0, 0] if given else [0, 1, 0, 2, 0])
    part = np.zeros(len(free), dtype=np.int64)
    for label in np.unique(labels[free]):
        part[labels[free] == label] = np.resize(turns, (labels[free] == label).sum())
    if not (part == 1).any():
        raise InputError("Training needs at least two labelled training nodes in some class. Label more nodes.")
    found = {name: np.sort(free[part == at]) for at, name in enumerate(SPLITS)}
    return found | {"test": given.get("test", found["test"])}


def _class_names(graph: Graph) -> list[str]:
    assert graph.labels is not None
    require_whole("The number of classes", len(graph.class_names or ()) or graph.labels.max() + 1, 2, 1000)
    return list(graph.class_names or map(str, range(graph.labels.max() + 1)))


@torch.no_grad()
def _new_network(
    graph: Graph, settings: GraphSettings, kind: type[GraphAttentionNetwork], classes: int
) -> GraphAttentionNetwork:
    features = graph.features
    if not np.isfinite(features).all():
        node = graph.id_of(int(np.argwhere(~np.isfinite(features))[0, 0]))
        raise InputError(f"Node {node!r} has a feature that is missing or infinite. Fill it in.")
    with drawing_from(torch.Generator()):
        network = kind(NetworkConfig(features=graph.feature_count, classes=classes, **sizes_in(settings, GATSizes)))
    # PyG's own initial values, drawn again from a generator that no other thread can reach.
    generator = torch.Generator().manual_seed(settings.seed)
    for parameter in network.parameters():
        bound = (6 / sum(parameter.shape[-2:])) ** 0.5 if parameter.dim() > 1 else 0.0
        parameter.uniform_(-bound, bound, generator=generator)
    if settings.scaling == "standard":
        standardise(network, features)
    return network


def held_out_summary(checkpoint: Checkpoint, score: str, counts: Mapping[str, int], nouns: str, note: str = "") -> str:
    """For the three recipes on graphs. `counts` holds the size of each part."""
    (title, written), config = _SCORES[score], checkpoint.config
    told = [
        f"{written(config['scores'][f'{part}_{score}'])} on {counts[part]:,} {part} {nouns}"
        for part in ("validation", "test")
        if counts.get(part)
    ]
    return f"{title} {' and '.join(told)}{note}, at epoch {config['training']['best_epoch']}."


def scaled_features(raw: NDArray[Any], network: GraphAttentionNetwork) -> Tensor:
    x = network.scale(torch.from_numpy(raw).to(network.centre))
    # Dropping out and multiplying only the features that are there is many times faster on a CPU.
    return x.to_sparse() if x.device.type == "cpu" and x.count_nonzero() < SPARSE_BELOW * x.numel() else x


def with_self_loops(edges: Ints, node_count: int) -> Tensor:
    looped: Tensor = add_self_loops(remove_self_loops(torch.from_numpy(edges))[0], num_nodes=node_count)[0]
    return looped


def standardise(network: Any, features: NDArray[Any]) -> None:
    """Set the network's `centre` and `spread`. Yes-or-no features stay as they are, so that zero still means "no"."""
    measured = ((features != 0) & (features != 1)).any(axis=0)
    mean, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    network.centre.copy_(torch.from_numpy(np.where(measured, mean, 0)))
    network.spread.copy_(torch.from_numpy(np.where(measured & (spread > 0), spread, 1)))
