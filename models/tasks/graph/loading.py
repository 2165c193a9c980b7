"""Graph tasks from checkpoints, and from users' own PyG networks."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.backbones.pyg.replica import message_layers
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.gat import GraphAttentionNetwork, NetworkConfig
from heedmap.models.tasks.graph.base import PyGTask
from heedmap.models.tasks.graph.task import GraphTask
from heedmap.models.tasks.graph.wrapped import WRAPPED, Featuriser, WrappedWholeGraphTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> GraphTask:
    network = GraphAttentionNetwork(NetworkConfig(**checkpoint.config["network"]))
    network.load_state_dict(checkpoint.weights)
    return GraphTask(name, network, checked(checkpoint.config, network.config.classes))


def checked(config: Mapping[str, Any], outputs: int) -> Mapping[str, Any]:
    features = config.get("feature_names")
    if len(set(config["class_names"])) != outputs:
        raise ValueError("its class names do not match its network")
    if features and (
        len(features) != config["network"]["features"] or not all(isinstance(one, str) for one in features)
    ):
        raise ValueError("its feature names do not match its network")
    if not {**config.get("reading", {})}.keys() <= {"directed", "label", "columns"}:
        raise ValueError("its reading options are unknown")
    return config


def from_pyg(
    network: nn.Module,
    name: str,
    class_names: Sequence[str] | None,
    returns: str | None,
    level: str | None = None,
    featuriser: Featuriser | None = None,
    output: str | int | None = None,
) -> PyGTask:
    """A network that takes `x, edge_index` or `data`, self-tested and left as it is."""
    require_choice("level", level := level or "node", WRAPPED)
    if not isinstance(network, nn.Module) or not message_layers(network):
        raise InputError(f"{name} has no PyG message-passing layer. Pass a module that holds layers such as GATConv.")
    if featuriser is not None and (level != "graph" or not callable(featuriser)):
        raise InputError('featuriser is a function from a SMILES string to a PyG Data object, for level="graph".')
    task = WRAPPED[level](network, name, class_names, returns, output)
    if isinstance(task, WrappedWholeGraphTask):
        task.featuriser = featuriser
    return task
