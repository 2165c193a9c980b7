"""Proving, for each input, that a module gives its own output by the route that explanations take."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.module.backbone import BoundModule, repeated

RANDOM = (
    "it gives another output each time, even in eval mode. Look for a dropout that ignores self.training, for "
    "sampling, or for a state that is kept between calls"
)
READS_IDS = "The network reads more of “{}” than its vectors. Gradients and stand-ins leave that part as it is."


@torch.no_grad()
def tested(bound: BoundModule, inputs: Sequence[Tensor], others: Sequence[Tensor]) -> tuple[BoundModule, list[str]]:
    """`bound` as it gives the very output that `predict` reads, with its batches settled, and any cautions.

    `others` are unlike `inputs`, such as their baselines.
    """
    own = bound.own_output()
    alone = bound.whole_output(inputs)
    if not _close(bound, bound.read(alone), bound.read(own)):
        if not _close(bound, own, bound.own_output()):
            raise _failure(bound, RANDOM)
        bound = replace(bound, zeroes_padding=True)
        alone = bound.whole_output(inputs)
        if not _close(bound, bound.read(alone), bound.read(own)):
            raise _failure(bound, "its output differs from its own when it is run as explanations run it")
    cautions = [READS_IDS.format(name) for name in _read_as_ids(bound, inputs)]
    return replace(bound, batched=_batch_axis(bound, inputs, others, alone)), cautions


def require_unchanged(bound: BoundModule, inputs: Sequence[Tensor], captured: Tensor) -> None:
    """`captured` is the output with the attention worked out by `Capture`."""
    with torch.no_grad():
        if not _close(bound, captured.detach(), bound.run(inputs)):
            raise _failure(bound, "its output changes when its attention is spelled out")
    if not captured.requires_grad:
        raise _failure(bound, "no gradient reaches its input. Take torch.no_grad and detach out of its forward")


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


def _batch_axis(
    bound: BoundModule, inputs: Sequence[Tensor], others: Sequence[Tensor], alone: Tensor
) -> tuple[int, torch.Size] | None:
    """None for a network that takes no batch, or that mixes its rows. Running them singly is always right."""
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
