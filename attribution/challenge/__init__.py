"""The challenge: remove the few units that an explanation puts first, then try to find others that do more."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from heedmap.attribution.challenge.claim import claim_of
from heedmap.attribution.challenge.judge import judge
from heedmap.attribution.challenge.search import search
from heedmap.attribution.maps import Floats
from heedmap.attribution.problem import Problem
from heedmap.attribution.removals import TOP, Removals, UnitSet

MOST_PASSES = 48  # for all targets together


@dataclass(frozen=True, eq=False)
class Challenge:
    checks: list[dict[str, Any]]  # one for each target
    tried: list[UnitSet]


def challenge(problem: Problem, values: Floats, *, signed: bool = True, seed: int = 0) -> Challenge:
    """Judge `values` [unit, target] by real removal. The same values always meet the same search."""
    removals = Removals(problem, MOST_PASSES, "Challenging the explanation")
    # Values that were mended after one search must not meet that search again.
    leaders = np.argsort(-values, axis=0, kind="stable")[:TOP].flatten().tolist()
    generator = np.random.default_rng([seed, int(np.count_nonzero(values)), *leaders])
    shuffled = generator.permutation(removals.removable).tolist()
    claims = [claim_of(removals, target, column, shuffled, signed=signed) for target, column in enumerate(values.T)]
    contested = [claim for claim in claims if not claim.is_sourceless]
    if contested and removals.top_size:
        search(removals, contested, generator)
    return Challenge([judge(claim) | {"passes": removals.passes} for claim in claims], list(removals.falls))
