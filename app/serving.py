"""What the operator of a server has decided, as `heedmap app` passes it to the pages."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass

MODELS_VARIABLE = "HEEDMAP_MODELS"
SHARED_VARIABLE = "HEEDMAP_SHARED"


@dataclass(frozen=True)
class Listed:
    source: str  # a path or a Hugging Face id
    task: str


def environment(models: Mapping[str, Listed], *, shared: bool) -> dict[str, str]:
    listed = {MODELS_VARIABLE: json.dumps({name: asdict(model) for name, model in models.items()})}
    return listed | ({SHARED_VARIABLE: "1"} if shared else {})


def listed_models() -> dict[str, Listed]:
    return {name: Listed(**model) for name, model in json.loads(os.environ.get(MODELS_VARIABLE, "{}")).items()}
