"""The change in score when one unit is removed."""

from collections.abc import Callable

import torch
from captum.attr import FeatureAblation
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.problem import Problem


def occlusion(problem: Problem, options: Options) -> Attribution:
    score = switched_score(problem, "Removing each unit", len(problem.units))
    values = FeatureAblation(score).attribute(all_switched_on(problem), perturbations_per_eval=problem.chunk)
    return Attribution(values.reshape(len(problem.targets), -1).T)


def all_switched_on(problem: Problem) -> Tensor:
    return torch.ones(1, len(problem.units), dtype=problem.inputs[0].dtype, device=problem.device)


def switched_score(problem: Problem, stage: str, total: int) -> Callable[[Tensor], Tensor]:
    """The score as a function of one 0-or-1 switch per unit, which is what Captum's removal methods turn off."""
    done = 0

    def score(switches: Tensor) -> Tensor:
        nonlocal done
        progress.report(stage, min(done, total), total)
        done += len(switches)
        return problem.scores_keeping(switches > 0.5, stage=None)

    return score
