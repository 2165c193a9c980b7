"""How the challenge spends its passes."""

from collections.abc import Sequence

import numpy as np

from heedmap.attribution.challenge.claim import Claim
from heedmap.attribution.challenge.judge import judge
from heedmap.attribution.challenge.repeats import examine_top, hunt_repeats
from heedmap.attribution.challenge.screen import screen_by_halving, screen_by_regression, screen_singly
from heedmap.attribution.removals import Removals

# The most units that are removed one by one. Many targets cannot share the halving of groups, so they allow more.
SINGLY, SINGLY_FOR_MANY = 30, 40
KEPT_FOR_DUELS = 16
SWAPS_AT_ONCE = 4


def search(removals: Removals, claims: Sequence[Claim], generator: np.random.Generator) -> None:
    """Each step serves every target before the next begins, and the targets most in doubt go first."""
    singly = len(removals.removable) <= (SINGLY if len(claims) == 1 else SINGLY_FOR_MANY)
    with removals.at_most():
        if singly:
            screen_singly(removals, claims)
        elif len(claims) == 1:
            examine_top(claims[0])
            screen_by_halving(claims[0])
        else:
            screen_by_regression(removals, claims, generator, removals.left - KEPT_FOR_DUELS)
        claims = sorted(claims, key=lambda claim: judge(claim)["verdict"] == "pass")
        for claim in claims:
            removals.measure(claim.duel())
        for claim in claims:
            examine_top(claim)
        for claim in claims if singly else ():
            falls = claim.falls_alone()
            faintest_first = sorted(claim.ranking, key=np.abs(claim.values).__getitem__)
            hunt_repeats(claim, frozenset(), {unit: falls[unit] for unit in faintest_first})
        at_once = max(SWAPS_AT_ONCE // len(claims), 1)
        while swaps := [units for claim in claims for units in claim.side.swaps()[:at_once]]:
            removals.measure(swaps)
