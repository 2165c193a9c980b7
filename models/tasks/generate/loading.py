"""The task for a checkpoint of ours, or for a Hugging Face model."""

from typing import Any

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.networks.transformer.trained import SymbolModel
from heedmap.models.tasks.generate.symbol_task import SymbolTask
from heedmap.models.tasks.generate.task import Seq2SeqTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> SymbolTask:
    return SymbolTask(name, SymbolModel.from_checkpoint(checkpoint))


def from_hub(network: Any, tokenizer: Any, name: str) -> Seq2SeqTask:
    # Imported here, since transformers takes seconds and the bundled models do not need it.
    from heedmap.models.backbones.hugging_face.generator import HubGenerator
    from heedmap.models.backbones.hugging_face.loading import is_chat_model
    from heedmap.models.tasks.chat.model import ChatModel

    task = ChatModel if is_chat_model(network.config, tokenizer) else Seq2SeqTask
    return task(name, HubGenerator(network, tokenizer, name))
