"""Calling a user's own module: on one input as its owner would, and on a batch of changed copies of that input.

Explanations swap the tokens' vectors, run rows together and spell attention out. The self-test, at the end of this
file, checks on every input that none of this changes the output.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode, TorchFunctionMode

from heedmap.attribution.errors import InputError, Question, is_out_of_memory
from heedmap.models.backbones.module.capture import Capture, Tally
from heedmap.models.backbones.module.lookups import Lookups, Table
from heedmap.models.core.device import device_of, precise

_RANDOM = (
    "it gives another output each time, even in eval mode. Look for a dropout that ignores self.training, for "
    "sampling, or for a state that is kept between calls"
)
_READS_IDS = "The network reads more of “{}” than its vectors. Gradients and stand-ins leave that part as it is."
_LONG = 1_024  # positions. Past these, PyTorch's fast path takes far more memory than its ordinary one
_HAVE_FAST_PATH = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


@dataclass(frozen=True)
class Slot:
    """An argument of `forward` that gets values: token ids, or numbers by time and feature."""

    name: str
    axes: str  # b for the batch, t for time and f for features, in the network's order: "btf", "tb"
    is_tokens: bool
    features: int = 1

    def arranged(self, rows: Tensor) -> Tensor:
        """From [batch, time, feature] to the network's own layout, in new memory, which `forward` may write to."""
        present = [axis for axis in "btf" if axis in self.axes]
        rows = rows[tuple(slice(None) if axis in present else 0 for axis in "btf")]
        return rows.permute([present.index(axis) for axis in self.axes]).clone(memory_format=torch.contiguous_format)

    def rows(self, tensor: Tensor) -> Tensor:
        """The reverse."""
        axes = self.axes + "".join(axis for axis in "btf" if axis not in self.axes)
        return tensor.reshape(*tensor.shape, *[1] * (3 - tensor.dim())).permute([axes.index(axis) for axis in "btf"])


