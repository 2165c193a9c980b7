"""A first look at every unit: one by one where they are few, and otherwise in groups."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from heedmap.attribution.challenge.claim import Claim
from heedmap.attribution.challenge.repeats import hunt_repeats
from heedmap.attribution.maps import Floats
from heedmap.attribution.removals import Removals, UnitSet, alone

RUNNERS_UP = 4
GROUPS = 8
STRONGEST_ALONE = 2
KEPT_FOR_SWAPS = 7
AGAINST = 0.5  # how much a surprise on the other side is worth following

GROUPS_PER_UNIT = 4
MOST_CORRECTED = 6
WELL_EXPLAINED = 0.95  # of the variance among groups


def screen_singly(removals: Removals, claims: Sequence[Claim]) -> None:
    removals.measure(alone(removals.removable))
    for claim in claims:
        claim.typical = median(map(claim.side.towards, claim.falls_alone().values()))


def screen_by_halving(claim: Claim) -> None:
    """Remove groups of like-valued units, and halve those whose effect the explanation least expects.

    The best two of the top units are removed throughout. So a unit that repeats one of them shows its worth, and
    every unit that the halving ends on has been tried as a third.
    """
    side, removals = claim.side, claim.side.removals
    pairs = [claim.shown - single for single in alone(claim.top)] if len(claim.top) > 2 else [claim.shown]
    removed = max(pairs, key=side.effect)
    others = [unit for unit in claim.ranking if unit not in removed]
    near = len(claim.top) - len(removed) + RUNNERS_UP
    faintest, *rest = sorted(others[near:], key=lambda unit: abs(claim.values[unit]))
    groups = [[faintest], *(group.tolist() for group in np.array_split(rest, GROUPS)), *([u] for u in others[:near])]
    removals.measure(removed.union(group) for group in groups)
    scale = _scale(claim)

    def added(group: Sequence[int]) -> float:
        return side.fall(removed.union(group)) - side.fall(removed)

    def surprise(lead: tuple[list[int], float]) -> float:
        group, fall = lead
        if side.direction:
            unexpected = side.towards(fall - scale * claim.values[group].sum())
            size = max(unexpected, -AGAINST * unexpected)
        else:  # units of unknown sign add up like a random walk
            size = abs(fall) - scale * np.linalg.norm(claim.values[group])
        return float(size) if size > side.noise else 0.0

    leads = [(group, added(group)) for group in groups]
    claim.typical = median(side.towards(fall) / len(group) for group, fall in leads[: GROUPS + 1])
    expected: dict[int, float] = {}
    for group, fall in leads:
        foretold = abs(side.direction) * scale * claim.values[group]
        expected.update(zip(group, (foretold + (fall - foretold.sum()) / len(group)).tolist(), strict=True))
    with removals.at_most(removals.left - STRONGEST_ALONE - 1):
        hunt_repeats(claim, removed, expected, least=max(map(surprise, leads)))
    with removals.at_most(removals.left - KEPT_FOR_SWAPS):
        while leads := [lead for lead in leads if len(lead[0]) > 1]:
            group, fall = leads.pop(leads.index(max(leads, key=surprise)))
            while len(group) > 1:
                first, second = group[: len(group) // 2], group[len(group) // 2 :]
                halves = [(first, added(first)), (second, fall - added(first))]
                (group, fall), set_aside = sorted(halves, key=surprise, reverse=True)
                leads.append(set_aside)
            added(group)
    _remove_strongest_alone(claim, removed, others)


def _remove_strongest_alone(claim: Claim, removed: UnitSet, others: Sequence[int]) -> None:
    side, falls = claim.side, claim.side.removals.falls
    tried = [unit for unit in others if unit not in claim.top and removed | {unit} in falls]
    tried.sort(key=lambda unit: -abs(side.fall(removed | {unit}) - side.fall(removed)))
    side.removals.measure(alone(tried[:STRONGEST_ALONE]))


def _scale(claim: Claim) -> float:
    """The effect that goes with a value of 1."""
    ratios = [claim.side.effect(frozenset([unit])) / claim.claimed(unit) for unit in claim.top]
    return max(median(ratios or [0.0]), 0.0)


def screen_by_regression(
    removals: Removals, claims: Sequence[Claim], generator: np.random.Generator, passes: int
) -> None:
    """Remove overlapping random groups, which serve every target at once, and estimate each unit's effect from them."""
    units = np.array(removals.removable)
    members = generator.permuted(np.tile(np.arange(passes) < GROUPS_PER_UNIT, (len(units), 1)), axis=1).T
    groups = [frozenset(units[row].tolist()) for row in members]
    removals.measure(groups)
    for claim in claims:
        falls = np.array([claim.side.fall(group) for group in groups])
        unknown_signs = [] if claim.side.direction else [units == unit for unit in claim.top]
        guesses = np.column_stack([claim.values[units], *unknown_signs])
        estimates, claim.trusted = _corrected(members.astype(float), falls, guesses)
        claim.estimates = dict(zip(units.tolist(), estimates.tolist(), strict=True))
        claim.typical = median(map(claim.side.towards, claim.estimates.values()))


def _corrected(members: Floats, falls: Floats, guesses: Floats) -> tuple[Floats, bool]:
    """Fit `falls` [group] by multiples of `guesses` [unit, guess], then correct the worst units one at a time.

    This is orthogonal matching pursuit, started from the explanation.
    """
    centred = members - members.mean(axis=0)
    for _ in range(MOST_CORRECTED + 1):
        estimates = guesses @ np.linalg.lstsq(members @ guesses, falls)[0]
        unexplained = falls - members @ estimates
        worst = np.abs(unexplained @ centred).argmax()
        guesses = np.column_stack([guesses, np.arange(len(guesses)) == worst])
    return estimates, bool(np.mean(unexplained**2) <= (1 - WELL_EXPLAINED) * falls.var())
