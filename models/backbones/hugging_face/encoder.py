"""A Hugging Face encoder run from word vectors, as question answering and classification both need it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.backbones.hugging_face.attention import heedmap_attention, tapped
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.task import frozen

BASELINES = {
    "mask": "every word hidden by the mask token",
    "pad": "every word replaced by the padding token",
    "zero": "every word vector set to zero",
}
CPU_POSITIONS = 400
LONGEST_INPUT = 512  # where neither the model nor its tokenizer states a limit


def require_offsets(tokenizer: Any, name: str) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(f"{name} needs a fast tokenizer, which knows where in the text each token came from.")


def token_limit(network: Any, tokenizer: Any) -> int:
    positions = getattr(network.config, "max_position_embeddings", None) or LONGEST_INPUT
    # RoBERTa and its kin number positions from just after the padding index.
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else network.config.pad_token_id + 1
    return min(positions - unused, tokenizer.model_max_length)


def baseline_vector(network: Any, tokenizer: Any, baseline: str) -> Tensor:
    """[width]: what stands in for a word. A tokenizer with no such token gives its unknown token instead."""
    require_choice("baseline", baseline, BASELINES)
    table = network.get_input_embeddings()
    wanted = tokenizer.mask_token_id if baseline == "mask" else tokenizer.pad_token_id
    token = tokenizer.unk_token_id if wanted is None else wanted
    if baseline == "zero" or token is None:
        return torch.zeros_like(table.weight[0])
    return table(torch.tensor([token], device=table.weight.device))[0].detach()


def run_vectors(network: Any, vectors: Tensor, extras: Mapping[str, Tensor], tap: Tap | None = None) -> Any:
    """The model's output for `vectors` [batch, position, width]. `extras` (masks, token types) may have one row."""
    with tapped(tap):
        return network(inputs_embeds=vectors, **{name: x.expand(len(vectors), -1) for name, x in extras.items()})


def chunk_for(network: Any, length: int) -> int:
    config = network.config
    per_layer = 12 * config.hidden_size + getattr(config, "num_attention_heads", 1) * length
    floats = length * per_layer * getattr(config, "num_hidden_layers", 1)
    # A few hundred positions keep a CPU busy, so more would only cost memory.
    most = max(CPU_POSITIONS // length, 1) if network.device.type == "cpu" else 64
    return rows_per_pass(floats, network.device, most)


def self_test(network: Any, encoded: Mapping[str, Tensor], name: str) -> bool:
    """Refuse a model whose logits from word vectors differ from its own. Return whether it gives attention maps.

    `encoded` is a tokenizer's output for any short input.
    """
    extras = {key: value.to(network.device) for key, value in encoded.items()}
    ids = extras.pop("input_ids")
    tap = Tap()
    try:
        with frozen(network), torch.no_grad():
            own = network(input_ids=ids, **extras).to_tuple()[0]
            with heedmap_attention(network):
                vectors = network.get_input_embeddings()(ids)
                ours = [run_vectors(network, vectors, extras, one).to_tuple()[0] for one in (tap, None)]
    except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError) as error:
        raise InputError(f"{name} cannot be explained: it does not run from word vectors ({error}).") from error
    if not all(torch.allclose(own, logits, rtol=1e-3, atol=1e-3) for logits in ours):
        raise InputError(f"{name} cannot be explained: run from word vectors, it gives other logits than its own.")
    return bool(tap.maps)
