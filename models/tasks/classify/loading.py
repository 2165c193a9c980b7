"""A text classifier from a Hugging Face model."""

from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import PathPlan
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.readouts import Outputs
from heedmap.models.tasks.classify.task import ClassifyTask

PATH = PathPlan(cuts=(0.0, 0.5, 1.0), points=4)


def from_hub(network: Any, tokenizer: Any, name: str, returns: str | None = None) -> ClassifyTask:
    """Unless `returns` says otherwise, the outputs are what transformers trains them to be."""
    config = network.config
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    if len(set(names)) < len(names):
        names = [f"{label} ({index})" for index, label in enumerate(names)]
    if returns is None and config.problem_type == "multi_label_classification":
        returns = "label_logits"
    elif returns is None:
        returns = "values" if config.problem_type == "regression" or len(names) == 1 else "logits"
    outputs = Outputs(names, returns)
    if outputs.compete and len(names) == 1:
        raise InputError(f"{name} has one output, so it has no classes that compete. Use label_logits or values.")
    return ClassifyTask(name, HubEncoder(network, tokenizer, name, {"text": "The film was slow"}, PATH), outputs)
