"""Scaled dot-product attention whose weights can be read, and whose heads can be switched off, with no hooks."""

import torch
from torch import Tensor
from torch.nn import functional


class Tap:
    """Made for one forward pass, and called with each attention map in turn.

    With `keep` ([batch, head] booleans, counting through the maps in call order) it switches heads off. Otherwise it
    records the maps, which stay on the path to the output so that gradients reach them.
    """

    def __init__(self, keep: Tensor | None = None) -> None:
        self.keep = keep
        self.maps: list[Tensor] = []
        self._heads_seen = 0

    def __call__(self, weights: Tensor) -> Tensor:  # [batch, head, query, key]
        if self.keep is None:
            self.maps.append(weights)
            return weights
        first, self._heads_seen = self._heads_seen, self._heads_seen + weights.shape[1]
        return weights * self.keep[:, first : self._heads_seen, None, None]


def masked_softmax(logits: Tensor, keep: Tensor, dim: int = -1) -> Tensor:
    """Exactly zero weight wherever `keep` is False."""
    return logits.masked_fill(~keep, torch.finfo(logits.dtype).min).softmax(dim=dim)


def attend(query: Tensor, key: Tensor, value: Tensor, keep: Tensor | None, tap: Tap | None) -> Tensor:
    """All are [batch, head, position, width]; `keep` broadcasts to [batch, head, query, key]. Fused without a tap."""
    if tap is None and query.is_cpu and query.dtype == torch.bfloat16:
        with torch.autocast("cpu", enabled=False):  # the CPU's kernel is four times slower in bfloat16
            return attend(query.float(), key.float(), value.float(), keep, tap).bfloat16()
    if tap is None:
        return functional.scaled_dot_product_attention(query, key, value, attn_mask=keep)
    logits = query @ key.transpose(-2, -1) * query.shape[-1] ** -0.5  # [batch, head, query, key]
    return tap(logits.softmax(dim=-1) if keep is None else masked_softmax(logits, keep)) @ value


def through_residual(flow: Tensor, weights: Tensor) -> Tensor:
    """One step of rollout, backwards: `flow` [..., query] through a self-attention layer and its residual path."""
    return (flow + flow @ weights) / 2
