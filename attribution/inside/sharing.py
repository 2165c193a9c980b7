"""Patched copies of one input are equal wherever no patch has reached, so linear layers work those places out once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

LEAST_WEIGHTS = 2**17  # a smaller matrix is multiplied sooner than its inputs are compared


class SharedRows(TorchFunctionMode):
    """While it is entered, a vector that equals the batch's last row's at its position takes that row's product.

    Only equal vectors share, so the result is right for any network. It is for the CPU, with no gradients.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not kwargs and func is functional.linear and self._pays(args[0], args[1]):
            return self._shared(args[0], lambda vectors: func(vectors, *args[1:]))
        if not kwargs and func is torch.addmm and args[0].dim() == 1 and self._pays(args[1], args[2]):  # as in GPT-2
            return self._shared(args[1], lambda vectors: func(args[0], vectors, args[2]))
        return func(*args, **kwargs or {})

    def _pays(self, vectors: Tensor, weights: Tensor) -> bool:
        count = vectors.shape[:-1].numel()
        return vectors.is_cpu and weights.numel() >= LEAST_WEIGHTS and count > 0 and count % self._rows == 0

    def _shared(self, vectors: Tensor, linear: Callable[[Tensor], Tensor]) -> Tensor:
        by_row = vectors.reshape(self._rows, -1, vectors.shape[-1])  # [row, position, width]
        is_needed = (by_row != by_row[-1]).any(dim=-1)
        is_needed[-1] = True
        places = is_needed.flatten().cumsum(0).reshape(is_needed.shape) - 1  # among the vectors that are worked out
        products = linear(by_row[is_needed])
        return products[places.where(is_needed, places[-1])].reshape(*vectors.shape[:-1], -1)
