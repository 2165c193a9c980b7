"""Link tasks from checkpoints."""

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.gat import LinkPredictor, NetworkConfig
from heedmap.models.tasks.graph.loading import checked
from heedmap.models.tasks.link.task import CLASSES, LinkTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> LinkTask:
    network = LinkPredictor(NetworkConfig(**checkpoint.config["network"]))
    network.load_state_dict(checkpoint.weights)
    return LinkTask(name, network, checked(checkpoint.config, len(CLASSES)))
