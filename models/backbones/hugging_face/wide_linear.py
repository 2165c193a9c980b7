"""Large frozen linear layers through oneDNN, on AMD's processors with AVX-512.

torch multiplies float32 matrices with MKL, which there reaches half of oneDNN's speed. On Intel's, MKL is the faster.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Below these, the call from Python costs more than it saves.
FEWEST_WEIGHTS = 2**17
FEWEST_ROWS = 32


def wide_linear_layers() -> AbstractContextManager[object]:
    """For this thread's passes within the block. No network is changed."""
    usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    is_amd = torch.cpu.get_capabilities().get("sse4a")  # Intel's do not have it
    return _Redirect() if usable and is_amd else nullcontext()


class _Redirect(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and len(args) == 3 and _gains(*args):
            return _FrozenLinear.apply(*args)
        return func(*args, **(kwargs or {}))


def _gains(states: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
    plain = weight.is_cpu and states.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # Few rows may become many on the way back, where targets share a pass.
    many = states.requires_grad or states.shape[:-1].numel() >= FEWEST_ROWS
    return frozen and plain and many and weight.numel() >= FEWEST_WEIGHTS


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _linear(states, weight, bias).detach()  # autograd forbids changing a view of it in place

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.heedmap.linear(slopes[0], ctx.weight.T, None), None, None


def _linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if states.shape[:-1].numel() < FEWEST_ROWS:
        return functional.linear(states, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(states.contiguous(), weight, bias, "none", [], "")


def _stacked(_: Any, axes: tuple[Any, ...], states: Tensor, weight: Tensor, bias: None) -> tuple[Tensor, int]:
    return torch.ops.heedmap.linear(states.movedim(axes[0], 0), weight, bias), 0


# As an operator, it takes a backward pass that is batched over targets as one multiplication.
torch.library.define("heedmap::linear", "(Tensor states, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl("heedmap::linear", "cpu", _linear)
torch.library.register_vmap("heedmap::linear", _stacked)
