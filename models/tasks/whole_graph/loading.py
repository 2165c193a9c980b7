"""Whole-graph tasks from checkpoints."""

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.pooled_gat import PooledConfig, PooledGAT
from heedmap.models.tasks.graph.loading import checked
from heedmap.models.tasks.whole_graph.task import WholeGraphTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> WholeGraphTask:
    network = PooledGAT(PooledConfig(**checkpoint.config["network"]))
    network.load_state_dict(checkpoint.weights)
    return WholeGraphTask(name, network, checked(checkpoint.config, network.config.outputs))
