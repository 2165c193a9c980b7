"""Sharing one network among threads, and among the models that run it. It is left as it was found."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from operator import attrgetter
from weakref import WeakKeyDictionary

from torch import nn

from heedmap.attribution import progress
from heedmap.models.core.device import device_of, full_precision, is_single_threaded, recurrent_gradients

Preparation = Callable[[], AbstractContextManager[object]]

_locks: "WeakKeyDictionary[nn.Module, _NetworkLock]" = WeakKeyDictionary()


@contextmanager
def held(network: nn.Module, preparation: Preparation) -> Iterator[None]:
    """Take a turn on a network that is ready to explain. `preparation` is what one model needs of it besides.

    Other threads run between this one's progress reports, so every change stays until the last user has gone.
    """
    lock = _locks.setdefault(network, _NetworkLock())
    with (_shared_turns if is_single_threaded(device_of(network)) else lock.turns).take():
        lock.users += 1
        try:
            if lock.users == 1:
                lock.changes.enter_context(frozen(network))
                lock.changes.enter_context(full_precision(device_of(network)))
                lock.changes.enter_context(recurrent_gradients(network))
            if preparation not in lock.prepared:
                lock.changes.enter_context(preparation())
                lock.prepared.add(preparation)
            yield
        finally:
            lock.users -= 1
            if lock.users == 0:
                lock.prepared.clear()
                lock.changes.close()


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Eval mode and no parameter gradients, with each module's and parameter's own state put back afterwards."""
    training = [module for module in network.modules() if module.training]
    # By name, since an offloaded parameter is a new object after each pass.
    learning = [name for name, parameter in network.named_parameters(remove_duplicate=False) if parameter.requires_grad]

    def switch(on: bool) -> None:
        for module in training:
            module.training = on
        for name in learning:
            attrgetter(name)(network).requires_grad_(on)

    switch(False)
    try:
        yield
    finally:
        switch(True)


class Turns:
    """A re-entrant, first-come lock. Its holder goes to the back of the queue at a progress report, if it can."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()

    @contextmanager
    def take(self) -> Iterator[None]:
        me = threading.get_ident()
        with self._changed:
            nested = me in self._queue
        if nested:
            yield
            return
        try:
            self._wait_at_back(me)
            with progress.listening(lambda *_: None if progress.keeps_turn() else self._wait_at_back(me)):
                yield
        finally:
            with self._changed:
                self._leave(me)

    def _wait_at_back(self, me: int) -> None:
        with self._changed:
            self._leave(me)
            self._queue.append(me)
            self._changed.wait_for(lambda: self._queue[0] == me)

    def _leave(self, me: int) -> None:
        if me in self._queue:
            self._queue.remove(me)
            self._changed.notify_all()


_shared_turns = Turns()


class _NetworkLock:
    def __init__(self) -> None:
        self.turns = Turns()
        self.users = 0
        self.changes = ExitStack()
        self.prepared: set[Preparation] = set()
