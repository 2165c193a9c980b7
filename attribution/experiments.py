"""Experiments on the input: evidence in brief, methods and baselines compared, and units switched off."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.catalogue import GRADIENT_METHODS, MethodChoice
from heedmap.attribution.checks import DeletionTest, challenged, rank_correlation
from heedmap.attribution.errors import require_whole
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.methods import attribute, values_only
from heedmap.attribution.options import Options
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Group, Problem, Removal, Shortcuts
from heedmap.attribution.progress import TooSlowError
from heedmap.attribution.removal.cache import Removals, UnitSet, keeping, outcome_without
from heedmap.attribution.removal.search import Search, leaves_text, smallest_subset
from heedmap.attribution.verdicts import standing

_LARGEST_SET = 32  # a longer list is no longer brief


def brief_evidence(problem: Problem, result: Explanation, targets: Sequence[int]) -> dict[str, Any]:
    """A small set that alone keeps the prediction, and a small set whose removal changes it. None if none was found.

    The targets' values, after any confirmed evidence, only order the search. Every set has been run through the model.
    """
    removals = Removals(problem, 0, "")
    support = result.values[:, targets] @ [Search(removals, at).direction if result.signed else 1 for at in targets]
    confirmed = (result.targets[at].evidence_indices for at in targets if result.targets[at].verdict == "pass")
    evidence = min(confirmed, key=len, default=[])
    single = [Group(problem.units[unit].label, [unit]) for unit in removals.removable]
    grouped = frozenset(unit for group in problem.layout.groups or single for unit in group.members)
    allows, tried = leaves_text(problem), 0

    def smallest(groups: Sequence[Group], removed: Callable[[UnitSet], UnitSet], *, holds: bool) -> Any:
        """The fewest groups for which the prediction `holds`, or does not, when `removed(their units)` are gone."""

        def units(chosen: UnitSet) -> list[int]:
            return [unit for at in sorted(chosen) for unit in groups[at].members]

        def works(chosen: UnitSet) -> bool:
            nonlocal tried
            progress.report("Searching for brief evidence", tried, tried + 1 + _LARGEST_SET)
            tried += 1
            gone = removed(frozenset(units(chosen)))
            return allows(gone) and outcome_without(problem, gone).holds == holds

        ranked = sorted(range(len(groups)), key=lambda at: -support[list(groups[at].members)].sum())
        known = [] if holds else [at for at in ranked if groups[at].members[0] in evidence]
        candidates = known if known and works(frozenset(known)) else ranked[:_LARGEST_SET]
        chosen = smallest_subset(candidates, works, _LARGEST_SET)
        if chosen is None:
            return None
        return {
            "labels": [groups[at].label for at in sorted(chosen)],
            "units": units(chosen),
            "among": len(groups),
            "prediction": outcome_without(problem, removed(frozenset(units(chosen)))).text,
        }

    return {
        "sufficient": smallest(problem.layout.groups or single, grouped.difference, holds=True),
        "necessary": smallest(single, frozenset, holds=False),
    }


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
            rows.append({"seconds": time.perf_counter() - started, **_method_row(problem, result, seed)})
    if left_out and not rows:
        raise TooSlowError(left_out[0])
    targets = range(len(problem.targets))
    return sorted(rows, key=lambda row: standing(row, targets), reverse=True), left_out


def _method_row(problem: Problem, result: Explanation, seed: int) -> dict[str, Any]:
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


def baseline_row(result: Explanation, problem: Problem, method: MethodChoice, options: Options) -> dict[str, Any]:
    """A result's method on a problem with another baseline, and how each target's ranking correlates with its own."""
    found = attribute(values_only(problem), method, options)
    pairs = zip(torch.from_numpy(result.values).T, found.values.T, strict=True)
    return {
        "meaning": found.baseline_name or problem.case.baseline_name,
        "correlations": [rank_correlation(*pair) for pair in pairs],
        "method": result.method,
        "signed": result.signed,
        "values": found.values.T.tolist(),
        "unmeasured": found.unmeasured,
        "warnings": list(found.warnings),
    }


def keeping_all_but(problem: Problem, units: Collection[int]) -> Tensor:
    """`keep` [1, unit], from the indices that a user gave."""
    for unit in units:
        require_whole("A unit's index", unit, 0, len(problem.units) - 1)
    return keeping(problem, [frozenset(map(int, units))]).to(problem.device)


def switched_off(problem: Problem, keep: Tensor) -> Problem:
    """The problem with units gone for good. What described the real input alone, such as its maps, is dropped."""
    without, estimate = problem.removal.inputs, problem.removal.estimate
    if estimate is not None:
        # The units are really gone, so the error in estimating that must not count towards any other unit.
        guess = estimate.score
        error = guess(keep) - problem.scores_keeping(keep, stage=None)
        estimate = replace(estimate, score=lambda further: guess(further & keep) - error)
    # Gradients run along the path from the baseline, on which text is masked and not deleted.
    refusals = dict.fromkeys(GRADIENT_METHODS, "deleted text has no gradient") if problem.removal.deletes else {}
    inputs = without(keep) if without else problem.blend(problem.positions_kept(keep))
    first = Trace(None, inputs, problem.scores_keeping(keep, stage=None)) if problem.removal.deletes else None
    return replace(
        values_only(problem),
        inputs=inputs,
        removal=Removal(
            score=lambda further: problem.scores_keeping(further & keep, stage=None),
            estimate=estimate,
            deletes=problem.removal.deletes,
            phrase=problem.removal.phrase,
        ),
        attention=None,
        internals=None,
        mapped=None,
        shortcuts=Shortcuts(first_pass=first, gradients=problem.shortcuts.gradients, path=problem.shortcuts.path),
        scrambled=None,
        reviewed=None,
        refusals={**problem.refusals, **refusals},
    )
