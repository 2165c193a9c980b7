"""All methods on one input, ranked by the challenge."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from heedmap.attribution.checks import challenged
from heedmap.attribution.checks.deletion import DeletionTest
from heedmap.attribution.cost import TooSlowError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.problem import Problem
from heedmap.attribution.verdicts import standing


def compare_methods(
    problem: Problem, methods: Sequence[str], explain: Callable[[str], Explanation], seed: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """One row per method, the best first, and why any was left out. A row's lists hold one entry per target."""
    problem.scores  # noqa: B018  # made now, so that the first method is not charged for the pass that all share
    rows, left_out = [], []
    for method in methods:
        started = time.perf_counter()
        try:
            result = explain(method)
        except TooSlowError as error:
            left_out.append(str(error))
        else:
            rows.append({"seconds": time.perf_counter() - started, **_row(problem, result, seed)})
    if left_out and not rows:
        raise TooSlowError(left_out[0])
    targets = range(len(problem.targets))
    return sorted(rows, key=lambda row: standing(row, targets), reverse=True), left_out


def _row(problem: Problem, result: Explanation, seed: int) -> dict[str, Any]:
    checks = challenged(result, problem, seed)
    return {
        "method": result.method,
        "signed": result.signed,
        "values": result.values.T.tolist(),
        "unmeasured": list(result.targets[0].unmeasured),
        "gaps": DeletionTest(problem, seed=seed).gaps(torch.from_numpy(result.values), signed=result.signed),
        "challenges": checks,
        "verdicts": [check["verdict"] for check in checks],
        "reasons": [check["reason"] for check in checks],
        "shares": [check["share"] for check in checks],
        "warnings": [warning for warning in result.warnings if warning not in problem.case.warnings],
    }
