"""Screen cheaply, measure the candidates by real removal, and take in what a challenge finds until one passes."""

from collections.abc import Sequence
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution.challenge import MOST_PASSES, challenge
from heedmap.attribution.methods.attention import gradient_attention
from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.methods.integrated_gradients import integrated_gradients
from heedmap.attribution.problem import Problem
from heedmap.attribution.removals import TOP, Removals, Side, UnitSet, alone

BUDGET, BUDGET_PER_TARGET, LARGEST_BUDGET = 300, 50, 2000  # removals
FEW_UNITS, FEW_PER_TARGET = 40, 10  # up to here, removing every unit costs little more than screening them
SCREENING_STEPS = 6
FOR, AGAINST = 10, 2  # candidates that each screening names
PARTNERS = 14  # the strongest candidates, which are tried in combination
BEAM_FOR_FEW = 3
MOST_CHALLENGES = 4
NEARLY_AS_GOOD = 0.95
OVERSHADOWED = 2.0  # evidence against that is this many times stronger is searched as well


def auto(problem: Problem, options: Options) -> Attribution:
    """A unit's value is the fall in score when it is removed. One that was never removed alone has 0.

    The three that do the most together come first, each with its own fall or, if that is more, its Shapley share of
    their joint fall. A unit that only repeats them is held just below them.
    """
    targets = len(problem.targets)
    budget = options.budget or min(BUDGET + BUDGET_PER_TARGET * (targets - 1), LARGEST_BUDGET)
    removals = Removals(problem, budget, "Measuring by removal")
    few = len(removals.removable) <= max(FEW_UNITS, FEW_PER_TARGET * targets)
    screens = {} if few else _screens(problem)
    with removals.at_most():
        removals.measure(_candidates(removals, list(screens.values())))
    challenges, doubts = 0, None
    while True:
        sides = _sides(removals)
        with removals.at_most(max(removals.left - TOP * len(sides), removals.left // 2)):
            _combine(removals, sides, BEAM_FOR_FEW if few else 1)
        values = _values(removals, sides)
        outcome = challenge(problem, values.double().numpy(), seed=options.seed)
        challenges += 1
        earlier, doubts = doubts, _doubts(outcome.checks)
        if not doubts or doubts == earlier or challenges == MOST_CHALLENGES or removals.left < MOST_PASSES:
            break
        with removals.at_most():
            removals.measure(outcome.tried)
            removals.measure(alone(unit for _, better in doubts for unit in better))
    settings = {
        "screened_by": list(screens),
        "units_measured": sum(len(units) == 1 for units in removals.falls),
        "passes": len({*removals.falls, *outcome.tried}) - 1,
        "challenges": challenges,
        "budget": budget,
        "seed": options.seed,
    }
    return Attribution(values.to(problem.device), settings=settings)


def _screens(problem: Problem) -> dict[str, Tensor]:
    """Rough values [unit, target] by the quick methods that apply. They only name candidates."""
    screens = {}
    if problem.attention is not None and "gradient_attention" not in problem.refusals:
        screens["gradient_attention"] = gradient_attention(problem, Options()).values
    if "integrated_gradients" not in problem.refusals:
        screens["integrated_gradients"] = integrated_gradients(problem, Options(steps=SCREENING_STEPS)).values
    return screens


def _candidates(removals: Removals, screens: Sequence[Tensor]) -> list[UnitSet]:
    """What to remove first. Protected units are measured for the reader, though they do not compete."""
    units = torch.tensor(removals.removable, dtype=torch.long)
    if not screens:
        # Past this, the challenge's groups find the strong units in fewer passes.
        affordable = len(units) <= max(removals.left // 2, FEW_UNITS)
        return alone([*(removals.removable if affordable else ()), *sorted(removals.fixed)])
    ranked = torch.cat([units[values.cpu()[units].argsort(dim=0, descending=True)] for values in screens], dim=1)
    against = FOR if removals.problem.two_sided else AGAINST
    named = torch.cat([ranked[:FOR], ranked[-against:].flip(0)]).flatten().tolist()
    return [*alone([*named, *sorted(removals.fixed)]), *map(frozenset, ranked[:TOP].T.tolist())]


def _sides(removals: Removals) -> list[Side]:
    sides = []
    for target in range(len(removals.scores)):
        raising, lowering = (Side(removals, target, direction) for direction in (1, -1))
        support, opposition = (side.effect(side.measured()[0]) for side in (raising, lowering))
        sides += [lowering, raising] if removals.problem.two_sided or opposition > OVERSHADOWED * support else [raising]
    return sides


def _combine(removals: Removals, sides: Sequence[Side], beam: int) -> None:
    """Grow the best sets a unit at a time, then swap their members for as long as that helps."""

    def extended(side: Side, bases: Sequence[UnitSet]) -> list[UnitSet]:
        strengths = side.strengths()
        partners = sorted(strengths, key=lambda unit: -strengths[unit])[: PARTNERS * beam]
        return [base | {unit} for base in bases for unit in partners]

    for size in range(1, removals.top_size):
        for rank in range(beam):
            for side in sides:
                removals.measure(extended(side, [units for units in side.measured() if len(units) == size][rank:][:1]))
    passes = None
    while passes != removals.passes:
        passes = removals.passes
        for side in sides:
            best = side.measured()[0]
            removals.measure(extended(side, [best - single for single in alone(sorted(best))]))


def _values(removals: Removals, sides: Sequence[Side]) -> Tensor:
    """[unit, target]"""
    values = torch.zeros(len(removals.problem.units), len(removals.scores), dtype=removals.problem.scores.dtype)
    leaders = [(side, _leaders(side)) for side in sides]
    for units, falls in removals.falls.items():
        if len(units) == 1:
            values[min(units)] = torch.from_numpy(falls)
    for side, shares in leaders:
        column = side.direction * values[:, side.target]
        column[list(shares)] = column.new_tensor(list(shares.values()))
        if len(shares) == removals.top_size > 0:
            others = [unit for unit in removals.removable if unit not in shares]
            ceiling = column[list(shares)].min().nextafter(column.new_zeros(()))
            column[others] = column[others].clamp(max=ceiling)
        values[:, side.target] = side.direction * column
    return values


def _leaders(side: Side) -> dict[int, float]:
    """The top units and their values. Of the sets that do about the most, it takes the one with no passenger."""
    measured, strengths = side.measured(), side.strengths()
    near_best = [units for units in measured if side.effect(units) >= NEARLY_AS_GOOD * side.effect(measured[0])]

    def weakest(units: UnitSet) -> float:
        return min((strengths.get(unit, np.inf) for unit in units), default=0.0)

    chosen = max(near_best, key=lambda units: (len(units), weakest(units)))
    shares: dict[int, float] = {}
    with side.removals.at_most():
        shares = {unit: max(side.effect(frozenset([unit])), _shapley_share(side, chosen, unit)) for unit in chosen}
    return {unit: share for unit, share in sorted(shares.items()) if share > side.noise}


def _shapley_share(side: Side, units: UnitSet, unit: int) -> float:
    return sum(
        (side.effect(frozenset([*others, unit])) - side.effect(frozenset(others))) / comb(len(units) - 1, size)
        for size in range(len(units))
        for others in combinations(sorted(units - {unit}), size)
    ) / len(units)


def _doubts(checks: Sequence[dict[str, Any]]) -> list[tuple[list[int], list[int]]]:
    """For each target on which the challenge found something better: the top units, and the better ones."""
    return [
        (check["top"], sorted({*check["best"], *check["missed"]}))
        for check in checks
        if check["verdict"] == "fail" or (check["share"] is not None and check["share"] < NEARLY_AS_GOOD)
    ]
