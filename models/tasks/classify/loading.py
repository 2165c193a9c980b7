"""A text classifier from a Hugging Face model."""

from typing import Any

from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.tasks.classify.problem import outputs_of
from heedmap.models.tasks.classify.task import ClassifyTask


def from_hub(network: Any, tokenizer: Any, name: str, returns: str | None = None) -> ClassifyTask:
    outputs = outputs_of(network.config, name, returns)
    return ClassifyTask(name, whole_text_encoder(network, tokenizer, name), outputs)
