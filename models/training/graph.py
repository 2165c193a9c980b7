"""Training a graph attention network to class the nodes of one graph."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import add_self_loops, remove_self_loops

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_choice, require_whole
from heedmap.models.backbones.pyg.replica import message_layers, stand_in
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints
from heedmap.models.data.graphs.neighbourhood import neighbourhood
from heedmap.models.device import mixed_precision, resolve_device
from heedmap.models.networks.gat import GraphAttentionNetwork, NetworkConfig

SPARSE_BELOW = 0.1  # the share of features that are not zero
MAX_TRAINING_EDGES = 3_000_000  # that reach the nodes of one split; each keeps about 1 kB for the backward pass
EPOCHS_QUEUED_ON_GPU = 10


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the reference recipe, which suits bags of words."""

    layer: str = "gat"
    depth: int = 2
    heads: int = 8
    width: int = 8
    scaling: str = "rows"
    dropout: float = 0.6  # on each layer's inputs and on its attention weights
    learning_rate: float = 0.005
    weight_decay: float = 5e-4
    epochs: int = 1000
    patience: int = 100  # epochs with no lower validation loss before training stops

    def __post_init__(self) -> None:
        require_whole("epochs", self.epochs, 1, 100_000)
        require_whole("patience", self.patience, 1, 100_000)
        for name in ("dropout", "learning_rate", "weight_decay"):
            if not isinstance(value := getattr(self, name), int | float) or not 0 <= value < 1:
                raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    validation_loss: float
    validation_accuracy: float


def recipe_for(graph: Graph, **changes: Any) -> Recipe:
    """The reference recipe for bags of words. A few measured features would not survive its dropout."""
    for name in changes:
        require_choice("setting", name, [setting.name for setting in fields(Recipe)])
    sample = graph.features[:1000]
    words = graph.feature_count >= 100 and sample.min() >= 0 and np.count_nonzero(sample) < SPARSE_BELOW * sample.size
    recipe = Recipe() if words else Recipe(scaling="standard", dropout=0.1, learning_rate=0.01, epochs=500, patience=50)
    return replace(recipe, **{name: value for name, value in changes.items() if value is not None})


def train(
    graph: Graph,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Checkpoint:
    """The model of the epoch with the lowest validation loss, also when `should_stop` ends training early."""
    require_whole("seed", seed, 0, 2**32)
    recipe, where = recipe or recipe_for(graph), resolve_device(device)
    splits = labelled_splits(graph, seed)
    class_names = _class_names(graph)
    network = _new_network(graph, recipe, len(class_names), seed).to(where)
    parts = {name: _Part(graph, nodes, network) for name, nodes in splits.items() if len(nodes)}
    learning = _Learning(network, parts["train"], parts["validation"], recipe, seed)
    best = None
    for epoch in learning.epochs():
        if best is None or epoch.validation_loss < best.validation_loss:
            best = epoch
        on_epoch(epoch)
        if learning.done == epoch.number and (epoch.number - best.number >= recipe.patience or should_stop()):
            break
    if best is None or not math.isfinite(best.validation_loss):
        raise InputError("Training gave no finite loss. Lower the learning rate, or check the size of the features.")

    network.load_state_dict(learning.best_weights)
    scores = {f"{name}_accuracy": part.loss_and_accuracy(network)[1].item() for name, part in parts.items()}
    config = {
        "network": asdict(network.config),
        "class_names": class_names,
        "feature_names": graph.feature_names and list(graph.feature_names),
        "graph": graph.name,
        "reading": dict(graph.reading),
        "training": {**asdict(recipe), "seed": seed, "best_epoch": best.number},
        "scores": {**scores, "validation_loss": best.validation_loss},
        "nodes": {name: len(nodes) for name, nodes in splits.items()},
    }
    return Checkpoint("graph", config, learning.best_weights)


def summary_of(checkpoint: Checkpoint) -> str:
    scores, nodes = checkpoint.config["scores"], checkpoint.config["nodes"]
    told = [
        f"{scores[f'{name}_accuracy']:.1%} on {nodes[name]:,} {name} nodes" for name in SPLITS[1:] if nodes.get(name)
    ]
    return f"Accuracy {' and '.join(told)}, at epoch {checkpoint.config['training']['best_epoch']}."


def labelled_splits(graph: Graph, seed: int = 0) -> Mapping[str, Ints]:
    """The graph's own split, or else 60%, 20% and 20% of each class. Nodes with no label are in none."""
    labels = graph.labels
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
        x = network.scale(torch.from_numpy(graph.features[field.nodes]).to(network.centre))
        # Dropping out and multiplying only the features that are there is many times faster on a CPU.
        self.x = x.to_sparse() if device.type == "cpu" and x.count_nonzero() < SPARSE_BELOW * x.numel() else x
        links = remove_self_loops(torch.from_numpy(field.edges))[0]
        self.edges = add_self_loops(links, num_nodes=len(x))[0].to(device)
        self.labels = torch.from_numpy(graph.labels[nodes]).to(device)

    def logits(self, network: nn.Module, *drop: Callable[[Tensor], Tensor]) -> Tensor:
        return network(self.x, self.edges, *drop)[: len(self.labels)]

    @torch.no_grad()
    def loss_and_accuracy(self, network: nn.Module) -> Tensor:
        logits = self.logits(network)
        right = logits.argmax(dim=1) == self.labels
        return torch.stack([functional.cross_entropy(logits, self.labels).double(), right.double().mean()])


class _Learning:
    """The optimiser's steps. The best weights are chosen on the device, so a GPU is read only now and then."""

    def __init__(
        self, network: GraphAttentionNetwork, trained: _Part, validated: _Part, recipe: Recipe, seed: int
    ) -> None:
        self.done = 0
        self.best_weights = copy.deepcopy(network.state_dict())
        self._trained, self._validated, self._recipe = trained, validated, recipe
        self._lowest = network.centre.new_tensor(math.inf)
        self._drop = _dropout(recipe.dropout, torch.Generator(network.centre.device).manual_seed(seed))
        self._optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)
        self._judge, self._learner = stand_in(network), stand_in(network)
        for plain, dropping in zip(message_layers(self._judge), message_layers(self._learner), strict=True):
            plain.add_self_loops = dropping.add_self_loops = False  # the parts have them, and it would wait for a GPU
            dropping.register_edge_update_forward_hook(lambda _layer, _inputs, weights: self._drop(weights))

    def epochs(self) -> Iterator[Epoch]:
        queued, most = EPOCHS_QUEUED_ON_GPU if self._lowest.is_cuda else 1, self._recipe.epochs
        for first in range(0, most, queued):
            progress.report("Training", first, most)
            found = torch.stack([self._step() for _ in range(min(queued, most - first))])
            self.done += len(found)
            yield from (Epoch(number, *row) for number, row in enumerate(found.tolist(), first + 1))

    def _step(self) -> Tensor:
        with torch.enable_grad(), mixed_precision(self._lowest.device):
            loss = functional.cross_entropy(self._trained.logits(self._learner, self._drop), self._trained.labels)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        validation = self._validated.loss_and_accuracy(self._judge)
        better = validation[0] < self._lowest
        self._lowest = torch.where(better, validation[0], self._lowest)
        for name, now in self._judge.state_dict().items():
            self.best_weights[name] = torch.where(better, now, self.best_weights[name])
        return torch.cat([loss.detach()[None], validation])


