"""A text classifier from a Hugging Face model."""

from typing import Any

from heedmap.models.backbones.hugging_face.encoder import require_offsets, self_test
from heedmap.models.tasks.classify.task import ClassifyTask


def from_hub(network: Any, tokenizer: Any, name: str) -> ClassifyTask:
    require_offsets(tokenizer, name)
    task = ClassifyTask(name, network, tokenizer)
    task.has_maps = self_test(network, tokenizer("A short test.", return_tensors="pt"), name)
    return task
