"""All methods on one input, ranked by the deletion test."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from heedmap.attribution.checks.deletion import DeletionTest
from heedmap.attribution.methods import attribute
from heedmap.attribution.methods.base import Options


def compare_methods(test: DeletionTest, methods: Sequence[str], options: Options) -> list[dict[str, Any]]:
    """One row per method, the largest mean gap first. Lists hold one entry per target."""
    test.problem.trace  # noqa: B018  # made now, so that the first method is not charged for the pass that all share
    rows: list[dict[str, Any]] = []
    for method in methods:
        started = time.perf_counter()
        found = attribute(test.problem, method, options)
        values = found.values.cpu()
        seconds = time.perf_counter() - started
        checks = test.run(values, signed=found.signed)
        rows.append(
            {
                "method": method,
                "seconds": seconds,
                "signed": found.signed,
                "values": values.T.tolist(),
                "gaps": [check["gap"] for check in checks],
                "verdicts": [check["verdict"] for check in checks],
                "warnings": list(found.warnings),
            }
        )
    return sorted(rows, key=lambda row: -fmean(row["gaps"]))
