"""Muon (Jordan et al. 2024). torch's own always works in bfloat16, which costs many CPUs more than the model does."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
ADAM_SIZE = 0.2  # the typical root mean square of Adam's update, matched so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = _orthogonal(weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update, alpha=group["lr"] * ADAM_SIZE * max(weight.shape) ** 0.5)


def optimisers_for(
    network: torch.nn.Module, matrices: Sequence[Tensor], weight_decay: float, **adam: Any
) -> list[torch.optim.Optimizer]:
    """Muon for `matrices`, if there are any, and AdamW for the network's other weights."""
    rest = [one for one in network.parameters() if one.requires_grad and not any(one is other for other in matrices)]
    first = torch.optim.AdamW(rest, weight_decay=weight_decay, fused=True, **adam)
    return [first, Muon(matrices, weight_decay=weight_decay)] if matrices else [first]


def _orthogonal(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    first, third, fifth = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
