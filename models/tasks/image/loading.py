"""An image classifier from a Hugging Face model."""

from typing import Any

from heedmap.models.backbones.hugging_face.vision import HubVision
from heedmap.models.tasks.classify.problem import outputs_of
from heedmap.models.tasks.image.task import ImageTask


def from_hub(network: Any, processor: Any, name: str, returns: str | None = None) -> ImageTask:
    return ImageTask(name, HubVision(network, processor, name), outputs_of(network.config, name, returns))
