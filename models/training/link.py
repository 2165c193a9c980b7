"""Training a graph attention network to tell a graph's edges from pairs of nodes that have none."""

import hashlib
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.data.graphs.graph import SPLITS, Graph, Ints, edge_keys
from heedmap.models.networks.gat import LinkPredictor
from heedmap.models.tasks.graph.schema import LINK_CLASSES
from heedmap.models.training.graph import (
    MAX_TRAINING_EDGES,
    OneGraphRecipe,
    held_out_summary,
    scaled_features,
    with_self_loops,
)
from heedmap.models.training.loop import Progress
from heedmap.models.training.settings import LINK_PRESETS, GraphSettings

_HELD_OUT = {"validation": 0.05, "test": 0.1}
_ASKED = 0.3  # of the training links in each epoch; they are hidden from the model, as an explained link is
_FEWEST_LINKS = 20
_VECTOR_WIDTH = 64


class LinkRecipe(OneGraphRecipe[int]):
    task, presets, score = "link", LINK_PRESETS, "auc"

    def __init__(self, graph: Graph, settings: GraphSettings, device: str = "auto") -> None:
        if graph.edge_count > MAX_TRAINING_EDGES:
            raise InputError(
                f"{graph.name} has {graph.edge_count:,} edges, over the limit of {MAX_TRAINING_EDGES:,} for training. "
                "Use a part of the graph."
            )
        super().__init__(graph, settings, device)
        self.split = LinkSplit(graph, settings.seed)
        self._start(LinkPredictor, _VECTOR_WIDTH)
        self.x = scaled_features(graph.features, self.network)

    def batches(self, epoch: int) -> list[int]:
        return [epoch]

    def loss(self, rows: int, progress: Progress) -> Tensor:
        random = np.random.default_rng([self.settings.seed, rows])
        known = random.permutation(self.split.links["train"], axis=1)
        asked, shown = np.split(known, [round(_ASKED * known.shape[1])], axis=1)
        unlinked = self.split.without_link(asked.shape[1], random, among=known)
        logits, truths = _scored(self.network, self.x, self.split.edges_of(shown), asked, unlinked, self._drop)
        return functional.binary_cross_entropy_with_logits(logits, truths)

    def validate(self, network: nn.Module) -> dict[str, float]:
        return self._scores(network, "validation")

    def is_better(self, scores: dict[str, float], best: dict[str, float]) -> bool:
        return self.rank(scores) > self.rank(best)

    def summary(self, checkpoint: Checkpoint) -> str:
        return held_out_summary(checkpoint, "auc", checkpoint.config["links"], "links")

    def checkpoint(self, network: LinkPredictor, progress: Progress) -> Checkpoint:
        self._calibrate(network)
        scores = progress.best.scores | self._scores(network, "test")
        links = {part: self.split.links[part].shape[1] for part in SPLITS}
        return self._checkpoint(
            network,
            progress,
            class_names=list(LINK_CLASSES),
            scores=scores,
            links=links,
            links_sha256=self.split.sha256,
        )

    def _calibrate(self, network: LinkPredictor) -> None:
        """The best AUC can come long before the bias has settled, so it is fitted to the validation pairs."""
        split, part = self.split, "validation"
        logits = _scored(network, self.x, split.seen_by(part), split.links[part], split.unlinked[part])[0]
        logits = logits.cpu().double()
        reach = logits.abs().max().item() + 1
        network.bias.add_(brentq(lambda shift: (logits + shift).sigmoid().mean().item() - 0.5, -reach, reach))

    def _scores(self, network: nn.Module, part: str) -> dict[str, float]:
        return {f"{part}_{name}": score for name, score in self.split.scores(network, self.x, part).items()}


class LinkSplit:
    """A graph's links in three parts. The held-out ones come with as many pairs that have no link.

    A link is a pair of nodes with an edge either way, so both of its edges are held out together.
    """

    def __init__(self, graph: Graph, seed: int) -> None:
        self.graph, random = graph, np.random.default_rng(seed)
        self._edge_keys = edge_keys(np.sort(graph.edges, axis=0))
        pairs = np.unique(np.sort(graph.edges[:, graph.edges[0] != graph.edges[1]], axis=0), axis=1)
        count, possible = pairs.shape[1], graph.node_count * (graph.node_count - 1) // 2
        if not _FEWEST_LINKS <= count <= 0.9 * possible:
            raise InputError(
                f"Training needs at least {_FEWEST_LINKS} links, and a tenth of the pairs with none. {graph.name} has "
                f"{count:,} among {possible:,} pairs."
            )
        self.sha256 = hashlib.sha256(pairs.tobytes()).hexdigest()
        sizes = np.cumsum([round(share * count) for share in _HELD_OUT.values()])
        self.links = dict(
            zip([*_HELD_OUT, "train"], np.split(random.permutation(pairs, axis=1), sizes, 1), strict=True)
        )
        self.unlinked = {part: self.without_link(self.links[part].shape[1], random) for part in _HELD_OUT}

    def without_link(self, count: int, random: np.random.Generator, among: Ints | None = None) -> Ints:
        """[2, pair], drawn from those that have no link in the graph, or none `among` the given ones."""
        linked = self._edge_keys if among is None else edge_keys(among)
        found = np.empty((2, 0), dtype=np.int64)
        while found.shape[1] < count:
            drawn = np.sort(random.integers(self.graph.node_count, size=(2, count)), axis=0)
            found = np.hstack([found, drawn[:, (drawn[0] != drawn[1]) & ~np.isin(edge_keys(drawn), linked)]])
        return found[:, :count]

    def edges_of(self, links: Ints) -> Ints:
        """The graph's own edges, in their own directions."""
        return self.graph.edges[:, np.isin(self._edge_keys, edge_keys(links))]

    def seen_by(self, part: str) -> Ints:
        """The edges that the model may use when it is scored on that part."""
        return self.edges_of(np.hstack([self.links[name] for name in SPLITS[: SPLITS.index(part)]]))

    def scores(self, network: nn.Module, x: Tensor, part: str, limit: int | None = None) -> dict[str, float]:
        links, unlinked = self.links[part][:, :limit], self.unlinked[part][:, :limit]
        logits, truths = _scored(network, x, self.seen_by(part), links, unlinked)
        loss = functional.binary_cross_entropy_with_logits(logits, truths).item()
        return {"loss": loss, "auc": float(roc_auc_score(truths.cpu(), logits.nan_to_num().cpu()))}


def _scored(
    network: nn.Module, x: Tensor, edges: Ints, links: Ints, unlinked: Ints, *drop: Any
) -> tuple[Tensor, Tensor]:
    """The logits of the links and then of the unlinked pairs, and their truths."""
    pairs = torch.from_numpy(np.hstack([links, unlinked])).to(x.device)
    logits = network(x, with_self_loops(edges, len(x)).to(x.device), pairs, *drop)
    return logits, (torch.arange(len(logits), device=logits.device) < links.shape[1]).to(logits)
