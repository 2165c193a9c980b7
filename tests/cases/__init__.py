"""A task joins the shared correctness suite and the GPU tests by adding one module here.

Its `CASES` maps a name to a builder of (a tiny seeded model, the inputs of `explain`).
"""

import pkgutil
from importlib import import_module


def all_cases():
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {
        f"{module.__name__.rpartition('.')[2]}-{name}": build
        for module in modules
        for name, build in getattr(module, "CASES", {}).items()
    }
