"""Tests of an explanation on the model itself, written once for all tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from heedmap.attribution.checks.agreement import agreement
from heedmap.attribution.checks.completeness import completeness
from heedmap.attribution.checks.deletion import DeletionTest
from heedmap.attribution.checks.randomisation import randomisation
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.methods import attribute
from heedmap.attribution.methods.base import Options
from heedmap.attribution.problem import Problem


def with_checks(
    result: Explanation, problem: Problem, options: Options | None = None, deletion: DeletionTest | None = None
) -> Explanation:
    """The same explanation with every check that applies, per target."""
    options = options or Options()
    deletion = deletion or DeletionTest(problem, seed=options.seed)
    values = torch.from_numpy(result.values)
    # Only the ranking on a scrambled model matters, so it gets no more steps than the real one needed.
    quick = replace(options, budget=result.settings.get("steps"))
    found: dict[str, Sequence[Any]] = {
        "deletion": deletion.run(values, signed=result.signed),
        "completeness": [completeness(target, options.tolerance) for target in result.targets],
        "randomisation": randomisation(problem, values, lambda twin: attribute(twin, result.method, quick).values),
        "agreement": agreement(problem, result.method, values, signed=result.signed),
    }
    targets = [
        replace(target, checks={name: check for name, checks in found.items() if (check := checks[at]) is not None})
        for at, target in enumerate(result.targets)
    ]
    return replace(result, targets=tuple(targets))
