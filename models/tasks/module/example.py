"""What one example shows of a network: how it is called, which arguments get values, and how they are laid out."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.module.backbone import BoundModule, ModuleBackbone, Slot
from heedmap.models.tasks.module.sequences import tensor_of

PASSED_THROUGH = re.compile(
    r"mask|(^|_)(pad|padding|pos|positions?|types?|segments?|len|lens|lengths?|labels|[hc]_?[0x]|state|cache)(_|$)"
)


def parameters_of(network: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(network.forward).parameters


def named_example(network: nn.Module, example: Any, name: str) -> tuple[dict[str, Any], list[str]]:
    """The example with its arrays as tensors, and those of its arguments that must be passed in order."""
    signature = inspect.signature(network.forward)
    if not isinstance(example, Mapping):
        values = example if isinstance(example, tuple) else (example,)
        if len(values) > len(signature.parameters):
            raise InputError('example must name the arguments, as in {"tokens": ids}.')
        example = dict(zip(signature.parameters, values, strict=False))
    arguments = {key: _as_tensor(key, value) for key, value in example.items()}
    in_order = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        if len(arguments) == 1 or any(parameter.kind in in_order for parameter in signature.parameters.values()):
            with suppress(TypeError):
                signature.bind(*arguments)
                return arguments, list(arguments)
        takes = ", ".join(signature.parameters)
        raise InputError(f"The example does not fit {name}'s forward, which takes {takes} ({error}).") from None
    return arguments, []


def _as_tensor(name: str, value: Any) -> Any:
    is_listed = isinstance(value, list) and value and not isinstance(value[0], str | Tensor)
    return tensor_of(name, value).clone() if is_listed or isinstance(value, np.ndarray | Tensor) else value


def single_example(backbone: ModuleBackbone, example: Mapping[str, Any], lead: str) -> dict[str, Any]:
    """Of a batch, its last row. The batch axis is the one along which that row gives its own output by itself."""
    tensor = example[lead]
    if tensor.dim() < 2 + tensor.is_floating_point() or 1 in tensor.shape[:2]:
        return dict(example)
    whole = _output(backbone, example)
    for axis in (0, 1):
        row = {name: _last_row(value, axis, tensor.shape) for name, value in example.items()}
        with suppress(InputError):
            alone = _output(backbone, row).flatten()
            parts = [whole.movedim(place, 0).reshape(tensor.shape[axis], -1)[-1] for place in range(whole.dim())
                     if whole.shape[place] % tensor.shape[axis] == 0]  # fmt: skip
            if any(part.shape == alone.shape and torch.allclose(part, alone, rtol=1e-3, atol=1e-4) for part in parts):
                return row
    raise InputError(f"The example's {lead} is shaped {list(tensor.shape)}. Give one input, as a batch of one.")


def _last_row(value: Any, axis: int, shape: Sequence[int]) -> Any:
    if not isinstance(value, Tensor):
        return value
    places = [place for place in (axis, 1 - axis) if place < value.dim() and value.shape[place] == shape[axis]]
    return value.narrow(places[0], -1, 1) if places else value


def candidates(example: Mapping[str, Any], chosen: Sequence[str] | None, name: str) -> list[str]:
    """The arguments that may get values: those chosen, or else every tensor that does not look like a mask."""
    tensors = [key for key, value in example.items() if isinstance(value, Tensor) and value.dim()]
    if chosen is not None:
        chosen = [chosen] if isinstance(chosen, str) else list(chosen)
        if not chosen or not set(chosen) <= set(tensors):
            raise InputError(f"attribute must name some of the example's tensors: {', '.join(tensors)}.")
        return [key for key in tensors if key in chosen]
    plain = [key for key in tensors if example[key].dtype != torch.bool and example[key].isfinite().all()]
    found = [key for key in plain if not PASSED_THROUGH.search(key.lower())] or plain[:1]
    if not found:
        raise InputError(f"The example has no token ids or finite numbers for {name} to be explained by.")
    lead = example[found[0]]
    return [key for key in found if key == found[0] or not _is_mask(example[key], lead)]


def _is_mask(tensor: Tensor, lead: Tensor) -> bool:
    is_binary = ((tensor == 0) | (tensor == 1) | (tensor <= -1e4)).all()
    return bool(is_binary) and tensor.is_floating_point() and set(tensor.shape) <= {1, *lead.shape[:2]}


def slots_of(
    backbone: ModuleBackbone, example: Mapping[str, Any], names: Sequence[str], features: Mapping[str, Sequence[str]]
) -> list[Slot]:
    """Whole numbers count only if they reach an embedding."""
    slots = [_slot(backbone, example, name, len(features.get(name, ()))) for name in names]
    tables = BoundModule(backbone, slots, {key: backbone.placed(value) for key, value in example.items()}).tables()
    slots = [slot for slot in slots if not slot.is_tokens or tables[slot.name]]
    if not slots:
        raise InputError(
            f"{names[0]} holds whole numbers, and {backbone.name} looks them up in no nn.Embedding. "
            "Give floats, or see problem= for building the explanation's input yourself."
        )
    return slots


def _slot(backbone: ModuleBackbone, example: Mapping[str, Any], name: str, named: int) -> Slot:
    shape, is_tokens = example[name].shape, not example[name].is_floating_point()
    if len(shape) > 3 - is_tokens or (len(shape) == 3 - is_tokens and 1 not in shape[:2]):
        raise InputError(
            f"{name} is shaped {list(shape)}, which is not one sequence of tokens, or of numbers by time and feature. "
            "Name the arguments to explain with attribute=, or see problem= for inputs of other kinds."
        )
    if len(shape) < 3:
        axes = "t" if len(shape) == 1 else "bt" if shape[0] == 1 else "tb" if shape[1] == 1 else "tf"
    elif shape[0] != 1:
        axes = "tbf"
    else:
        by_names = named and shape[1] != shape[2] and named in shape[1:]
        is_channels_first = named == shape[1] if by_names else _has_channels_first(backbone, example, name)
        axes = "bft" if is_channels_first else "btf"
    return Slot(name, axes, is_tokens, shape[axes.index("f")] if "f" in axes else 1)


def _has_channels_first(backbone: ModuleBackbone, example: Mapping[str, Any], name: str) -> bool:
    """As for a convolution. Time is the axis that may be shorter; failing that, a first layer's width tells."""
    tensor = example[name]

    def may_shorten(axis: int) -> bool:
        with suppress(InputError):
            _output(backbone, {**example, name: tensor.narrow(axis, 0, tensor.shape[axis] - 1)})
            return True
        return False

    if min(tensor.shape[1:]) > 1 and (ways := (may_shorten(1), may_shorten(2)))[0] != ways[1]:
        return ways[1]
    weights = (weight for weight in backbone.network.parameters() if weight.dim() > 1)
    first = next(weights, torch.empty(0, 0))
    return first.dim() == 3 and first.shape[1] == tensor.shape[1] != tensor.shape[2]


def with_output_layout(backbone: ModuleBackbone, output: Tensor, lengths: Sequence[int], named: int) -> ModuleBackbone:
    """Classes are the last axis, unless their names or the input's length say that positions are."""
    if output.dim() != 3 or len(output) != 1 or output.shape[1] in (1, output.shape[2]):
        return backbone
    by_length = output.shape[2] in lengths and output.shape[1] not in lengths
    return replace(backbone, classes_first=named == output.shape[1] if named else by_length)


@torch.no_grad()
def _output(backbone: ModuleBackbone, arguments: Mapping[str, Any]) -> Tensor:
    return BoundModule(backbone, (), arguments).own_output()
