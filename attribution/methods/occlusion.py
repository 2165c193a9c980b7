"""The change in score when one unit is removed."""

from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.problem import Problem


def occlusion(problem: Problem, options: Options) -> Attribution:
    """Captum turns off one switch for each unit."""
    from captum.attr import FeatureAblation  # takes a second, which the first explanation should not wait for

    count, done = len(problem.units), 0

    def score(switches: Tensor) -> Tensor:
        nonlocal done
        progress.report("Removing each unit", min(done, count), count)
        done += len(switches)
        return problem.scores_keeping(switches > 0.5, stage=None)

    values = FeatureAblation(score).attribute(problem.scores.new_ones(1, count), perturbations_per_eval=problem.chunk)
    return Attribution(values.reshape(len(problem.targets), -1).T)
