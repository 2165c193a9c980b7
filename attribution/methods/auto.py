"""Screen cheaply, measure the candidates by real removal, and take in what a challenge finds until one passes."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.challenge import MOST_PASSES, challenge
from heedmap.attribution.challenge.claim import ENOUGH, FAINT, WIDEST, claim_of
from heedmap.attribution.challenge.repeats import hunt_repeats
from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.methods.screening import Screen
from heedmap.attribution.problem import Problem
from heedmap.attribution.removals import TOP, Removals, Side, UnitSet, alone

BUDGET, BUDGET_PER_TARGET, LARGEST_BUDGET = 300, 50, 2000  # removals
FEW_UNITS, FEW_PER_TARGET = 40, 10  # up to here, removing every unit costs little more than screening them
FOR, AGAINST = 20, 2  # candidates that the screening names
PARTNERS = 14  # the strongest candidates, which are tried in combination
KNOWN_PARTNERS, NEW_PARTNERS = 5, 4  # in their place, where gradients can name more once units are removed
BEAM_FOR_FEW = 3
MOST_CHALLENGES = 4
NEARLY_AS_GOOD = 0.88  # of the best effect found
HELD_BACK = 0.25  # the joint effect that is worth giving up, for each point by which a unit is held below its own
OVERSHADOWED = 2.0  # evidence against that is this many times stronger is searched as well


def auto(problem: Problem, options: Options) -> Attribution:
    """A unit's value is the fall in score when it is removed. One that was never removed alone has 0.

    The three that do the most together come first. They may stand in for each other, so each has its largest fall:
    alone, or once the others are gone. A unit that adds less to them than they do is held just below them.
    """
    targets = len(problem.targets)
    budget = options.budget or min(BUDGET + BUDGET_PER_TARGET * (targets - 1), LARGEST_BUDGET)
    removals = Removals(problem, budget, "Measuring by removal")
    few = len(removals.removable) <= max(FEW_UNITS, FEW_PER_TARGET * targets)
    screen = None if few else Screen(removals)
    with removals.at_most():
        removals.measure(_candidates(removals, screen))
    challenges, doubts = 0, None
    repeats: list[tuple[Side, UnitSet]] = []
    while True:
        sides = _sides(removals)
        with removals.at_most(max(removals.left - TOP * len(sides), removals.left // 2)):
            _combine(removals, sides, BEAM_FOR_FEW if few else 1, screen)
        values = _values(removals, sides, repeats)
        outcome = challenge(problem, values.double().numpy(), seed=options.seed)
        challenges += 1
        earlier, doubts = doubts, _doubts(outcome.checks)
        if not doubts or doubts == earlier or challenges == MOST_CHALLENGES or removals.left < MOST_PASSES:
            break
        with removals.at_most():
            removals.measure(outcome.tried)
            removals.measure(alone(unit for _, better in doubts for unit in better))
        for target, check in enumerate(outcome.checks):
            if check["reason"] == "in_reserve":
                repeats += _many_repeats(removals, values, target)
    settings = {
        "screened_by": screen.methods if screen else [],
        "units_measured": sum(len(units) == 1 for units in removals.falls),
        "passes": len({*removals.falls, *outcome.tried}) - 1,
        "challenges": challenges,
        "budget": budget,
        "seed": options.seed,
    }
    return Attribution(values.to(problem.device), settings=settings)


def _candidates(removals: Removals, screen: Screen | None) -> list[UnitSet]:
    """What to remove first. Protected units are measured for the reader, though they do not compete."""
    if screen is None or not screen.methods:
        # Past this, the challenge's groups find the strong units in fewer passes.
        affordable = len(removals.removable) <= max(removals.left // 2, FEW_UNITS)
        return alone([*(removals.removable if affordable else ()), *sorted(removals.fixed)])
    targets = range(len(removals.scores))
    against = FOR if removals.problem.two_sided else AGAINST
    raising = [screen.likeliest(Side(removals, target, 1), FOR) for target in targets]
    lowering = [screen.steepest(Side(removals, target, -1), against) for target in targets]
    # Rank by rank, so that a small budget serves every target.
    named = [unit for lists in (raising, lowering) for rank in zip(*lists, strict=True) for unit in rank]
    strongest = [screen.steepest(Side(removals, target, 1), TOP) for target in targets]
    return [*alone([*named, *sorted(removals.fixed)]), *map(frozenset, strongest)]


def _sides(removals: Removals) -> list[Side]:
    sides = []
    for target in range(len(removals.scores)):
        raising, lowering = (Side(removals, target, direction) for direction in (1, -1))
        support, opposition = (side.effect(side.measured()[0]) for side in (raising, lowering))
        sides += [lowering, raising] if removals.problem.two_sided or opposition > OVERSHADOWED * support else [raising]
    return sides


def _combine(removals: Removals, sides: Sequence[Side], beam: int, screen: Screen | None) -> None:
    """Grow the best sets a unit at a time, then swap their members for as long as that helps."""
    partners = KNOWN_PARTNERS if screen and screen.has_gradients else PARTNERS * beam

    def extended(side: Side, base: UnitSet, named: Sequence[int] = ()) -> list[UnitSet]:
        strengths = side.strengths()
        known = sorted((unit for unit in strengths if unit not in base), key=lambda unit: -strengths[unit])
        return [base | {unit} for unit in (*known[:partners], *named)]

    for size in range(1, removals.top_size):
        for rank, side in product(range(beam), sides):
            for base in [units for units in side.measured() if len(units) == size][rank:][:1]:
                removals.measure(extended(side, base, screen.steepest(side, NEW_PARTNERS, base) if screen else ()))
    passes = None
    while passes != removals.passes:
        passes = removals.passes
        for side in sides:
            best = side.measured()[0]
            removals.measure([units for single in alone(sorted(best)) for units in extended(side, best - single)])


def _values(removals: Removals, sides: Sequence[Side], repeats: Sequence[tuple[Side, UnitSet]]) -> Tensor:
    """[unit, target]"""
    values = torch.zeros(len(removals.problem.units), len(removals.scores), dtype=removals.problem.scores.dtype)
    leaders = [(side, _leaders(side)) for side in sides]
    for units, falls in removals.falls.items():
        if len(units) == 1:
            values[min(units)] = torch.from_numpy(falls)
    for side, units in leaders:
        column = side.direction * values[:, side.target]
        for unit, fall in _falls_among(side, units).items():
            if fall > 0:
                column[unit] = fall
        _put_first(column, side, units)
        values[:, side.target] = side.direction * column
    for side, units in repeats:
        for unit, fall in _falls_among(side, units).items():
            values[unit, side.target] = side.direction * fall
    return values


def _leaders(side: Side) -> UnitSet:
    """Of the sets that do about the most, the one that least holds back a unit outside it."""
    full = [units for units in side.measured() if len(units) == side.removals.top_size]
    best = side.effect(full[0]) if full else 0.0
    if best <= side.noise:
        return frozenset()
    singles = {min(units): side.effect(units) for units in side.measured() if len(units) == 1}

    def merit(units: UnitSet) -> float:
        strongest_outside = max((effect for unit, effect in singles.items() if unit not in units), default=0.0)
        held_back = max(strongest_outside - min(_falls_among(side, units).values()), 0.0)
        return side.effect(units) - HELD_BACK * held_back

    contenders = [units for units in full if side.effect(units) >= NEARLY_AS_GOOD * best]
    chosen = max(contenders, key=merit)
    with side.removals.at_most():
        side.removals.measure([*alone(sorted(chosen)), *(chosen - single for single in alone(sorted(chosen)))])
    return chosen


def _falls_among(side: Side, units: UnitSet) -> dict[int, float]:
    """The most that removing each of these units was seen to add, alone or after others of them."""
    known = [others for others in side.removals.falls if others < units]
    return {
        unit: max(
            (
                side.effect(others | {unit}) - side.effect(others)
                for others in known
                if unit not in others and others | {unit} in side.removals.falls
            ),
            default=0.0,
        )
        for unit in sorted(units)
    }


def _put_first(column: Tensor, side: Side, leaders: UnitSet) -> None:
    """Hold the other units just below the leaders, unless that would hide one that a reader should see."""
    if not leaders:
        return
    own, others = column[sorted(leaders)], [unit for unit in side.removals.removable if unit not in leaders]
    ceiling, strongest_other = own.min().clamp(min=0).nextafter(own.new_zeros(())), column[others].max()
    hides_one = ceiling < FAINT * own.max() <= strongest_other
    if not hides_one or (strongest_other <= ENOUGH * own.max() and _undo_each_other(column, side, leaders)):
        column[others] = column[others].clamp(max=ceiling)


def _undo_each_other(column: Tensor, side: Side, leaders: UnitSet) -> bool:
    """Whether the largest values fall short together, which misleads more than to hide a middling unit."""
    largest = sorted(side.removals.removable, key=(-column).tolist().__getitem__)[: len(leaders)]
    with side.removals.at_most():
        return side.effect(frozenset(largest)) < NEARLY_AS_GOOD * side.effect(leaders)
    return False


def _many_repeats(removals: Removals, values: Tensor, target: int) -> list[tuple[Side, UnitSet]]:
    """A fact that is said more than three times, so that no three removals show it."""
    claim = claim_of(removals, target, values[:, target].double().numpy(), removals.removable, signed=True)
    side, falls = claim.side, claim.falls_alone()
    with removals.at_most():
        faintest_first = sorted(removals.removable, key=lambda unit: abs(falls.get(unit, 0.0)))
        hunt_repeats(claim, frozenset(), {unit: falls.get(unit, 0.0) for unit in faintest_first}, most=WIDEST)
        removals.measure(units - single for units in claim.repeats for single in alone(sorted(units)))
    best = side.effect(side.measured()[0])
    return [(side, units) for units in claim.repeats if min(_falls_among(side, units).values()) > best]


def _doubts(checks: Sequence[dict[str, Any]]) -> list[tuple[list[int], list[int]]]:
    """For each target on which the challenge found something better: the top units, and the better ones."""
    return [
        (check["top"], sorted({*check["best"], *check["missed"]}))
        for check in checks
        if check["verdict"] == "fail"
        or check["missed"]
        or (check["share"] is not None and check["share"] < NEARLY_AS_GOOD)
    ]
