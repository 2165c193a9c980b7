"""Graph tasks from checkpoints, and from users' own PyG networks."""

from collections.abc import Sequence

from torch import nn

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.pyg.replica import message_layers
from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.gat import GraphAttentionNetwork, NetworkConfig
from heedmap.models.tasks.graph.task import GraphTask
from heedmap.models.tasks.graph.wrapped import WrappedGraphTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> GraphTask:
    config = checkpoint.config
    network = GraphAttentionNetwork(NetworkConfig(**config["network"]))
    network.load_state_dict(checkpoint.weights)
    features = config.get("feature_names")
    if len(set(config["class_names"])) != network.config.classes:
        raise ValueError("its class names do not match its network")
    if features and (len(features) != network.config.features or not all(isinstance(one, str) for one in features)):
        raise ValueError("its feature names do not match its network")
    if not {**config.get("reading", {})}.keys() <= {"directed", "label", "columns"}:
        raise ValueError("its reading options are unknown")
    return GraphTask(name, network, config)


def from_pyg(network: nn.Module, name: str, class_names: Sequence[str] | None, returns: str | None) -> WrappedGraphTask:
    """A network that takes `x, edge_index` or `data`, self-tested and left as it is."""
    if not isinstance(network, nn.Module) or not message_layers(network):
        raise InputError(f"{name} has no PyG message-passing layer. Pass a module that holds layers such as GATConv.")
    weights = list(network.parameters())
    if not weights or any(nn.parameter.is_lazy(weight) for weight in weights):
        raise InputError(f"{name} has no weights yet. Train it, or run it once, before wrapping it.")
    return WrappedGraphTask(network, name, class_names, returns)
