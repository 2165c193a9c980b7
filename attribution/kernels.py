"""Quicker linear layers on a CPU, where most of a pass goes. No network is changed, and no other thread sees them.

Which kernel is quickest depends on the processor, so each is timed once. One that gives a number that is shown has the
stock kernel's precision. bfloat16 serves only `roughly`, in which a search decides what to measure next.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from heedmap.attribution.errors import require_choice

LEAST_WEIGHTS = 2**17  # a smaller layer is over before anything could be saved
_FEWEST_VECTORS = 8  # with fewer, the time goes to fetching the weights
_WORTH_IT = 1.3  # times as fast; a smaller lead may be noise, and a choice that varies makes runs differ
_MOST_HALVED = 2**29  # weights that are kept in bfloat16 during a search. The others are rounded at each pass
_SETTING = "HEEDMAP_KERNELS"

_kernel: "ContextVar[_LinearLayers | None]" = ContextVar("kernel", default=None)


class Speeds(NamedTuple):
    """Of a linear layer on this processor, as multiples of the stock float32 kernel's."""

    onednn: float = 1.0
    bfloat16: float = 1.0


@cache
def speeds() -> Speeds:
    """Measured once, in a few hundredths of a second, unless `HEEDMAP_KERNELS` is "stock"."""
    setting = os.environ.get(_SETTING) or "fastest"
    require_choice(_SETTING, setting, ("fastest", "stock"))
    if setting == "stock" or not torch.backends.mkldnn.is_available():
        return Speeds()
    numbers = torch.linspace(-1, 1, 768 * 768, dtype=torch.float32, device="cpu").reshape(768, 768)
    vectors, halved = numbers[:64], numbers.bfloat16()
    trials: list[Callable[[], Tensor]] = [
        lambda: functional.linear(vectors, numbers),
        lambda: _onednn(vectors, numbers, None),
        lambda: functional.linear(vectors.bfloat16(), halved).float(),
    ]
    stock, *others = map(min, zip(*([_seconds(trial) for trial in trials] for _ in range(6)), strict=True))
    return Speeds(*(stock / seconds for seconds in others))


def fastest() -> AbstractContextManager[object]:
    """This thread's linear layers run on the quickest float32 kernel, unless they run `roughly` already."""
    return _replaced_by(_OneDNN()) if speeds().onednn >= _WORTH_IT and _kernel.get() is None else nullcontext()


def roughly() -> Callable[[], AbstractContextManager[object]] | None:
    """A maker of blocks in which they run in bfloat16, or None if that is no quicker. It keeps the rounded weights."""
    onednn, bfloat16 = speeds()
    kernel = _Bfloat16()
    return (lambda: _replaced_by(kernel)) if bfloat16 >= _WORTH_IT * max(onednn, 1) else None


def is_rough() -> bool:
    """Whether this thread's passes are running `roughly`, so that nothing of them may be kept."""
    return isinstance(_kernel.get(), _Bfloat16)


