"""A masked language model from Hugging Face."""

from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.embeddings.hub import hub_lexicon
from heedmap.models.readouts import Outputs
from heedmap.models.tasks.classify.problem import distinct
from heedmap.models.tasks.masked.task import MaskedTask


def from_hub(network: Any, tokenizer: Any, name: str) -> MaskedTask:
    if tokenizer.mask_token is None:
        raise InputError(f"{name}'s tokenizer has no mask token. Give it the tokenizer that it was trained with.")
    tokens = list(hub_lexicon(network, tokenizer).tokens)
    spare = [f"<{index}>" for index in range(len(tokens), network.config.vocab_size)]  # a table may be padded
    backbone, body = (whole_text_encoder(part, tokenizer, name) for part in (network, network.base_model))
    return MaskedTask(name, backbone, body, Outputs(distinct(tokens + spare), "logits"))
