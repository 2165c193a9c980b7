"""The task on a Hugging Face encoder-decoder or language model."""

from contextlib import AbstractContextManager
from typing import Any

from heedmap.attribution.problem import PathPlan
from heedmap.models.backbones.hugging_face.attention import heedmap_attention
from heedmap.models.task import frozen
from heedmap.models.tasks.generate.hub_writer import HubWriter
from heedmap.models.tasks.generate.task import Seq2SeqTask

TOKEN_BASELINES = {
    "mask": "the mask token in place of every token",
    "pad": "the padding token in place of every token",
}
VECTOR_BASELINES = {
    "zero": "the zero vector in place of every token",
    "mean": "the average vector in place of every token",
}


class HubTask(Seq2SeqTask):
    # T5's attention switches sharply along the path. Many small pieces find the spikes sooner than a few exact ones.
    path = PathPlan(cuts=(0.0, 0.25, 0.5, 0.75, 1.0), points=3)

    def __init__(self, name: str, network: Any, tokenizer: Any) -> None:
        writer = HubWriter(network, tokenizer)
        offered = {key: meaning for key, meaning in TOKEN_BASELINES.items() if writer.baseline_token(key) is not None}
        super().__init__(name, writer, offered | VECTOR_BASELINES)
        self.tokenizer = tokenizer
        with frozen(network):
            writer.self_test(name)

    def _prepared(self) -> AbstractContextManager[object]:
        return heedmap_attention(self.network)