class _LinearLayers(TorchFunctionMode, ABC):
    """While it is entered, this thread's large linear layers on the CPU go through `_product`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not kwargs and func is functional.linear and self._takes(*args[:2]):
            return self._product(args[0], args[1], args[2] if len(args) > 2 else None, is_transposed=False)
        if not kwargs and func is torch.addmm and args[0].dim() == 1 and self._takes(*args[1:]):  # as in GPT-2
            return self._product(args[1], args[2], args[0], is_transposed=True)
        return func(*args, **kwargs or {})

    def _takes(self, vectors: Tensor, weights: Tensor) -> bool:
        """By default, plain float32 weights that are not being trained."""
        return (
            type(weights) is nn.Parameter
            and weights.numel() >= LEAST_WEIGHTS
            and type(vectors) is Tensor
            and vectors.is_cpu
            and vectors.dtype == weights.dtype == torch.float32
            and not (vectors.is_nested or weights.requires_grad or torch.is_autocast_enabled("cpu"))
        )

    @abstractmethod
    def _product(self, vectors: Tensor, weights: Tensor, bias: Tensor | None, *, is_transposed: bool) -> Tensor:
        """`weights` are [out, in], or [in, out] if they are transposed."""


class _OneDNN(_LinearLayers):
    def _takes(self, vectors: Tensor, weights: Tensor) -> bool:
        return super()._takes(vectors, weights) and vectors.shape[:-1].numel() >= _FEWEST_VECTORS

    def _product(self, vectors: Tensor, weights: Tensor, bias: Tensor | None, *, is_transposed: bool) -> Tensor:
        product = _Differentiable.apply if vectors.requires_grad else _onednn
        return product(vectors, weights.T if is_transposed else weights, bias)


class _Differentiable(torch.autograd.Function):
    """oneDNN's product, with a backward pass for the vectors that several targets can share through `vmap`."""

    forward = staticmethod(lambda vectors, weights, bias: _onednn(vectors, weights, bias))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        context.save_for_backward(inputs[1])

    @staticmethod
    def backward(context: Any, at_output: Tensor) -> tuple[Tensor, None, None]:
        return _Differentiable.apply(at_output, context.saved_tensors[0].T, None), None, None

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[Tensor, int]:
        return _Differentiable.apply(inputs[0].movedim(in_dims[0], 0), *inputs[1:]), 0


class _Bfloat16(_LinearLayers):
    """Only the products are rounded, so a network sees the types that it expects."""

    def __init__(self) -> None:
        super().__init__()
        self._halved, self._room = WeakTensorKeyDictionary(), _MOST_HALVED

    def _product(self, vectors: Tensor, weights: Tensor, bias: Tensor | None, *, is_transposed: bool) -> Tensor:
        if (halved := self._halved.get(weights)) is None:
            halved = weights.bfloat16()
            if halved.numel() <= self._room:
                self._halved[weights], self._room = halved, self._room - halved.numel()
        product = functional.linear(vectors.bfloat16(), halved.T if is_transposed else halved)
        return product.float() if bias is None else product + bias


class SharedRows(_LinearLayers):
    """Copies of one input are equal wherever no change has reached, so linear layers work those places out once.

    A vector that equals the `shared` row's at its position takes that row's product. In a causal model, that is all
    before the first deleted token. Only equal vectors share, so it is right for any network. It gives no gradients.
    """

    def __init__(self, rows: int, shared: int = -1) -> None:
        super().__init__()
        self._rows, self._shared = rows, shared

    def _takes(self, vectors: Tensor, weights: Tensor) -> bool:
        count = vectors.shape[:-1].numel()
        is_large = vectors.is_cpu and weights.numel() >= LEAST_WEIGHTS
        return is_large and self._rows > 1 and count > 0 and count % self._rows == 0

    def _product(self, vectors: Tensor, weights: Tensor, bias: Tensor | None, *, is_transposed: bool) -> Tensor:
        by_row = vectors.reshape(self._rows, -1, vectors.shape[-1])  # [row, position, width]
        is_needed = (by_row != by_row[self._shared]).any(dim=-1)
        is_needed[self._shared] = True
        places = is_needed.flatten().cumsum(0).reshape(is_needed.shape) - 1  # among the vectors that are worked out
        needed = by_row[is_needed]
        if is_transposed and bias is not None:
            products = torch.addmm(bias, needed, weights)
        else:
            products = functional.linear(needed, weights, bias)
        return products.index_select(0, places.where(is_needed, places[self._shared]).flatten()).view(
            *vectors.shape[:-1], -1
        )


def _onednn(vectors: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """The public way, by `to_mkldnn`, copies the vectors twice and transposed weights once, which costs the gain."""
    return torch.ops.mkldnn._linear_pointwise(vectors.contiguous(), weights, bias, "none", [], "")


@contextmanager
def _replaced_by(kernel: _LinearLayers) -> Iterator[None]:
    token = _kernel.set(kernel)
    try:
        with kernel:
            yield
    finally:
        _kernel.reset(token)


def _seconds(trial: Callable[[], Tensor]) -> float:
    started = time.perf_counter()
    try:
        trial()
    except (RuntimeError, AttributeError):  # this build or this processor lacks the kernel
        return float("inf")
    return time.perf_counter() - started
