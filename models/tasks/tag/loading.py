"""A tagger from a Hugging Face model."""

from typing import Any

from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.tasks.classify.problem import outputs_of
from heedmap.models.tasks.tag.task import TagTask


def from_hub(network: Any, tokenizer: Any, name: str) -> TagTask:
    return TagTask(name, whole_text_encoder(network, tokenizer, name), outputs_of(network.config, name, "logits"))
