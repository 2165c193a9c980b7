"""Arguments that are passed through. One that an input leaves out is made for it as the example's was made."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.tasks.module.sequences import tensor_of

Rows = Mapping[str, Tensor]  # each sequence, as [1, time, feature]


def passed(name: str, value: Any, example: Any) -> Any:
    """A list or an array becomes a tensor like the example's."""
    if not isinstance(example, Tensor) or value is None or isinstance(value, Tensor):
        return value
    tensor = tensor_of(name, value).to(example.dtype)
    if tensor.dim() == example.dim() - 1 and 1 in example.shape:
        return tensor.unsqueeze(example.shape.index(1))
    return tensor


def remade(name: str, example: Any, then: Rows, now: Rows, padding: Mapping[str, int | None]) -> Any:
    """The example's own mask is never lent to another input, whose padding lies elsewhere."""
    if not isinstance(example, Tensor) or not example.dim() or all(_same(then[key], now[key]) for key in then):
        return example
    if example.numel() == 1 and not example.is_floating_point() and "len" in name:
        unpadded = {key: rows[:, : _unpadded_length(rows, padding.get(key))] for key, rows in then.items()}
        if owner := _owner(name, int(example), then, now) or _owner(name, int(example), unpadded, now):
            return torch.full_like(example, _unpadded_length(now[owner], padding.get(owner)))
    size = example.shape[-1]
    owner = _owner(name, size, then, now)
    if owner is not None and size > 1 and example.dim() > 1 and example.shape[-2] == size and _is_causal(example):
        is_later = torch.ones(now[owner].shape[1], now[owner].shape[1], dtype=torch.bool).triu(1)
        return torch.where(is_later, example.flatten()[1], example.flatten()[0]).repeat(*example.shape[:-2], 1, 1)
    owners = [_owner(name, size, then, now) if size > 1 else None for size in example.shape]
    shape = [now[key].shape[1] if key else size for key, size in zip(owners, example.shape, strict=True)]
    owner = next(filter(None, owners), None)
    if owner is not None and example.numel() == then[owner].shape[1]:
        if (by_position := _by_position(example.flatten(), then[owner], now[owner], padding.get(owner))) is not None:
            return by_position.reshape(shape)
    elif (example == example.flatten()[0]).all() and (example.numel() > 1 or "len" not in name):
        return example.flatten()[0].repeat(shape)
    raise InputError(f"Give {name} too. The example's belongs to the example, and cannot be worked out for this input.")


def _by_position(example: Tensor, then: Tensor, now: Tensor, padding: int | None) -> Tensor | None:
    """A padding mask, or the positions' numbers."""
    if not example.is_floating_point() and len(example) > 2 and example.long().equal(torch.arange(len(example))):
        return torch.arange(now.shape[1]).to(example)
    if then.is_floating_point():
        is_padding, will_be = ((rows[0] == 0).all(dim=1) for rows in (then, now))
        will_be = will_be & is_padding.any()  # only where the example shows that zeros are padding
    else:
        token = padding if padding is not None or example[0] == example[-1] else int(then.flatten()[-1])
        is_padding, will_be = (rows.flatten() == (-1 if token is None else token) for rows in (then, now))
    real, padded = example[~is_padding].unique(), example[is_padding].unique()
    if len(real) != 1 or len(padded) > 1:
        return None
    if not will_be.any():
        return real.repeat(len(will_be))
    if len(padded):
        return torch.where(will_be, padded, real)
    return will_be != real if real.dtype == torch.bool else (~will_be).to(real) if real == 1 else None


def _owner(name: str, length: int, then: Rows, now: Rows) -> str | None:
    """The sequence that had this length in the example. Of several, the one that the argument is named for."""
    alike = [key for key in then if then[key].shape[1] == length]
    named = [key for key in alike if key[:3] in name] or (alike[:1] if "memory" in name else alike)
    if len(named) > 1 and not all(_same(now[key], now[named[0]]) for key in named):
        raise InputError(f"Give {name} too. The example does not show whether it goes with {' or '.join(named)}.")
    return next(iter(named), None)


def _unpadded_length(rows: Tensor, padding: int | None) -> int:
    return rows.shape[1] if padding is None else int((rows != padding).sum())


def _is_causal(mask: Tensor) -> bool:
    seen, hidden = mask.flatten()[:2]
    is_later = torch.ones(mask.shape[-2:], dtype=torch.bool).triu(1)
    return bool(seen != hidden and (mask == torch.where(is_later, hidden, seen)).all())


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.double(), second.double(), rtol=1e-6, atol=0)
