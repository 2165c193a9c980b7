"""From one explanation to its row of results."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol

import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.batch.items import Item
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.verdicts import whole_verdicts


class Judge(Protocol):
    """What only the task knows about its predictions and labels."""

    @property
    def of_one_input(self) -> Collection[str]:
        """The arguments that no answer could settle for all inputs."""

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        """The columns that `describe` and `mark` add to the common ones."""

    def describe(self, result: Explanation) -> Row:
        """`input`, `prediction`, `confidence`, and `features`: each unit's name across inputs, or None."""

    def is_missing(self, result: Explanation, label: Any) -> bool:
        """Whether this label, such as "n/a", says that there is none."""

    def mark(self, result: Explanation, label: Any) -> Row:
        """`correct` and any other measure, or nothing for no label. Raises InputError for one that it cannot use."""


def failed_row(position: int, item: Item, error: str) -> Row:
    return _known_before(position, item) | {"error": _storable(" ".join(error.split()))}


def explained_row(position: int, item: Item, result: Explanation, judge: Judge) -> Row:
    """Where there are several targets, such as output tokens, scores and values are summed over them."""
    targets = result.targets
    item = replace(item, label=None) if judge.is_missing(result, item.label) else item
    verdicts = whole_verdicts(result)
    complete = targets[0].baseline_score is not None
    return {
        **_known_before(position, item),
        **judge.describe(result),
        **judge.mark(result, item.label),
        "method": result.method,
        "signed": result.signed,
        "score": sum(target.score for target in targets),
        "baseline_score": sum(target.baseline_score or 0 for target in targets) if complete else None,
        "converged": all(target.converged for target in targets) if complete else None,
        "verdict": result.verdict,
        "summary": result.summary if result.verdict else None,
        "evidence": [unit.label for unit in result.evidence],
        "failed_checks": sorted(name for name, verdict in verdicts.items() if verdict == "fail"),
        "warnings": list(result.warnings),
        "units": [unit.label for unit in result.units],
        "values": pa.array(result.values.sum(axis=1), mask=~result.measured.any(axis=1)).to_pylist(),
        # `to_dict` would copy the context, which takes longer than writing it out.
        "explanation": json.dumps(replace(result, context={}).to_dict() | {"context": dict(result.context)}),
    }


def _known_before(position: int, item: Item) -> Row:
    label = " | ".join(map(str, item.label)) if isinstance(item.label, list | tuple) else item.label
    return {
        "position": position,
        "id": _storable(item.id),
        "label": None if label is None else _storable(str(label)),
        "slices": {_storable(name): _storable(value) for name, value in item.slices.items()},
    }


def _storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which Parquet cannot hold."""
    return text.encode(errors="backslashreplace").decode()
