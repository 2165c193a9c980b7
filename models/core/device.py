"""Where a model runs, and how exactly."""

import copy
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

from heedmap.attribution.errors import GpuMemoryError, InputError
from heedmap.models.core.weights import is_offloaded, quantised_layers

SUPPORTED = ("cpu", "cuda")
NO_DOUBLE_PRECISION = "Heedmap's sums need double precision, which Apple's GPU (mps) lacks"


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """`auto` is the CUDA GPU where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is not None and chosen.type == "mps":
        warnings.warn(f"{NO_DOUBLE_PRECISION}, so the model runs on the CPU.", stacklevel=2)
        return torch.device("cpu")
    if chosen is None or chosen.type not in SUPPORTED:
        raise InputError(f"Unknown device {device!r}. Use auto, cpu, cuda or cuda:N.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {str(device)!r} on this machine. Use device auto or cpu.")
    return chosen


def device_of(network: nn.Module) -> torch.device:
    """Where its inputs go. If it is spread over several, its own hooks take them on from there, and back."""
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors if not tensor.is_meta), torch.device("cpu"))


def is_placed(network: nn.Module) -> bool:
    """Whether it must stay where and as it was loaded: a move or a copy would fail, or would not fit."""
    is_spread = len({weight.device for weight in network.parameters()}) > 1
    return is_spread or is_offloaded(network) or bool(quantised_layers(network))


def on_supported_device(network: nn.Module) -> nn.Module:
    """A user's own network, or a copy on the CPU if it is on Apple's GPU. The network itself is never moved."""
    if device_of(network).type != "mps":
        return network
    if is_placed(network):
        raise InputError(f"{NO_DOUBLE_PRECISION}, and this model cannot be copied from there. Load it on the CPU.")
    warnings.warn(
        f"{NO_DOUBLE_PRECISION}, so a copy of the model runs on the CPU. Wrap it again after training it further.",
        stacklevel=3,
    )
    return copy.deepcopy(network).cpu()


@contextmanager
def memory_reported(model: str) -> Iterator[None]:
    """Running out of GPU memory is named for what it is, wherever it happens."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GpuMemoryError(
            f"The GPU has too little free memory for {model}. Free some, or use device cpu. A Hugging Face model "
            'also takes bits=4 or device_map="auto".'
        ) from error


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """For training passes: bfloat16, which needs no loss scaling, on a GPU that has it and on a CPU if asked."""
    enabled = torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else on_cpu
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def precise(values: torch.Tensor) -> torch.Tensor:
    """In at least single precision, which sums of attributions need."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No TF32, whose 10 bits are too coarse for attributions to add up."""
    backends = torch.backends
    with ExitStack() as held:
        if device.type == "cuda":
            for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):  # type: ignore[attr-defined]
                held.enter_context(_FLAGS.holding(kernels, "fp32_precision", "ieee", inherit="none"))
        yield


@contextmanager
def recurrent_gradients(network: nn.Module) -> Iterator[None]:
    """cuDNN cannot run an LSTM or GRU backward in eval mode, and train mode would turn dropout on."""
    needed = device_of(network).type == "cuda" and any(isinstance(part, nn.RNNBase) for part in network.modules())
    with ExitStack() as held:
        if needed:
            held.enter_context(_FLAGS.holding(torch.backends.cudnn, "enabled", False))
        yield


class _ProcessFlags:
    """torch's backend flags belong to the whole process, so the first thread in sets one and the last out resets it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: Counter[tuple[int, str]] = Counter()
        self._before: dict[tuple[int, str], Any] = {}

    @contextmanager
    def holding(self, owner: object, name: str, value: object, inherit: str | None = None) -> Iterator[None]:
        """`inherit` is the value that makes this flag follow a more general one, which reading it cannot tell."""
        flag = id(owner), name
        with self._lock:
            if not self._holders[flag]:
                self._before[flag] = getattr(owner, name)
                setattr(owner, name, value)
            self._holders[flag] += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders[flag] -= 1
                if not self._holders[flag]:
                    if inherit:
                        setattr(owner, name, inherit)
                    if getattr(owner, name) != self._before[flag]:
                        setattr(owner, name, self._before[flag])


_FLAGS = _ProcessFlags()