def _class_names(graph: Graph) -> list[str]:
    assert graph.labels is not None
    require_whole("The number of classes", len(graph.class_names or ()) or graph.labels.max() + 1, 2, 1000)
    return list(graph.class_names or map(str, range(graph.labels.max() + 1)))


@torch.no_grad()
def _new_network(graph: Graph, recipe: Recipe, classes: int, seed: int) -> GraphAttentionNetwork:
    features = graph.features
    if not np.isfinite(features).all():
        node = graph.id_of(int(np.argwhere(~np.isfinite(features))[0, 0]))
        raise InputError(f"Node {node!r} has a feature that is missing or infinite. Fill it in.")
    sizes = {name: getattr(recipe, name) for name in ("layer", "depth", "heads", "width", "scaling")}
    network = GraphAttentionNetwork(NetworkConfig(features=graph.feature_count, classes=classes, **sizes))
    # PyG's own initial values, drawn again from a generator that no other thread shares.
    generator = torch.Generator().manual_seed(seed)
    for parameter in network.parameters():
        bound = (6 / sum(parameter.shape[-2:])) ** 0.5 if parameter.dim() > 1 else 0.0
        parameter.uniform_(-bound, bound, generator=generator)
    if recipe.scaling == "standard":
        # Yes-or-no features stay as they are, so that zero still means "no".
        measured = ((features != 0) & (features != 1)).any(axis=0)
        spread = features.std(axis=0, dtype=np.float64)
        network.centre.copy_(torch.from_numpy(np.where(measured, graph.mean_features, 0)))
        network.spread.copy_(torch.from_numpy(np.where(measured & (spread > 0), spread, 1)))
    return network


def _dropout(rate: float, generator: torch.Generator) -> Callable[[Tensor], Tensor]:
    """Dropout from its own generator, so that runs in different threads each repeat exactly."""

    def drop(x: Tensor) -> Tensor:
        if x.is_sparse:
            return torch.sparse_coo_tensor(
                x.indices(), drop(x.values()), x.shape, is_coalesced=True, check_invariants=False
            )
        return x * (torch.rand(x.shape, generator=generator, device=x.device) >= rate) / (1 - rate)

    return drop if rate else lambda x: x
