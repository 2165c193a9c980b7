"""The methods that take gradients at the input, or at random points near it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.methods.adapter import captum_attribution
from heedmap.attribution.methods.base import Attribution
from heedmap.attribution.options import Options
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Problem
from heedmap.attribution.recording import WRAPPED

_SAMPLES = 32
_STAGE, _SAMPLING = "Taking gradients", "Sampling gradients"


def gradient(problem: Problem, options: Options) -> Attribution:
    """The score's derivative where a position is one number, and the gradient's length where it is a vector.

    Simonyan, Vedaldi and Zisserman 2014, "Deep Inside Convolutional Networks: Visualising Image Classification
    Models and Saliency Maps".
    """
    if _targets_share_a_pass(problem):
        signed = all(x[0, 0].numel() == 1 for x in problem.inputs if x.shape[1])
        values = by_position(gradients_at_input(problem), reduce=torch.sum if signed else torch.linalg.vector_norm)
        return Attribution.by_position(problem, values[0], signed=signed)
    from captum.attr import Saliency

    return captum_attribution(problem, Saliency, options, stage=_STAGE, score=_first_pass(problem), abs=False)


def gradient_x_input(problem: Problem, options: Options) -> Attribution:
    """Each number of the input times the score's derivative with respect to it.

    Shrikumar et al. 2016, "Not Just a Black Box: Learning Important Features Through Propagating Activation
    Differences".
    """
    if _targets_share_a_pass(problem):
        return Attribution.by_position(problem, by_position(gradients_at_input(problem), problem.inputs)[0])
    from captum.attr import InputXGradient

    return captum_attribution(problem, InputXGradient, options, stage=_STAGE, score=_first_pass(problem))


def gradient_shap(problem: Problem, options: Options) -> Attribution:
    """The step from the baseline to the input, times the mean gradient at random points on the way.

    Erion et al. 2021, "Improving performance of deep learning models with axiomatic attribution priors and expected
    gradients".
    """
    from captum.attr import GradientShap

    return captum_attribution(problem, GradientShap, options, stage=_SAMPLING, n_samples=options.samples or _SAMPLES)


def smoothgrad(problem: Problem, options: Options) -> Attribution:
    """The mean gradient over copies of the input with Gaussian noise, which is then read as `gradient` is.

    Smilkov et al. 2017, "SmoothGrad: removing noise by adding noise".
    """
    from captum.attr import NoiseTunnel

    if WRAPPED in (options.method_options or {}):
        raise InputError(f"smoothgrad averages the plain gradient. For another {WRAPPED}, give the class NoiseTunnel.")
    samples = options.samples or _SAMPLES
    return captum_attribution(problem, NoiseTunnel, options, stage=_SAMPLING, nt_samples=samples, abs=False)


def linear_effects(problem: Problem) -> Tensor:
    """[unit, target]: the fall that each unit's removal would cause if the score were linear."""
    return problem.pool(by_position(gradients_at_input(problem), problem.offsets)[0]).detach()


def gradients_at(problem: Problem, inputs: tuple[Tensor, ...], targets: Sequence[int]) -> Iterator[tuple[Tensor, ...]]:
    """The targets' gradients, a few targets at a time: [some targets, batch, position, ...] for each input."""
    if problem.shortcuts.gradients is not None:
        return problem.shortcuts.gradients(inputs, targets)
    leaves = tuple(x.detach().requires_grad_() for x in inputs)
    return _one_by_one(problem.score(*leaves).sum(dim=0), leaves, targets)


def by_position(
    gradients: Iterable[Sequence[Tensor]], factors: Sequence[Tensor] = (), reduce: Callable[..., Tensor] = torch.sum
) -> Tensor:
    """[batch, position, target], from what `gradients_at` gives: each position's numbers, times any factors, as one."""
    columns = []
    for by_input in gradients:
        if factors:
            by_input = [values * factor for values, factor in zip(by_input, factors, strict=True)]
        vectors = [values.unsqueeze(-1).flatten(3) for values in by_input]  # [some targets, batch, position, width]
        columns.append(torch.cat([reduce(values, dim=-1) for values in vectors], dim=2))
    return torch.cat(columns).permute(1, 2, 0)


def gradients_at_input(problem: Problem) -> Iterator[tuple[Tensor, ...]]:
    """`gradients_at` for all targets at the real input, from the forward pass that the problem has already made."""
    targets = range(len(problem.targets))
    if problem.shortcuts.gradients is not None:
        return problem.shortcuts.gradients(problem.inputs, targets)
    return _one_by_one(problem.trace.output[0], problem.trace.inputs, targets)


def _one_by_one(scores: Tensor, leaves: tuple[Tensor, ...], targets: Sequence[int]) -> Iterator[tuple[Tensor, ...]]:
    for target in targets:
        found = torch.autograd.grad(scores[target], leaves, retain_graph=True, materialize_grads=True)
        yield tuple(gradient.unsqueeze(0) for gradient in found)


def _targets_share_a_pass(problem: Problem) -> bool:
    """Captum takes one target at a time. `python -m benchmarks captum` shows what that would cost."""
    return len(problem.targets) > 1 and problem.shortcuts.gradients is not None


def _first_pass(problem: Problem) -> Callable[..., Tensor]:
    """The score at the real input, and only there, from the pass that the prediction has already made."""
    return lambda *inputs: _Traced.apply(problem.trace, *inputs)


class _Traced(torch.autograd.Function):
    """Captum frees the graph that it differentiates, and other targets and methods still need the trace's."""

    @staticmethod
    def forward(context: Any, trace: Trace[Any], *_inputs: Tensor) -> Tensor:
        context.trace = trace
        return trace.output.detach()

    @staticmethod
    def backward(context: Any, at_output: Tensor) -> tuple[Tensor | None, ...]:
        trace = context.trace
        return None, *torch.autograd.grad(trace.output, trace.inputs, at_output, retain_graph=True, allow_unused=True)
