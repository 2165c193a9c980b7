"""Heedmap shows why an attention model gave its output, and tests that explanation on the model.

    import heedmap

    model = heedmap.load("qanet")  # bundled; or a Hugging Face id, or heedmap.wrap(your_network, ...)
    result = model.explain("When did the mill open?", "The mill by the river opened in 1851.")
    print(result)  # the answer, the strongest words, and what the model says without its evidence
    table = result.to_frame()

`help(model.explain)` lists a model's arguments, `export` writes a report, and `batch` explains a data set.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from heedmap.attribution import notebook
from heedmap.attribution.errors import InputError, Question
from heedmap.attribution.version import VERSION

if TYPE_CHECKING:
    from heedmap.app.report.files import export, read
    from heedmap.attribution.explanation import Explanation
    from heedmap.attribution.problem import Case, Problem
    from heedmap.attribution.study import Study
    from heedmap.attribution.units import Head, Outcome, Target, Unit
    from heedmap.models.batch.compare import compare
    from heedmap.models.batch.folder import Batch
    from heedmap.models.batch.run import run_batch as batch
    from heedmap.models.core.load import load
    from heedmap.models.core.wrap import wrap
    from heedmap.models.tasks.chat.schema import citations
    from heedmap.models.tasks.chat.served.model import connect

__version__ = VERSION
__all__ = [
    "Batch",
    "Case",
    "Explanation",
    "Head",
    "InputError",
    "Outcome",
    "Problem",
    "Question",
    "Study",
    "Target",
    "Unit",
    "batch",
    "citations",
    "compare",
    "connect",
    "export",
    "load",
    "read",
    "wrap",
]

# Imported on first use, so that `import heedmap` and `heedmap --help` load no torch.
_HOMES = {
    "Batch": "heedmap.models.batch.folder:Batch",
    "Case": "heedmap.attribution.problem:Case",
    "Explanation": "heedmap.attribution.explanation:Explanation",
    "Head": "heedmap.attribution.units:Head",
    "Outcome": "heedmap.attribution.units:Outcome",
    "Problem": "heedmap.attribution.problem:Problem",
    "Study": "heedmap.attribution.study:Study",
    "Target": "heedmap.attribution.units:Target",
    "Unit": "heedmap.attribution.units:Unit",
    "batch": "heedmap.models.batch.run:run_batch",
    "citations": "heedmap.models.tasks.chat.schema:citations",
    "compare": "heedmap.models.batch.compare:compare",
    "connect": "heedmap.models.tasks.chat.served.model:connect",
    "export": "heedmap.app.report.files:export",
    "load": "heedmap.models.core.load:load",
    "read": "heedmap.app.report.files:read",
    "wrap": "heedmap.models.core.wrap:wrap",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heedmap' has no attribute {name!r}")
    return resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return __all__


notebook.register(lambda result: resolve_name("heedmap.app.report.notebook:notebook_html")(result))
