"""Finding sources in a few passes: estimate removals cheaply, from coarse to fine, and then really make the best.

It is for problems that have an `Estimate`, whose scores are log-probabilities.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from heedmap.attribution.catalogue import CITED_SHARE, LEAST_CITED
from heedmap.attribution.maps import Floats
from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.problem import Estimate, Problem
from heedmap.attribution.removals import TOP, Removals, Side, UnitSet, alone

FEW_UNITS = 6  # up to here, every unit is really removed
USUAL_REMOVALS = 4  # real ones that are made even where fewer would confirm the sources
REMOVALS_PER_TARGET = 10
WORTH_A_LOOK = 0.05  # of a target's largest fall: a group that does this much is split while estimates are affordable
MOST_ESTIMATES = 2_000
UNEXPLAINED = 0.3  # units repeat one another if together they do this much of what the best one leaves undone
LEAST_JOINT = 1.0  # nats

# Each problem with its estimate in place of removal. Removals are remembered by problem, so no estimate is made twice.
_ROUGH: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()


def key_masking(problem: Problem, options: Options) -> Attribution:
    """The estimates alone. A unit that was only removed in a group, to little effect, has 0."""
    estimates = _screened(problem)
    settings = {"units_measured": len(_measured(estimates)), "estimates": estimates.passes}
    return Attribution(_as_values(problem, _single_falls(estimates)), settings=settings)


def confirmed(problem: Problem, options: Options) -> Attribution:
    """Every unit that would be cited has the fall that its real removal gives, and the others keep their estimates.

    Units that repeat a fact get, where that is more, an even share of what they do only together.
    """
    targets = range(len(problem.targets))
    budget = options.budget or FEW_UNITS + REMOVALS_PER_TARGET * len(targets)
    real = estimates = Removals(problem, budget, "Confirming by deletion")
    if len(problem.units) > FEW_UNITS:
        estimates = _screened(problem)
    else:
        with real.at_most():
            real.measure(alone(range(len(problem.units))))
    suspects: list[UnitSet] = []
    with estimates.at_most():
        suspects += (_repeating(Side(estimates, target, 1)) for target in targets)
    repeats: list[dict[str, Any]] = []
    with real.at_most():
        for target, units in enumerate(suspects):
            side = Side(real, target, 1)
            if _joint_only(side, units) > max(LEAST_JOINT, side.noise, UNEXPLAINED * side.fall(units)):
                repeats.append({"target": target, "units": sorted(units), "fall": side.fall(units)})
        while doubtful := _unconfirmed(real, _best_known(estimates, real)):
            real.measure(alone(doubtful[:1]))
    values = _best_known(estimates, real)
    for repeat in repeats:
        members, target = repeat["units"], repeat["target"]
        share = _joint_only(Side(real, target, 1), frozenset(members)) / len(members)
        values[members, target] = values[members, target].clip(min=share)
    settings = {
        "units_measured": len({*_measured(estimates), *_measured(real)}),
        "estimates": 0 if estimates is real else estimates.passes,
        "passes": real.passes,
        "confirmed": _measured(real),
        "repeats": repeats,
        "budget": budget,
    }
    return Attribution(_as_values(problem, values), settings=settings)


def _screened(problem: Problem) -> Removals:
    """Estimate every unit if that is affordable. Otherwise start from runs of units, and split those that matter."""
    estimate = problem.estimate
    assert isinstance(estimate, Estimate)  # `attribute` refuses the method otherwise
    rough = _ROUGH.setdefault(problem, replace(problem, score_without=estimate.score_without, chunk=estimate.chunk))
    removals = Removals(rough, MOST_ESTIMATES, "Looking for sources", estimate.affordable)
    units = removals.removable
    groups = _runs(units, len(units) if len(units) <= estimate.affordable else estimate.affordable * 2 // 3)
    with removals.at_most():
        removals.measure([*groups, *alone(sorted(removals.fixed))])
        while coarse := [group for group in groups if len(group) > 1]:
            largest = np.max([removals.falls[group] for group in groups], axis=0).clip(min=LEAST_CITED)
            shares = {group: float((removals.falls[group] / largest).max()) for group in coarse}
            group = max(coarse, key=shares.__getitem__)
            if shares[group] < (WORTH_A_LOOK if removals.passes < estimate.affordable else CITED_SHARE):
                break
            pieces = _runs(sorted(group), 2 if len(group) > TOP else len(group))
            removals.measure(pieces)
            groups = [*(other for other in groups if other != group), *pieces]
    return removals


def _runs(units: Sequence[int], count: int) -> list[UnitSet]:
    return [frozenset(run.tolist()) for run in np.array_split(units, count)] if units else []


def _repeating(side: Side) -> UnitSet:
    """A few units that do much only when they are removed together, or none.

    Units are removed in order of promise until the score gives way. The last of them is a member, and the search
    starts again among those before it.
    """
    removals = side.removals
    promise = dict.fromkeys(removals.removable, 0.0)
    for units in sorted(removals.falls, key=len, reverse=True):  # a smaller set overrules a larger
        promise |= dict.fromkeys(units - removals.fixed, side.fall(units) / max(len(units), 1))
    line = sorted(promise, key=lambda unit: -promise[unit])
    best = max([0.0, *promise.values()])
    undone = side.fall(frozenset(line)) - best
    margin = UNEXPLAINED * undone if undone > 2 * CITED_SHARE * best else 0  # or two that shared it would not be cited
    members: list[int] = []

    def fall_with_first(count: int) -> float:
        return side.fall(frozenset([*members, *line[:count]]))

    while margin > LEAST_JOINT and len(members) < TOP:
        count = bisect_left(range(len(line)), best + margin, key=fall_with_first)
        if not count or fall_with_first(count) - fall_with_first(count - 1) < margin / 2:
            break  # they are complete, or the fall is spread over many units
        members.append(line[count - 1])
        line = line[: count - 1]
    found = frozenset(members)
    return found if _joint_only(side, found) > max(LEAST_JOINT, margin / 2) else frozenset()


def _joint_only(side: Side, units: UnitSet) -> float:
    """What removing them together does beyond removing each."""
    return side.fall(units) - sum(map(side.fall, alone(sorted(units))))


def _unconfirmed(real: Removals, values: Floats) -> list[int]:
    """The leading units that have not been really removed, and should be: each target's first, then its second."""
    leading = []
    for column, noise in zip(values.T, (Side(real, at, 1).noise for at in range(values.shape[1])), strict=True):
        top = sorted(real.removable, key=lambda unit: -column[unit])[:TOP]
        for rank, unit in enumerate(top):
            is_cited = column[unit] >= max(CITED_SHARE * column[top[0]], LEAST_CITED, noise)
            if frozenset([unit]) not in real.falls and (is_cited or real.passes < USUAL_REMOVALS):
                leading.append((not is_cited, rank, unit))
    return [unit for *_, unit in sorted(leading)]


def _measured(removals: Removals) -> list[int]:
    return sorted(min(units) for units in removals.falls if len(units) == 1)


def _single_falls(removals: Removals) -> Floats:
    """[unit, target], with 0 for a unit that was not removed alone."""
    unknown = np.zeros_like(removals.scores)
    return np.array([removals.falls.get(unit, unknown) for unit in alone(range(len(removals.problem.units)))])


def _best_known(estimates: Removals, real: Removals) -> Floats:
    values, known = _single_falls(estimates), _measured(real)
    values[known] = _single_falls(real)[known]
    return values


def _as_values(problem: Problem, falls: Floats) -> torch.Tensor:
    return torch.from_numpy(falls).to(problem.scores)
