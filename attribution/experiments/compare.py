"""All methods on one input, ranked by the challenge."""

import time
from collections.abc import Sequence
from typing import Any

from heedmap.attribution.challenge import challenge
from heedmap.attribution.checks.deletion import DeletionTest
from heedmap.attribution.cost import TooSlowError
from heedmap.attribution.methods import attribute
from heedmap.attribution.methods.base import Options
from heedmap.attribution.verdicts import standing


def compare_methods(
    test: DeletionTest, methods: Sequence[str], options: Options
) -> tuple[list[dict[str, Any]], list[str]]:
    """One row per method, the best first, and why any was left out. A row's lists hold one entry per target."""
    rows, left_out = [], []
    for method in methods:
        try:
            rows.append(_row(test, method, options))
        except TooSlowError as error:
            left_out.append(str(error))
    if left_out and not rows:
        raise TooSlowError(left_out[0])
    targets = range(len(test.problem.targets))
    return sorted(rows, key=lambda row: standing(row, targets), reverse=True), left_out


def _row(test: DeletionTest, method: str, options: Options) -> dict[str, Any]:
    test.problem.scores  # noqa: B018  # made now, so that the first method is not charged for the pass that all share
    started = time.perf_counter()
    attribution = attribute(test.problem, method, options)
    values = attribution.values.cpu().double()
    seconds = time.perf_counter() - started
    checks = challenge(test.problem, values.numpy(), signed=attribution.signed, seed=options.seed).checks
    return {
        "method": method,
        "seconds": seconds,
        "signed": attribution.signed,
        "values": values.T.tolist(),
        "gaps": test.gaps(values, signed=attribution.signed),
        "verdicts": [check["verdict"] for check in checks],
        "reasons": [check["reason"] for check in checks],
        "shares": [check["share"] for check in checks],
        "warnings": list(attribution.warnings),
    }
