"""What the operator of a server has decided, as `heedmap app` passes it to the pages."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from heedmap.models.core.sources import source_named

MODELS_VARIABLE = "HEEDMAP_MODELS"
SHARED_VARIABLE = "HEEDMAP_SHARED"


@dataclass(frozen=True)
class Listed:
    """A model that the app was started with."""

    source: str  # a path, a Hugging Face id, a function in a Python file, or a server
    task: str
    placing: Mapping[str, Any] = field(default_factory=dict)  # keywords of `load`, such as `bits`


def environment(models: Mapping[str, Listed], *, shared: bool) -> dict[str, str]:
    """The variables that tell the server's process of its models, and whether it is shared."""
    listed = {MODELS_VARIABLE: json.dumps({name: asdict(model) for name, model in models.items()})}
    return listed | ({SHARED_VARIABLE: "1"} if shared else {})


def listed_models() -> dict[str, Listed]:
    """Only the person who starts the server sets this variable, so it alone may name code or a model's server."""
    listed = json.loads(os.environ.get(MODELS_VARIABLE, "{}"))
    return {name: Listed(**model | {"source": source_named(model["source"])}) for name, model in listed.items()}
