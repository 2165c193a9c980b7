"""Scaled dot-product attention whose weights can be read, and whose heads can be switched off, with no hooks."""

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.probe import HEAD_OUTPUT, Tap

# The stacks of a transformer.
SELF, ENCODER, DECODER, CROSS = "Self-attention", "Encoder self-attention", "Decoder self-attention", "Cross-attention"


def masked_softmax(logits: Tensor, keep: Tensor, dim: int = -1) -> Tensor:
    """Exactly zero weight wherever `keep` is False."""
    return logits.masked_fill(~keep, torch.finfo(logits.dtype).min).softmax(dim=dim)


def attend(query: Tensor, key: Tensor, value: Tensor, keep: Tensor | None, probe: Tap | None) -> Tensor:
    """All are [batch, head, position, width]; `keep` broadcasts to [batch, head, query, key]. Fused without a probe."""
    if probe is None and query.is_cpu and query.dtype == torch.bfloat16:
        with torch.autocast("cpu", enabled=False):  # the CPU's kernel is four times slower in bfloat16
            return attend(query.float(), key.float(), value.float(), keep, probe).bfloat16()
    if probe is None:
        return functional.scaled_dot_product_attention(query, key, value, attn_mask=keep)
    logits = query @ key.transpose(-2, -1) * query.shape[-1] ** -0.5  # [batch, head, query, key]
    weights = probe(logits.softmax(dim=-1) if keep is None else masked_softmax(logits, keep))
    return probe(weights @ value, HEAD_OUTPUT)
