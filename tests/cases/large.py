"""Tiny stand-ins for the models that people run large: multimodal, or spread over devices. They have no `CASES`."""

import numpy as np
import torch
import transformers

from tests.cases.chat import SIZES, chat_tokenizer, token_scores

# As LLaVA's does, it writes nothing for a message that is a string.
PARTS_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n"
    "{% for part in message.content | selectattr('type', 'equalto', 'text') %}{{ part.text }}{% endfor %}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "It is old. Ada built it. Who built it?"},
]
_EYE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_EYE |= {"image_size": 8, "patch_size": 4}
_ROPE = {"rope_type": "default", "mrope_section": [1, 1, 0], "rope_theta": 1e4}
MULTIMODAL = {  # changes to the text model's config, and the config of the vision model
    "gemma3": ({"head_dim": 4, "sliding_window": 8}, _EYE),
    "llava": ({"model_type": "llama"}, _EYE),
    "paligemma": ({"model_type": "gemma", "head_dim": 4}, _EYE),
    "qwen2_vl": ({"rope_parameters": _ROPE}, {"depth": 1, "embed_dim": 8, "hidden_size": 16, "num_heads": 2}),
}
WIDE = {"hidden_size": 64, "intermediate_size": 64, "initializer_range": 0.1}  # whole blocks of 4-bit weights
MODULES = ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm", "model.rotary_emb", "lm_head"]


def tiny_multimodal(kind):
    """A random network that reads pictures too, and a tokenizer with no chat template."""
    tokenizer, (changes, vision) = chat_tokenizer(None), MULTIMODAL[kind]
    text = {**SIZES, "num_key_value_heads": 2, "initializer_range": 0.4, "vocab_size": len(tokenizer), **changes}
    text |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=dict(vision))
    config.initializer_range = 0.4
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(config).eval(), tokenizer


def device_map(usual, **others):
    """For `tiny_chat`. Each keyword is a device, with the names of the modules that go there."""
    return dict.fromkeys(MODULES, usual) | {name: device for device, names in others.items() for name in names}


def by_hand(stock):
    """For `MESSAGES`: the fall in the answer's score without “Be brief.” and without “Ada built it.”, by `stock`."""
    system, user = MESSAGES
    others = [[system | {"content": ""}, user], [system, user | {"content": "It is old. Who built it?"}]]
    return np.array([token_scores(stock, MESSAGES).sum() - token_scores(stock, other).sum() for other in others])


def falls_in(result):
    """The same two in a result."""
    labels = [unit.label for unit in result.units]
    return result.values[[labels.index("Be brief."), labels.index("Ada built it.")]].sum(axis=1)
