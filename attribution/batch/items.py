"""What goes into a batch: its inputs and its settings."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from heedmap.attribution.catalogue import DEFAULT_METHOD

HEAD_CHOICES = ("sample", "all", "none")
HEAD_SAMPLE = 20  # the sample is the first 20 inputs and every 20th after them


@dataclass(frozen=True)
class Item:
    id: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`
    label: Any = None  # the right answer, where it is known
    slices: Mapping[str, str] = field(default_factory=dict)  # whatever else describes the input, to group by
    error: str | None = None  # why the input could not even be read


@dataclass(frozen=True)
class Settings:
    method: str = DEFAULT_METHOD
    check: bool = False
    heads: str = "sample"  # which inputs get head importance, which costs a pass of its own
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of `explain`, for every input that gives none

    def wants_heads(self, position: int) -> bool:
        sampled = position < HEAD_SAMPLE or position % HEAD_SAMPLE == 0
        return self.heads == "all" or (self.heads == "sample" and sampled)


def fingerprint(values: Iterable[Any]) -> str:
    """Equal for equal content, in any process."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, default=_plain).encode())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, pd.DataFrame):
        return [list(map(str, value.columns)), pd.util.hash_pandas_object(value.astype(str), index=False).to_numpy()]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return array.tolist() if array.dtype == object else [array.shape, array.tobytes()]
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {str(name): part for name, part in (value if isinstance(value, Mapping) else value.to_dict()).items()}
    if hasattr(value, "__dataclass_fields__"):
        return [getattr(value, name) for name in value.__dataclass_fields__]
    return repr(value)
