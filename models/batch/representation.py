"""A model's own representation of an input: what its last linear layer reads, in few enough numbers to store."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

_WIDTH = 32


@contextmanager
def recording() -> Iterator[list[float]]:
    """The list is filled when the block ends, from the first pass in it. It stays empty if there is no such layer.

    A hook on a layer itself would send PyTorch's transformers down another path, so this one is on all modules, and is
    inert in other threads.
    """
    thread, met, last, vector = threading.get_ident(), set[int](), list[Tensor](), list[float]()

    def look(module: nn.Module, arguments: tuple[Any, ...]) -> None:
        # PyG and the quantisers have linear layers of their own.
        if threading.get_ident() == thread and "Linear" in type(module).__name__ and id(module) not in met:
            met.add(id(module))
            if arguments and isinstance(states := arguments[0], Tensor) and not states.is_nested and states.numel():
                last[:] = [states.detach()]

    with register_module_forward_pre_hook(look):
        yield vector
    for states in last:
        mean = states.reshape(-1, states.shape[-1]).float().mean(dim=0).cpu()
        vector += (mean @ _projection(len(mean))).nan_to_num(0, 0, 0).tolist()


@lru_cache(maxsize=4)
def _projection(width: int) -> Tensor:
    """A random one keeps distances about as they were, and is the same in every process."""
    return torch.randn(width, _WIDTH, generator=torch.Generator().manual_seed(0)) / _WIDTH**0.5
