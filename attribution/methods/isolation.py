"""Keeping what a Captum class does from everyone else: it hooks the shared network, and draws from global state."""

import random
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedmap.attribution import progress

_GLOBAL_GENERATORS = threading.RLock()


@contextmanager
def hookable(score: Callable[..., Tensor], network: nn.Module | None) -> Iterator[nn.Module]:
    """`score` as a module that holds the network, so that DeepLift finds its layers.

    Hooks act on every thread's passes, so the turn on the model is kept, and whatever was attached is taken off
    afterwards. DeepLift leaves tensors on modules when it is stopped, and a user's class may leave its hooks.
    """
    forward = _Forward(score, network)
    states = [vars(module) for module in forward.modules()]
    hooks = [value for state in states for name, value in state.items() if "hook" in name and isinstance(value, dict)]
    before = [(entries, set(entries)) for entries in (*states, *hooks)]
    try:
        with progress.keeping_turn(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting (forward, )?backward hooks")
            yield forward
    finally:
        for entries, keys in before:
            for key in entries.keys() - keys:
                del entries[key]


class _Forward(nn.Module):
    def __init__(self, score: Callable[..., Tensor], network: nn.Module | None) -> None:
        super().__init__()
        self.score, self.network = score, network

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.score(*inputs)


def default_generator(device: torch.device) -> tuple[Callable[[], Tensor], Callable[[Tensor], None]]:
    """The getter and the setter of the state from which torch draws on a device, when it is given no generator."""
    if device.type == "cpu":
        return torch.get_rng_state, torch.set_rng_state
    module = torch.get_device_module(device)
    return partial(module.get_rng_state, device=device), partial(module.set_rng_state, device=device)


class Generators:
    """The global generators of some `libraries`, which hold this seed's states only while Captum's own code runs."""

    def __init__(self, libraries: Collection[str], seed: int, device: torch.device) -> None:
        self._put_aside: list[tuple[Callable[[], Any], Callable[[Any], Any], Any]] = []  # getter, setter and state
        if "python" in libraries:
            self._put_aside.append((random.getstate, random.setstate, random.Random(seed).getstate()))
        if "numpy" in libraries:
            state = np.random.RandomState(seed % 2**32).get_state()
            self._put_aside.append((np.random.get_state, np.random.set_state, state))
        if "torch" in libraries:
            for place in {torch.device("cpu"), device}:
                seeded = torch.Generator(place).manual_seed(seed)
                self._put_aside.append((*default_generator(place), seeded.get_state()))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Around a call to Captum."""
        self._take()
        try:
            yield
        finally:
            self._hand_back()

    @contextmanager
    def handed_back(self) -> Iterator[None]:
        """Around a forward pass inside that call, where this thread may wait for its turn and another may draw."""
        self._hand_back()
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        _GLOBAL_GENERATORS.acquire()
        self._swap()

    def _hand_back(self) -> None:
        self._swap()
        _GLOBAL_GENERATORS.release()

    def _swap(self) -> None:
        for at, (get_state, set_state, state) in enumerate(self._put_aside):
            self._put_aside[at] = get_state, set_state, get_state()
            set_state(state)
