"""From start and end logits to spans."""

import torch
from torch import Tensor
from torch.nn import functional

LONGEST_ANSWER = 30  # tokens


def best_spans(logits: Tensor, allowed: Tensor, count: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, first positions and last positions of the best spans, each [..., count].

    `logits` is [..., position, 2], and `allowed` says where a span may start and end. Where there are fewer than
    `count` spans, the rest score minus infinity.
    """
    start, end = logits.masked_fill(~allowed, -torch.inf).unbind(-1)
    ends = functional.pad(end, (0, LONGEST_ANSWER - 1), value=-torch.inf).unfold(-1, LONGEST_ANSWER, 1)
    scores = (start[..., None] + ends).flatten(-2)  # [..., first position * length]
    best = scores.topk(min(count, scores.shape[-1]))
    first = best.indices // LONGEST_ANSWER
    return best.values, first, first + best.indices % LONGEST_ANSWER


def whole_words(continues: Tensor) -> Tensor:
    """[..., position, 2]: where a span may start and end without cutting a word."""
    return ~torch.stack([continues, functional.pad(continues[..., 1:], (0, 1))], dim=-1)
