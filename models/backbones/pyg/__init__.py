"""PyTorch Geometric networks, run on copies of a subgraph.

PyG is first imported here, without two modules that take most of that time and that running a network does not need:
torch's compiler, and PyG's data sets, which bring transformers. Each is imported whenever something does use it.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """It satisfies `import name`, and gives way to the real module as soon as anything is read from it."""

    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        return getattr(import_module(self.__name__), name)


def _withdraw(deferred: _Deferred) -> None:
    if sys.modules.get(deferred.__name__) is deferred:
        del sys.modules[deferred.__name__]


def _import_pyg() -> None:
    compiler, datasets = _Deferred("torch._dynamo"), _Deferred("torch_geometric.datasets")
    import_module("torch")  # which finds its own compiler on demand
    try:
        for deferred in (compiler, datasets):
            sys.modules.setdefault(deferred.__name__, deferred)
        vars(import_module("torch_geometric")).setdefault("datasets", datasets)
    finally:
        _withdraw(compiler)
        _withdraw(datasets)


_import_pyg()
