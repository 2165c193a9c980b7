"""Catching attention in any network at the torch functions that form it. This needs no hook, and is per thread."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MATRIX_PRODUCTS = frozenset({"matmul", "__matmul__", "bmm", "mm"})
_PRODUCTS = _MATRIX_PRODUCTS | {"einsum", "baddbmm"}
_SOFTMAXES = frozenset({"softmax", "special_softmax"})
_SCALINGS = frozenset({"mul", "__mul__", "__rmul__", "mul_", "__imul__"})
RESHAPINGS = frozenset(
    {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone", "to", "type", "type_as"}
)
REORDERINGS = frozenset({"transpose", "permute", "t", "T", "mT", "swapaxes", "movedim", "__getitem__", "expand"})
# What may stand between a product and its softmax, or between the weights and the values that they average.
_ADJUSTMENTS = _SCALINGS | {
    *("add", "__add__", "__radd__", "add_", "__iadd__", "sub", "__sub__", "div", "__truediv__", "div_", "__itruediv__"),
    *("masked_fill", "masked_fill_", "where", "tanh", "clamp", "nan_to_num", "dropout", "float", "double", "half"),
    *("expand_as", "repeat"),
}

_Attend = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor]]  # logits, values, dropout -> output, weights


@dataclass(eq=False)
class Softmax:
    """One softmax of a pass, in the network's own layout."""

    number: int  # in the order of calls
    module: nn.Module  # the innermost that was running
    logits: Tensor
    weights: Tensor
    key_axis: int
    of_product: bool  # its logits multiply two things that both have gradients, or it is PyTorch's own attention
    averages: bool = False  # its weights went on to multiply values; known only once the pass has ended


