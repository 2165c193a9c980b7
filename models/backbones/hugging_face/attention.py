"""Reading and switching the attention of Hugging Face models through their own attention interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from heedmap.models.device import precise

IMPLEMENTATION = "heedmap"

Observer = Callable[[nn.Module, Tensor], Tensor]  # an attention module and a value of its own -> what to go on with

_observers: ContextVar[tuple[Observer | None, Observer | None]] = ContextVar("observers", default=(None, None))


@contextmanager
def observed(observer: Observer | None, on_output: Observer | None = None) -> Iterator[None]:
    """Send this thread's attention maps through `observer`, and the heads' outputs through `on_output`.

    With no `observer`, attention is fused and forms no maps.
    """
    token = _observers.set((observer, on_output))
    try:
        yield
    finally:
        _observers.reset(token)


@contextmanager
def attention_set_to(network: Any, implementation: str) -> Iterator[str]:
    """Gives the implementation that the network had, and goes back to it afterwards."""
    before = network.config._attn_implementation  # transformers has a public way to set it, and none to read it
    network.set_attn_implementation(implementation)
    try:
        yield before
    finally:
        network.set_attn_implementation(before)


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
    observer, on_output = _observers.get()
    if observer is None and softcap is None:
        output = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scaling)
    else:
        logits = precise(query @ key.transpose(-2, -1) * scaling)
        if softcap is not None:
            logits = (logits / softcap).tanh() * softcap
        weights = (logits if bias is None else logits + bias).softmax(dim=-1)
        output = (observer(module, weights) if observer else weights).to(value.dtype) @ value
    output = on_output(module, output) if on_output else output
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
# Without a mask function of the same name, transformers silently drops padding and causal masks.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
