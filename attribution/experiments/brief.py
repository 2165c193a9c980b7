"""Evidence in brief: a small set that alone keeps the prediction, and a small set whose removal changes it.

The attribution only orders the search. Every set that is returned has been run through the model.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.problem import Group, Outcome, Problem
from heedmap.attribution.removals import removable_units

LARGEST_SET = 32  # a longer list is no longer brief


def brief_evidence(problem: Problem, support: Tensor) -> dict[str, Any]:
    """`support` [unit] ranks the units by their evidence for the model's own prediction.

    Each set is None where none was found, and may be empty.
    """
    support = support.cpu()
    single = [Group(problem.units[unit].label, [unit]) for unit in removable_units(problem)]

    def ranked(groups: Sequence[Group]) -> list[Group]:
        return sorted(groups, key=lambda group: -support[list(group.members)].sum().item())

    candidates = ranked(problem.groups or single)

    def only(chosen: Sequence[Group]) -> Tensor:
        return _marked(_marked(_all_kept(problem), candidates, False), chosen, True)

    def without(chosen: Sequence[Group]) -> Tensor:
        return _marked(_all_kept(problem), chosen, False)

    return {
        "sufficient": _smallest(problem, candidates, only, holds=True),
        "necessary": _smallest(problem, ranked(single), without, holds=False),
    }


def _smallest(
    problem: Problem, ranked: list[Group], keep: Callable[[Sequence[Group]], Tensor], *, holds: bool
) -> dict[str, Any] | None:
    """The shortest run of top-ranked groups with the wanted outcome, less every member that it can do without."""

    def first_that_works(trials: list[list[Group]]) -> tuple[list[Group], Outcome] | None:
        step = min(problem.chunk, 8)
        for start in range(0, len(trials), step):
            progress.report("Searching for brief evidence", start, len(trials))
            some = trials[start : start + step]
            outcomes = problem.outcomes_keeping(torch.stack([keep(trial) for trial in some]))
            for trial, outcome in zip(some, outcomes, strict=True):
                if outcome.holds == holds:
                    return trial, outcome
        return None

    best = first_that_works([ranked[:count] for count in range(min(len(ranked), LARGEST_SET) + 1)])
    if best is None:
        return None
    while smaller := first_that_works([best[0][:at] + best[0][at + 1 :] for at in reversed(range(len(best[0])))]):
        best = smaller
    chosen = sorted(best[0], key=lambda group: min(group.members))
    return {
        "labels": [group.label for group in chosen],
        "units": [unit for group in chosen for unit in group.members],
        "among": len(ranked),
        "prediction": best[1].text,
    }


def _all_kept(problem: Problem) -> Tensor:
    return torch.ones(len(problem.units), dtype=torch.bool)


def _marked(keep: Tensor, groups: Sequence[Group], kept: bool) -> Tensor:
    keep[[unit for group in groups for unit in group.members]] = kept
    return keep
