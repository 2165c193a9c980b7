"""Question-answering tasks from checkpoints and from Hugging Face."""

from typing import Any

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.qanet.config import QANetConfig
from heedmap.models.networks.qanet.network import QANet
from heedmap.models.tasks.qa.qanet_task import QANetTask
from heedmap.models.tasks.qa.task import QATask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> QATask:
    vocabulary = checkpoint.config["vocabulary"]
    network = QANet(QANetConfig(**checkpoint.config["network"]), len(vocabulary))
    network.load_state_dict(checkpoint.weights)
    return QANetTask(name, network, vocabulary)


def from_hub(network: Any, tokenizer: Any, name: str) -> QATask:
    # Imported here, so that loading QANet does not import transformers.
    from heedmap.models.tasks.qa.hub_task import HubQATask

    return HubQATask(name, network, tokenizer)
