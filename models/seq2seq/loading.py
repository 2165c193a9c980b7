"""The task for a checkpoint of ours, or for a Hugging Face model."""

from typing import Any

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.seq2seq.symbol_task import SymbolTask
from heedmap.models.seq2seq.task import Seq2SeqTask
from heedmap.models.seq2seq.trained import SymbolModel


def from_checkpoint(checkpoint: Checkpoint, name: str) -> SymbolTask:
    return SymbolTask(name, SymbolModel.from_checkpoint(checkpoint))


def from_hub(network: Any, tokenizer: Any, name: str) -> Seq2SeqTask:
    # Imported here, since transformers takes seconds and the bundled models do not need it.
    from heedmap.models.seq2seq.hub_task import HubTask

    return HubTask(name, network, tokenizer)
