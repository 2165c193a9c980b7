"""A text classifier from a Hugging Face model."""

from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.loading import folder_of, sentence_settings
from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.tasks.classify.pairs import pairing_of
from heedmap.models.tasks.classify.problem import outputs_of
from heedmap.models.tasks.classify.task import ClassifyTask

# What a cross-encoder's activation says that its outputs are. With None, the config says.
ACTIVATIONS = {"": None, "Identity": None, "Softmax": "logits", "Sigmoid": "label_logits"}


def from_hub(network: Any, tokenizer: Any, name: str, returns: str | None = None) -> ClassifyTask:
    config, usage = network.config, sentence_settings(folder_of(network))
    if (usage.get("prompts") or {}).get(usage.get("default_prompt_name")):
        raise InputError(f"{name} is a cross-encoder with a prompt of its own, so Heedmap cannot give its score.")
    activation = _activation(config, usage).rpartition(".")[2]
    if returns is None and activation not in ACTIVATIONS:
        raise InputError(
            f"{name} is a cross-encoder that ends in {activation}, so Heedmap cannot give its score. "
            'To explain its logit, give its network to heedmap.wrap with returns="values".'
        )
    outputs = outputs_of(config, name, returns or ACTIVATIONS[activation])
    backbone = whole_text_encoder(network, tokenizer, name)
    return ClassifyTask(name, backbone, outputs, pairing_of(config, usage, name, returns))


def _activation(config: Any, usage: dict[str, Any]) -> str:
    """What a cross-encoder applies to its logits, from each place where sentence-transformers has kept that."""
    older = (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
    return str(usage.get("activation_fn") or older or getattr(config, "sbert_ce_default_activation_function", "") or "")
