"""Shapley values, estimated from random orders of adding the units."""

from collections.abc import Iterator
from typing import Any

import torch
from captum.attr import ShapleyValueSampling

from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.methods.occlusion import all_switched_on, switched_score
from heedmap.attribution.problem import Problem


def shapley(problem: Problem, options: Options) -> Attribution:
    count = len(problem.units)
    generator = torch.Generator().manual_seed(options.seed)

    def one_order(*_: Any) -> Iterator[list[int]]:
        yield torch.randperm(count, generator=generator).tolist()

    tool = ShapleyValueSampling(switched_score(problem, "Sampling orders", options.samples * (count + 1)))
    tool.permutation_generator = one_order  # Captum's own draws from the generator that all threads share
    switches = all_switched_on(problem)
    # One order per call, since Captum returns only the mean and the spread is wanted too.
    total = squares = torch.zeros((), dtype=torch.float64, device=problem.device)
    for _ in range(options.samples):
        found = tool.attribute(switches, n_samples=1, perturbations_per_eval=problem.chunk)
        draw = found.reshape(len(problem.targets), count).T.double()
        total, squares = total + draw, squares + draw**2
    mean = total / options.samples
    variance = (squares / options.samples - mean**2).clamp(min=0) / (options.samples - 1)
    return Attribution(
        mean.to(switches.dtype),
        baseline_scores=problem.scores_keeping(switches < 0, stage=None)[0],
        converged=torch.ones(len(problem.targets), dtype=torch.bool),  # every order adds up by construction
        standard_error=variance.sqrt(),
        settings={"samples": options.samples, "seed": options.seed},
    )