class Capture(TorchFunctionMode):
    """While it is entered, every softmax of this thread goes through `on_weights`, which gives the weights to use.

    PyTorch's fused attention forms no weights, so it is worked out here instead. `on_output` gets the weights' matrix
    product with the values, which is each head's output.
    """

    def __init__(
        self,
        network: nn.Module,
        on_weights: Callable[[Softmax], Tensor],
        on_output: Callable[[Softmax, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.calls: list[Softmax] = []
        self._network, self._on_weights, self._on_output = network, on_weights, on_output
        self._modules = {id(module) for module in network.modules() if not isinstance(module, nn.Softmax)}
        # By id. Each tensor is held, so that its id cannot pass to another.
        self._products: dict[int, Tensor] = {}
        self._weights: dict[int, tuple[Tensor, Softmax, bool]] = {}  # and whether its axes are still in order

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, function_name(func)
        if func is functional.multi_head_attention_forward:
            return _multi_head_attention(self._attend, *args, **kwargs)
        if func is functional.scaled_dot_product_attention:
            return _scaled_dot_product(self._attend, *args, **kwargs)
        result = func(*args, **kwargs)
        if name in _SOFTMAXES:
            logits = args[0] if args else kwargs["input"]
            axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
            axis = int(result.dim() not in (0, 1, 3)) if axis is None else axis  # torch's own old default
            return self._weighed(logits, result, axis % max(result.dim(), 1), id(logits) in self._products)
        return self._followed(name, list(tensors_in(args)), result) if isinstance(result, Tensor) else result

    def _attend(self, logits: Tensor, value: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """A query that may see no key gets no weights, as in the fused kernel."""
        is_blind = logits.isneginf().all(dim=-1, keepdim=True)
        if is_blind.any():
            weights = logits.masked_fill(is_blind, 0).softmax(dim=-1).masked_fill(is_blind, 0)
        else:
            weights = logits.softmax(dim=-1)
        weights = self._weighed(logits, weights, logits.dim() - 1, of_product=True)
        output = functional.dropout(weights, dropout).to(value.dtype) @ value
        return self._averaged(self.calls[-1], output, in_order=True), weights

    def _weighed(self, logits: Tensor, weights: Tensor, key_axis: int, of_product: bool) -> Tensor:
        call = Softmax(len(self.calls), self._running_module(), logits, weights, key_axis, of_product)
        self.calls.append(call)
        weights = self._on_weights(call)
        self._weights[id(weights)] = weights, call, key_axis == weights.dim() - 1
        return weights

    def _averaged(self, call: Softmax, output: Tensor, *, in_order: bool) -> Tensor:
        """`in_order` says that `output` is of a matrix product, which leaves the heads and queries in their order."""
        is_first, call.averages = not call.averages, True
        is_by_head = is_first and in_order and output.shape[:-1].numel() == call.weights.shape[:-1].numel()
        return self._on_output(call, output) if self._on_output and is_by_head else output

    def _followed(self, name: str, operands: list[Tensor], result: Tensor) -> Tensor:
        """Note where products and weights go. A softmax over classes differs from attention in averaging nothing."""
        carries = name in _ADJUSTMENTS or name in RESHAPINGS or name in REORDERINGS
        if not carries and name not in _PRODUCTS:
            return result
        are_varying = sum(operand.requires_grad for operand in operands) > 1
        weights, call, in_order = next(
            (self._weights[id(operand)] for operand in operands if id(operand) in self._weights), (None, None, False)
        )
        if call and (name in _PRODUCTS or (name in _SCALINGS and are_varying)):
            return self._averaged(
                call, result, in_order=in_order and name in _MATRIX_PRODUCTS and weights is operands[0]
            )
        if call:
            self._weights[id(result)] = result, call, in_order and name not in REORDERINGS
        elif are_varying if name in _PRODUCTS else any(id(operand) in self._products for operand in operands):
            self._products[id(result)] = result
        return result

    def _running_module(self) -> nn.Module:
        frame = inspect.currentframe()
        while frame and id(frame.f_locals.get("self")) not in self._modules:
            frame = frame.f_back
        return frame.f_locals["self"] if frame else self._network


class Tally(TorchFunctionMode):
    """While it is entered, it counts the weights that a `Capture` would hold, and forms none."""

    weights = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is functional.multi_head_attention_forward:
            query, key, _, _, heads, *_ = args
            self.weights += query.shape[:-1].numel() * heads * len(key)
        elif func is functional.scaled_dot_product_attention:
            self.weights += result.shape[:-1].numel() * (args[1] if len(args) > 1 else kwargs["key"]).shape[-2]
        elif function_name(func) in _SOFTMAXES:
            self.weights += result.numel()
        return result


def function_name(func: Any) -> str:
    """A property, such as `T`, arrives as its getter."""
    name = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name


def tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from tensors_in(argument)
        elif isinstance(argument, Tensor):
            yield argument


def _scaled_dot_product(
    attend: _Attend,
    query: Tensor,  # [..., position, width], as are key and value
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,  # True lets a query see a key
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`functional.scaled_dot_product_attention`, whose fused kernel forms no weights."""
    if enable_gqa:
        key, value = (shared.repeat_interleave(query.shape[-3] // shared.shape[-3], dim=-3) for shared in (key, value))
    logits = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        logits = _masked(logits, ~attn_mask if attn_mask.dtype == torch.bool else attn_mask)
    return attend(_causal(logits) if is_causal else logits, value, dropout_p)[0]


def _multi_head_attention(
    attend: _Attend,
    query: Tensor,  # [position, batch, width] or [position, width], as are key and value
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,  # in both masks, True hides a key
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    **separate: Tensor,  # q_proj_weight and its like
) -> tuple[Tensor, Tensor | None]:
    """`functional.multi_head_attention_forward`, whose own weights are a copy that no gradient reaches."""
    is_batched = query.dim() == 3
    batch = query.shape[1] if is_batched else 1
    width = embed_dim_to_check // num_heads
    matrices = (
        [separate[f"{part}_proj_weight"] for part in "qkv"] if use_separate_proj_weight else in_proj_weight.chunk(3)
    )
    biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
    query, key, value = (
        functional.linear(states, matrix, bias).reshape(-1, batch, num_heads, width).permute(1, 2, 0, 3)
        for states, matrix, bias in zip((query, key, value), matrices, biases, strict=True)
    )  # [batch, head, position, width]

    def extended(states: Tensor, static: Tensor | None, learned: Tensor | None) -> Tensor:
        states = states if static is None else static.reshape(batch, num_heads, -1, width)
        if learned is not None:
            states = torch.cat([states, learned.reshape(1, num_heads, 1, width).expand(batch, -1, -1, -1)], dim=2)
        return functional.pad(states, (0, 0, 0, int(add_zero_attn)))

    key, value = extended(key, static_k, bias_k), extended(value, static_v, bias_v)
    logits = query @ key.transpose(-2, -1) * width**-0.5
    appended = (0, (bias_k is not None) + add_zero_attn)  # the layer's own keys are never hidden
    if is_causal and key_padding_mask is None and not need_weights:  # PyTorch then trusts the hint, and reads no mask
        logits = _causal(logits)
    elif attn_mask is not None:
        mask = attn_mask.unflatten(0, (batch, num_heads)) if attn_mask.dim() == 3 else attn_mask
        logits = _masked(logits, functional.pad(mask, appended))
    if key_padding_mask is not None:
        logits = _masked(logits, functional.pad(key_padding_mask.reshape(batch, 1, 1, -1), appended))
    heads, weights = attend(logits, value, dropout_p if training else 0.0)
    output = functional.linear(heads.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    weights = weights.mean(dim=1) if average_attn_weights else weights
    output, weights = (output, weights) if is_batched else (output[:, 0], weights[0])
    return output, weights if need_weights else None


def _masked(logits: Tensor, mask: Tensor) -> Tensor:
    """`mask` is True where a key is hidden, or else is added."""
    return logits.masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else logits + mask


def _causal(logits: Tensor) -> Tensor:
    return _masked(logits, torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).triu(1))
