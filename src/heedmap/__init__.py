"""Heedmap shows why an attention model gave its output, and tests that explanation on the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heedmap.attribution.errors import InputError
from heedmap.attribution.version import VERSION

if TYPE_CHECKING:
    from heedmap.app.report.files import export, read
    from heedmap.attribution.explanation import Explanation
    from heedmap.attribution.problem import Case, Outcome, Problem
    from heedmap.attribution.units import Target, Unit
    from heedmap.models.loading import load

__version__ = VERSION
__all__ = ["Case", "Explanation", "InputError", "Outcome", "Problem", "Target", "Unit", "export", "load", "read"]

# Imported on first use, so that `import heedmap` and `heedmap --help` load no torch.
_HOMES = {
    "Case": "attribution.problem",
    "Explanation": "attribution.explanation",
    "Outcome": "attribution.problem",
    "Problem": "attribution.problem",
    "Target": "attribution.units",
    "Unit": "attribution.units",
    "export": "app.report.files",
    "load": "models.loading",
    "read": "app.report.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heedmap' has no attribute {name!r}")
    return getattr(import_module(f"heedmap.{_HOMES[name]}"), name)
