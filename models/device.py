"""Where a model runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from heedmap.attribution.errors import InputError


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """`auto` is the GPU where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {device!r}. Use auto, cpu, cuda or cuda:N.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {str(device)!r} on this machine. Use device auto or cpu.")
    return chosen


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """For training passes: bfloat16, which needs no loss scaling, on a GPU that has it and on a CPU if asked."""
    enabled = torch.cuda.is_bf16_supported() if device.type == "cuda" else on_cpu
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def precise(values: torch.Tensor) -> torch.Tensor:
    """In at least single precision, which sums of attributions need."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """cuDNN rounds convolutions and LSTMs to 10 bits by default, which is too coarse for attributions to add up."""
    if device.type != "cuda":
        yield
        return
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