@dataclass(frozen=True, eq=False)
class ModuleBackbone:
    """How a network is called, and where its scores are in what it returns."""

    network: nn.Module
    name: str
    by_order: Sequence[str] = ()  # the arguments that are passed without their names
    output: str | int | None = None  # which of `tensors_returned` holds the scores; None where there is only one
    classes_first: bool = False  # an output for each position comes as [class, position]
    on_cpu: Sequence[str] = ()  # the arguments that stay there beside a GPU, as the lengths of a packed sequence must

    @property
    def dtype(self) -> torch.dtype:
        floats = (weight.dtype for weight in self.network.parameters() if weight.is_floating_point())
        return next(floats, torch.get_default_dtype())

    def placed(self, name: str, value: Any) -> Any:
        """A copy of an argument, on the device where the network takes it, and in its precision."""
        if not isinstance(value, Tensor):
            return value
        dtype = self.dtype if value.is_floating_point() else value.dtype
        return value.detach().to("cpu" if name in self.on_cpu else device_of(self.network), dtype, copy=True)

    def copies(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """For one call, since `forward` may write to them."""
        return {name: self.placed(name, value) for name, value in arguments.items()}

    @torch.no_grad()
    def tried(self, arguments: Mapping[str, Any]) -> Tensor:
        """The scores, for arguments that may not suit the network. An id that its table lacks is refused."""
        with Lookups({}):
            return self.call(self.copies(arguments))

    def call(self, arguments: Mapping[str, Any], weights: dict[str, Tensor] | None = None) -> Tensor:
        """The scores. `weights` stand in for the network's own."""
        found = tensors_returned(self.returned(arguments, weights))
        if self.output not in found:
            raise InputError(f"{self.name} returns no tensor of scores here. Wrap the module that gives them.")
        return precise(found[self.output])

    def returned(self, arguments: Mapping[str, Any], weights: dict[str, Tensor] | None = None) -> Any:
        """All that `forward` returns. Any failure of the network's own code becomes an InputError."""
        ordered = tuple(arguments[name] for name in self.by_order)
        named = {name: value for name, value in arguments.items() if name not in self.by_order}
        is_long = any(size > _LONG for value in arguments.values() if isinstance(value, Tensor) for size in value.shape)
        try:
            with _off_fast_path(self.network) if is_long else nullcontext():
                if weights:
                    return torch.func.functional_call(self.network, weights, ordered, named)
                return self.network(*ordered, **named)
        except Exception as error:  # other people's networks raise every kind
            if isinstance(error, InputError | torch.AcceleratorError) or is_out_of_memory(error):
                raise
            shapes = [f"{name} {list(value.shape)}" for name, value in arguments.items() if isinstance(value, Tensor)]
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
            if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
                raise InputError(f"Memory ran out on {', '.join(shapes)}. Free some, or shorten the input.") from error
            raise InputError(f"{self.name} cannot run on {', '.join(shapes)} ({cause}).") from error

    def table(self, output: Tensor, rows: int = 1) -> Tensor:
        """One input's output, or `rows` of them one after another, as [row, position, class]."""
        shape = output.shape[1:] if rows > 1 else output.shape
        if self.classes_first:
            return output.reshape(rows, shape[-2], shape[-1]).transpose(1, 2)
        return output.reshape(rows, -1, shape[-1] if shape else 1)


@dataclass(frozen=True, eq=False)
class BoundModule:
    """A network with all the arguments of one input. Each slot's input is [batch, time, width]: features or vectors."""

    backbone: ModuleBackbone
    slots: Sequence[Slot]
    arguments: Mapping[str, Any]  # as the network takes them
    position: int = -1  # where an output for each position is read
    batched: tuple[int, torch.Size] | None = None  # the output's batch axis, and one row's shape; else rows run singly
    zeroes_padding: bool = False  # as PyTorch's fast path does in the network's own output

    def own_output(self) -> Tensor:
        """From the call that the network's owner would make."""
        return self.backbone.call(self.backbone.copies(self.arguments))

    def tables(self) -> dict[str, list[Table]]:
        """The tables that each argument of token ids is looked up in."""
        arguments, lookups = self._prepared(1, None)
        with torch.no_grad(), lookups:
            self.backbone.call(arguments)
        return {name: list(tables.values()) for name, tables in lookups.tables.items()}

    def whole_output(self, inputs: Sequence[Tensor], capture: TorchFunctionMode | None = None) -> Tensor:
        """The scores at every position, with `inputs` in place of the slots' own numbers or vectors."""
        arguments, lookups = self._prepared(len(inputs[0]), inputs)
        zeroed = _padding_zeroed(self.backbone.network) if self.zeroes_padding else nullcontext()
        # A mode slows every torch function, so with no ids to follow, one is enough to keep off the fast path.
        is_idle = capture is not None and not lookups.tables
        with zeroed, nullcontext() if is_idle else lookups, capture or nullcontext():
            return self.backbone.call(arguments)

    def run(self, inputs: Sequence[Tensor], capture_for: Callable[[int], Capture] | None = None) -> Tensor:
        """[batch, class]. With a capture for each row, rows run singly, so that no map's batch axis need be known."""
        count = len(inputs[0])
        if count > 1 and self.batched and not capture_for:
            axis, shape = self.batched
            return self.read(self.whole_output(inputs).movedim(axis, 0).reshape(count, *shape), count)
        rows = enumerate(zip(*(x.split(1) for x in inputs), strict=True))
        return torch.cat([self.read(self.whole_output(row, capture_for and capture_for(at))) for at, row in rows])

    def read(self, output: Tensor, rows: int = 1) -> Tensor:
        """[row, class], at the position that is explained."""
        return self.backbone.table(output, rows)[:, self.position]

    def _prepared(self, count: int, inputs: Sequence[Tensor] | None) -> tuple[dict[str, Any], Lookups]:
        """The arguments for `count` rows, and the look-ups that record their vectors, or replace them by `inputs`."""
        arguments = {name: repeated(value, count) for name, value in self.arguments.items()}
        ids: dict[str, tuple[Tensor, Tensor]] = {}
        vectors: dict[str, Tensor] = {}
        for index, slot in enumerate(self.slots):
            if slot.is_tokens:
                rows = slot.rows(self.arguments[slot.name]).expand(count, -1, -1)
                arguments[slot.name] = slot.arranged(rows)
                numbers = torch.arange(rows.numel(), device=rows.device).reshape(rows.shape)
                ids[slot.name] = arguments[slot.name], slot.arranged(numbers)
                vectors |= {slot.name: inputs[index]} if inputs else {}
            elif inputs:
                arguments[slot.name] = slot.arranged(inputs[index].to(self.arguments[slot.name].dtype))
        return arguments, Lookups(ids, vectors if inputs else None)


def parameters_of(network: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(network.forward).parameters


def repeated(value: Any, count: int) -> Any:
    """A first or second axis of one is taken for the batch, so a [time, time] mask stays. The self-test checks this."""
    if not isinstance(value, Tensor):
        return value
    return torch.cat([value] * count, dim=value.shape.index(1)) if 1 in value.shape[:2] else value.clone()


def tensors_returned(returned: Any, depth: int = 3) -> dict[Any, Tensor]:
    """Each tensor of floats by its key, attribute or index. One further in goes by its path, such as "1.0"."""
    if isinstance(returned, Tensor):
        return {None: returned} if returned.is_floating_point() else {}
    return {
        key if inner is None else f"{key}.{inner}": tensor
        for key, part in (parts_of(returned).items() if depth else ())
        for inner, tensor in tensors_returned(part, depth - 1).items()
    }


def which_output(situation: str, candidates: Mapping[Any, Tensor]) -> Question:
    """Asks which of some `tensors_returned` holds the scores."""
    choices = {f"Output {key}, shaped {list(tensor.shape)}": key for key, tensor in candidates.items()}
    return Question(f"{situation}, and wrap cannot tell which to explain.", "output", choices)


def parts_of(returned: Any) -> dict[Any, Any]:
    """What a dict, a tuple or any other object holds, by key, index or attribute."""
    if isinstance(returned, Mapping):
        return dict(returned)
    if isinstance(returned, tuple | list):
        return dict(zip(getattr(returned, "_fields", range(len(returned))), returned, strict=True))
    names = getattr(returned, "__dict__", None) or getattr(returned, "__slots__", ())
    return {name: getattr(returned, name, None) for name in names}


@contextmanager
def _off_fast_path(network: nn.Module) -> Iterator[None]:
    """In this thread, stock layers give what their fast path would, which forms every map whole, without taking it.

    Any function mode keeps them off it. What a subclass would give there is unknown, so it is left alone.
    """
    kinds = {type(module) for module in network.modules() if isinstance(module, _HAVE_FAST_PATH)}
    if kinds and kinds <= set(_HAVE_FAST_PATH) and torch.backends.mha.get_fastpath_enabled():
        with _padding_zeroed(network), BaseTorchFunctionMode():
            yield
    else:
        yield


@contextmanager
def _padding_zeroed(network: nn.Module) -> Iterator[None]:
    """In this thread, each encoder's padded positions come out as on the fast path, wherever it would be taken.

    In eval mode and without gradients, `nn.TransformerEncoder` drops the padded positions and hands them back as zeros.
    On its ordinary path they hold states like any other. A network that reads them, as a plain mean over positions
    does, would therefore predict one thing and be explained on another.
    """
    thread = threading.get_ident()

    def zeroed(encoder: Any, args: Any, kwargs: Any, states: Tensor) -> Tensor:  # [batch, position, width]
        given = inspect.signature(encoder.forward).bind(*args, **kwargs).arguments
        mask = given.get("src_key_padding_mask")
        if threading.get_ident() != thread or mask is None or given.get("mask") is not None or states.dim() != 3:
            return states
        is_padding = mask != 0
        if (is_padding[:, :-1] & ~is_padding[:, 1:]).any():  # the fast path takes only padding at the end
            return states
        zeros = torch.zeros_like(states)
        return torch.where(is_padding[..., None], zeros if encoder.norm is None else encoder.norm(zeros), states)

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor:
                hooks.enter_context(module.register_forward_hook(zeroed, with_kwargs=True))
        yield


# The self-test


@dataclass(frozen=True, eq=False)
class Tested:
    """What the self-test found on one input."""

    bound: BoundModule  # as it gives the very output that `predict` reads
    output: Tensor  # at every position
    weights: int  # of all its softmaxes, which is the most that its attention maps hold
    cautions: list[str]


@torch.no_grad()
def tested(bound: BoundModule, inputs: Sequence[Tensor], own: Tensor) -> Tested:
    """`own` is `bound.own_output()`."""

    @torch.enable_grad()
    def tried(bound: BoundModule) -> tuple[Tensor, bool, int]:
        output = bound.whole_output([x.detach().requires_grad_() for x in inputs], tally := Tally())
        return output.detach(), output.requires_grad, tally.weights

    alone, has_gradient, weights = tried(bound)
    if not _close(bound, bound.read(alone), bound.read(own)):
        if not _close(bound, own, bound.own_output()):
            raise _failure(bound, _RANDOM)
        bound = replace(bound, zeroes_padding=True)
        alone, has_gradient, weights = tried(bound)
        if not _close(bound, bound.read(alone), bound.read(own)):
            raise _failure(bound, "its output differs from its own when it is run as explanations run it")
    if not has_gradient:
        raise _failure(bound, "no gradient reaches its input. Take torch.no_grad and detach out of its forward")
    return Tested(bound, alone, weights, [_READS_IDS.format(name) for name in _read_as_ids(bound, inputs)])


def require_unchanged(bound: BoundModule, plain: Tensor, captured: Tensor) -> None:
    """Refuse a network whose output differs when it is `captured` with its attention spelled out."""
    if not _close(bound, captured.detach(), plain):
        raise _failure(bound, "its output changes when its attention is spelled out")


def own_outputs(rows: Sequence[BoundModule]) -> Tensor:
    """[row, class], for inputs that differ only in their ids. A batch of them is trusted if its last row is right."""
    bound, last = rows[-1], rows[-1].own_output()
    if bound.batched and len(rows) > 2:
        arguments = {name: repeated(value, len(rows)) for name, value in bound.arguments.items()}
        for slot in bound.slots:
            arguments[slot.name] = slot.arranged(torch.cat([slot.rows(row.arguments[slot.name]) for row in rows]))
        with suppress(InputError):
            together = bound.backbone.call(arguments)
            if together.numel() == len(rows) * last.numel() and together.dim() > bound.batched[0]:
                together = together.movedim(bound.batched[0], 0).reshape(len(rows), *last.shape)
                if _close(bound, together[-1], last):
                    return bound.read(together, len(rows))
    return torch.cat([*(row.read(row.own_output()) for row in rows[:-1]), bound.read(last)])


@torch.no_grad()
def batch_axis(
    bound: BoundModule, inputs: Sequence[Tensor], others: Sequence[Tensor], alone: Tensor
) -> tuple[int, torch.Size] | None:
    """None for a network that takes no batch, or that mixes its rows. Running them singly is always right.

    `others` are unlike `inputs`, such as their baselines, and `alone` is the whole output for `inputs`.
    """
    if not all("b" in slot.axes for slot in bound.slots):
        return None
    between = [(x + other) / 2 for x, other in zip(inputs, others, strict=True)]
    singly = torch.stack([alone, bound.whole_output(between), alone])
    if _close(bound, singly[0], singly[1]):
        return None  # rows that look alike could not show a mistake
    with suppress(InputError):
        together = bound.whole_output([torch.cat([x, middle, x]) for x, middle in zip(inputs, between, strict=True)])
        for axis in range(together.dim() if together.numel() == singly.numel() else 0):
            if _close(bound, together.movedim(axis, 0).reshape(singly.shape), singly):
                return axis, alone.shape
    return None


def _read_as_ids(bound: BoundModule, inputs: Sequence[Tensor]) -> list[str]:
    """Changing an ordinary token must do just what changing its vector does. Padding and end tokens lie further out."""
    names = []
    for index, slot in enumerate(bound.slots):
        ids = slot.rows(bound.arguments[slot.name]).clone()
        if not slot.is_tokens or ids.shape[1] < 4 or (ids[0, 1:3, None] == ids[0, [0, -1]]).any():
            continue
        vectors = inputs[index].clone()
        ids[0, 1], vectors[0, 1] = ids[0, 2], vectors[0, 2]
        changed = replace(bound, arguments={**bound.arguments, slot.name: slot.arranged(ids)})
        with_vectors = [*inputs[:index], vectors, *inputs[index + 1 :]]
        if not _close(bound, bound.run(with_vectors), changed.run(with_vectors)):
            names.append(slot.name)
    return names


def _close(bound: BoundModule, ours: Tensor, own: Tensor) -> bool:
    share = 1e-4 if torch.finfo(bound.backbone.dtype).bits >= 32 else 5e-2
    size = own.nan_to_num(0, 0, 0).abs().clamp(max=1e4).max().clamp(min=0.1).item()
    return ours.shape == own.shape and torch.allclose(ours, own, rtol=share, atol=share * size, equal_nan=True)


def _failure(bound: BoundModule, cause: str) -> InputError:
    return InputError(f"{bound.backbone.name} failed its self-test: {cause}.")
