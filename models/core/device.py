"""Where a model runs, and how exactly."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

from heedmap.attribution.errors import GpuMemoryError, InputError, is_out_of_memory
from heedmap.models.core.weights import is_offloaded, quantised_layers

# Apple's GPU has no float64, so sums that need it are taken on the CPU: `x.cpu().double()`, in that order.
APPLE = "mps"


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """`auto` is a CUDA GPU, or else Apple's, or else the CPU."""
    if device == "auto":
        # The app's pages and jobs are other threads, which load and train side by side. See `is_single_threaded`.
        gpus = ("cuda", APPLE) if threading.current_thread() is threading.main_thread() else ("cuda",)
        return torch.device(next((kind for kind in gpus if torch.get_device_module(kind).is_available()), "cpu"))
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda", APPLE):
        raise InputError(f"Unknown device {device!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if chosen.type != "cpu" and (chosen.index or 0) >= torch.get_device_module(chosen).device_count():
        raise InputError(f"There is no GPU {str(device)!r} on this machine. Use device auto or cpu.")
    return chosen


def is_single_threaded(device: torch.device) -> bool:
    """torch ends the process if two threads use Apple's GPU at once, even for different networks."""
    return device.type == APPLE


def device_of(network: nn.Module) -> torch.device:
    """Where its inputs go. If it is spread over several, its own hooks take them on from there, and back."""
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors if not tensor.is_meta), torch.device("cpu"))


def is_placed(network: nn.Module) -> bool:
    """Whether it must stay where and as it was loaded: a move or a copy would fail, or would not fit."""
    is_spread = len({weight.device for weight in network.parameters()}) > 1
    return is_spread or is_offloaded(network) or bool(quantised_layers(network))


@contextmanager
def memory_reported(model: str) -> Iterator[None]:
    """Running out of GPU memory is named for what it is, wherever it happens."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise GpuMemoryError(
            f"The GPU has too little free memory for {model}. Free some, or use device cpu. A Hugging Face model "
            'also takes bits=4 or device_map="auto".'
        ) from error


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """For training passes: bfloat16, which needs no loss scaling, on a CUDA GPU that has it and on a CPU if asked."""
    is_quick = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_quick or (on_cpu and device.type == "cpu"))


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
