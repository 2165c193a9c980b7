"""Reading and switching the attention of Hugging Face models through their own attention interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from heedmap.models.backbones.hugging_face.wide_linear import wide_linear_layers
from heedmap.models.networks.layers.attention import Tap

IMPLEMENTATION = "heedmap"

_tap: ContextVar[Tap | None] = ContextVar("tap", default=None)


@contextmanager
def tapped(tap: Tap | None) -> Iterator[None]:
    """Send this thread's attention maps through `tap`. With none, attention is fused and forms no maps."""
    token = _tap.set(tap)
    try:
        with wide_linear_layers():
            yield
    finally:
        _tap.reset(token)


@contextmanager
def heedmap_attention(network: Any) -> Iterator[None]:
    """Point a model at our attention function for the length of the block."""
    # T5's stacks hold copies of the config, so each distinct one is set.
    configs = {id(module.config): module.config for module in network.modules() if hasattr(module, "config")}
    before = [(config, getattr(config, "_attn_implementation", None)) for config in configs.values()]
    changed = [(config, name) for config, name in before if name not in (None, IMPLEMENTATION)]
    if not getattr(network, "_can_set_attn_implementation", lambda: False)():
        changed = []  # the model has attention code of its own, and would misread our name
    for config, _ in changed:
        config._attn_implementation = IMPLEMENTATION
    try:
        yield
    finally:
        for config, name in changed:
            config._attn_implementation = name


def _attention(
    module: nn.Module,
    query: Tensor,  # [batch, head, position, width], as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,  # additive, [batch, 1, query, key]
    scaling: float | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    if (sharing := query.shape[1] // key.shape[1]) > 1:  # grouped-query attention
        key, value = key.repeat_interleave(sharing, dim=1), value.repeat_interleave(sharing, dim=1)
    bias = attention_mask
    if position_bias is not None:
        bias = position_bias if bias is None else position_bias + bias
    tap = _tap.get()
    if tap is None and softcap is None:
        output = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scaling)
    else:
        logits = query @ key.transpose(-2, -1) * scaling
        if softcap is not None:
            logits = (logits / softcap).tanh() * softcap
        weights = (logits if bias is None else logits + bias).softmax(dim=-1)
        output = (tap(weights) if tap else weights) @ value
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
# Without a mask function of the same name, transformers silently drops padding and causal masks.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
