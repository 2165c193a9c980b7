"""The methods that need one backward pass."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from captum.attr import InputXGradient, Saliency
from torch import Tensor

from heedmap.attribution.methods.base import Attribution, Options
from heedmap.attribution.methods.derivatives import flat_positions, gradients_at_input
from heedmap.attribution.problem import Problem


def gradient(problem: Problem, options: Options) -> Attribution:
    """The signed derivative where a position is one number, and the gradient's length where it is a vector.

    A vector's derivatives have no common sign, and behind a layer norm they sum to exactly zero.
    """
    signed = all(x[0, 0].numel() == 1 for x in problem.inputs if x.shape[1])
    reduce = (lambda x: x.sum(dim=-1)) if signed else (lambda x: x.norm(dim=-1))
    return Attribution.by_position(problem, _joined(_on_captum(Saliency, problem, abs=False), reduce), signed=signed)


def gradient_x_input(problem: Problem, options: Options) -> Attribution:
    return Attribution.by_position(problem, _joined(_on_captum(InputXGradient, problem), lambda x: x.sum(dim=-1)))


def _on_captum(method: Any, problem: Problem, **settings: Any) -> Iterator[tuple[Tensor, ...]]:
    """Captum's result with targets as its batch, fed from the shared pass instead of a new pass per target."""
    tool = method(problem.score)
    for gradients in gradients_at_input(problem):
        rows = tuple(one[:, 0] for one in gradients)
        tool.gradient_func = lambda *_, rows=rows: rows
        inputs = tuple(x.detach().expand_as(row).requires_grad_() for x, row in zip(problem.inputs, rows, strict=True))
        with torch.no_grad():
            values = tool.attribute(inputs, **settings)
        yield values


def _joined(chunks: Iterator[tuple[Tensor, ...]], reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """[position, target]"""
    return torch.cat([torch.cat([reduce(flat_positions(x, 1)) for x in chunk], dim=1) for chunk in chunks]).T
