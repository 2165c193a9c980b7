"""The methods that remove units: auto, which is the default, and Captum's. All share one cache of removals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from heedmap.attribution.catalogue import CITED_SHARE, LEAST_CITED
from heedmap.attribution.methods.adapter import captum_attribution
from heedmap.attribution.methods.base import Attribution, removal_name
from heedmap.attribution.methods.screen import screened
from heedmap.attribution.options import Options
from heedmap.attribution.problem import Problem
from heedmap.attribution.removal.cache import QUICK_WORK, Removals, RoughRemovals, UnitSet, alone, in_runs, is_dear
from heedmap.attribution.removal.search import FEW, NARROW, TOP, Search, find_evidence

_BUDGET, _BUDGET_PER_TARGET, _LARGEST_BUDGET = 800, 50, 2400  # removals
_FOR_VALUES = 0.5  # of the budget, at most
_FEWEST_VALUES, _VALUES_PER_TARGET = 18, 2  # units that are worth measuring, however dear a pass is
_WORTH_SCREENING = 1.5  # times as many units as would be measured; fewer are all measured
_LEADERS = 4  # of a chat model's units, which are estimated alone before the rest are as one group
_FOR_SETS = 2  # removals that are kept back from a scarce budget
_WORTH_A_LOOK = 0.05  # of a target's largest effect: a group that does this much is split while that is affordable
_SHAPLEY_ORDERS = 10


def auto(problem: Problem, options: Options) -> Attribution:
    """A unit's value is the fall in score when it alone is removed. Every unit is measured if that is affordable.

    Where passes are dear, gradients pick the units to measure and the search is a short one, unless a budget is given.
    On a chat model, estimates pick them and guide the search.
    The values follow Li, Monroe and Jurafsky 2016, "Understanding Neural Networks through Representation Erasure".
    """
    targets, estimate = range(len(problem.targets)), problem.removal.estimate
    scarce, sourced = estimate and estimate.budget, [target for target in targets if problem.targets[target].has_source]
    budget = options.budget or scarce or min(_BUDGET + _BUDGET_PER_TARGET * (len(targets) - 1), _LARGEST_BUDGET)
    removals, estimates, expected = Removals(problem, budget, "Measuring by removal"), None, None
    units, affordable = problem.free_units, max(budget - _FOR_SETS if scarce else int(_FOR_VALUES * budget), 1)
    # An answer with a sentence for every unit would have each unit both estimated and measured.
    is_long_answer = estimate is not None and not scarce and FEW + 1 < len(removals.removable) <= len(sourced)
    is_short = options.budget is None and (is_dear(problem) or is_long_answer)
    has_gradients = "gradient" not in problem.refusals
    with removals.at_most(affordable):
        if estimate is not None and len(removals.removable) > FEW + 1 and not is_short:
            estimates = _estimated(problem)
            if scarce or estimate.is_exact:
                removals.measure(alone(_by_promise(estimates)))
            _measure_leaders(removals, estimates)
        elif is_short and has_gradients and len(units) > _WORTH_SCREENING * _quickly_measured(problem):
            order, expected = screened(problem)
            _measure_promising(removals, order)
        elif len(units) <= affordable:
            removals.measure(alone(units))
        elif has_gradients:
            order, expected = screened(problem)
            removals.measure(alone(order))
        else:
            _coarse_to_fine(removals, affordable // 2, 0.0)

    limit = max(len(units), TOP * NARROW) if is_long_answer else removals.left
    rough = RoughRemovals(removals, limit, "Looking for evidence") if is_short else None
    searches = {target: Search(removals, target, rough or estimates, expected) for target in sourced}
    find_evidence(list(searches.values()))
    if scarce and estimates:  # what the search did not need goes to more values, any of which may be evidence
        with removals.at_most():
            removals.measure(alone(_by_promise(estimates)))
        for search in searches.values():
            search.grow(1)
    found = [sorted(searches[target].found or ()) if target in searches else [] for target in targets]
    settings: dict[str, Any] = {"passes": removals.passes, "budget": budget}
    settings |= {"estimates": estimates.passes} if estimates else {}
    settings |= {"search": "short", "rough_passes": rough.passes - rough.inherited} if rough else {}
    return replace(_singles(removals, settings), found=found, baseline_name=removal_name(problem))


def key_masking(problem: Problem, options: Options) -> Attribution:
    """The fall in score when later tokens cannot attend to a unit: the estimates that guide `auto`, on their own.

    A unit that was only masked in a group, to little effect, is not measured. It is the attention knockout of Geva et
    al. 2023, "Dissecting Recall of Factual Associations in Auto-Regressive Language Models".
    """
    estimates = _estimated(problem)
    return _singles(estimates, {"estimates": estimates.passes})


def occlusion(problem: Problem, options: Options) -> Attribution:
    """The score, less the score with that one unit removed.

    Zeiler and Fergus 2014, "Visualizing and Understanding Convolutional Networks".
    """
    from captum.attr import FeatureAblation

    return captum_attribution(problem, FeatureAblation, options, stage="Removing each unit")


def shapley(problem: Problem, options: Options) -> Attribution:
    """What a unit adds to the score of the units before it, averaged over random orders of adding them.

    Castro, Gómez and Tejada 2009, "Polynomial calculation of the Shapley value based on sampling".
    """
    from captum.attr import ShapleyValueSampling

    orders = options.samples or _SHAPLEY_ORDERS
    return captum_attribution(problem, ShapleyValueSampling, options, stage="Sampling orders", n_samples=orders)


def kernel_shap(problem: Problem, options: Options) -> Attribution:
    """The weights of a linear fit to the scores after random removals, drawn so that they approach Shapley values.

    Lundberg and Lee 2017, "A Unified Approach to Interpreting Model Predictions".
    """
    from captum.attr import KernelShap

    return captum_attribution(problem, KernelShap, options, stage="Removing random units", paired=True)


def _singles(removals: Removals, settings: dict[str, Any]) -> Attribution:
    """The effects of the units that were removed alone."""
    effects, measured = removals.singles()
    values = torch.from_numpy(effects).to(removals.problem.scores)
    return Attribution(values, measured=measured, settings={"units_measured": len(measured), **settings})


def _quickly_measured(problem: Problem) -> int:
    """How many units there is time for, where passes are dear."""
    fewest = _FEWEST_VALUES + _VALUES_PER_TARGET * (len(problem.targets) - 1)
    return max(fewest, int(2 * QUICK_WORK / max(problem.work, 1)))


def _measure_promising(removals: Removals, order: Sequence[int]) -> None:
    """Remove the first units alone, and more if any does much by itself.

    Half a question would say little, so a short text beside a long one is then measured whole.
    """
    problem, count = removals.problem, _quickly_measured(removals.problem)
    removals.measure(alone(order[: count * 2 // 3]))
    searches = (Search(removals, target) for target in range(len(problem.targets)))
    if any(search.is_within_reach(search.nearest(1)) for search in searches):
        sizes = Counter(unit.kind for unit in problem.units)
        removals.measure(alone([*order[:count], *(unit for unit in order if sizes[problem.units[unit].kind] <= count)]))


def _estimated(problem: Problem) -> Removals:
    """A record of estimated removals, in which every unit that seems to matter stands alone."""
    assert problem.removal.estimate is not None  # `attribute` refuses key masking otherwise
    estimates = Removals(problem, _LARGEST_BUDGET, "Looking for sources", estimated=True)
    estimate, leaders = problem.removal.estimate, _LEADERS + len(problem.targets) - 1
    with estimates.at_most():
        if estimate.promise and len(estimates.removable) > 2 * leaders:
            hints = estimate.promise()[estimates.removable]
            shares = (hints / hints.amax(dim=0).clamp(min=1e-30)).amax(dim=1)
            order = [estimates.removable[at] for at in shares.argsort(descending=True, stable=True).tolist()]
            _coarse_to_fine(estimates, leaders, LEAST_CITED, order)
        else:
            _coarse_to_fine(estimates, estimate.affordable, LEAST_CITED)
    return estimates


def _coarse_to_fine(removals: Removals, affordable: int, least: float, order: Sequence[int] = ()) -> None:
    """Remove every unit if that is affordable. Otherwise start from groups of units, and split those that matter.

    The groups are runs of neighbours, or with an `order` of promise the first units alone and all others together. A
    group matters by its share of a target's largest effect, which counts as at least `least`.
    """
    held = frozenset(unit for target in removals.problem.targets for unit in target.held)
    units = [unit for unit in order or removals.removable if unit not in held]
    if order:
        groups = [*alone(units[:affordable]), *in_runs(units[affordable:], 1)]
    else:
        groups = in_runs(units, len(units) if len(units) <= affordable else max(affordable * 2 // 3, 1))
    groups += [held] if held else []
    removals.measure(groups)
    while coarse := [group for group in groups if len(group) > 1]:
        effects = [removals.effects[group] * _may_be_evidence(removals.problem, group) for group in groups]
        largest = np.abs(effects).max(axis=0).clip(min=least or 1e-30)
        shares = {group: float((np.abs(removals.effects[group]) / largest).max()) for group in coarse}
        group = max(coarse, key=shares.__getitem__)
        if shares[group] < (_WORTH_A_LOOK if removals.passes < affordable else CITED_SHARE):
            break
        members = sorted(group) if group <= held else [unit for unit in units if unit in group]
        pieces = in_runs(members, 2 if len(group) > TOP else len(group))
        removals.measure(pieces)
        groups = [*(other for other in groups if other != group), *pieces]


def _by_promise(estimates: Removals) -> list[int]:
    """The units that were estimated alone, by the largest share that each seems to have of what a target rests on."""
    effects, units = estimates.singles()
    sourced = [target.has_source for target in estimates.problem.targets]
    leading = (effects * [_may_be_evidence(estimates.problem, one) for one in alone(range(len(effects)))]).max(axis=0)
    shares = (np.abs(effects) / leading.clip(min=LEAST_CITED))[:, sourced if any(sourced) else slice(None)].max(axis=1)
    return sorted(units, key=lambda unit: -shares[unit])


def _measure_leaders(removals: Removals, estimates: Removals) -> None:
    """Really remove the few units that seem to do most, and then any that could still be among a target's sources."""
    effects, waiting = estimates.singles()
    counts = np.array([_may_be_evidence(removals.problem, units) for units in alone(removals.removable)])
    while waiting:
        leading = np.sort(effects[removals.removable] * counts, axis=0)
        could_be_cited = effects >= np.maximum(leading[-TOP], (CITED_SHARE * leading[-1]).clip(min=LEAST_CITED))
        shares = (np.abs(effects) / leading[-1].clip(min=LEAST_CITED)).max(axis=1)
        unit = max(waiting, key=lambda unit: (could_be_cited[unit].any(), shares[unit]))
        if removals.passes > TOP and not could_be_cited[unit].any():
            return
        waiting.remove(unit)
        effects[unit] = removals.effect(frozenset([unit]))


def _may_be_evidence(problem: Problem, units: UnitSet) -> list[bool]:
    """[target]. Held units do not set the scale by which others count, or a strong question would hide the sources."""
    return [units.isdisjoint(target.held) for target in problem.targets]
