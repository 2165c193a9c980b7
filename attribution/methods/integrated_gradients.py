"""Integrated gradients that refines itself until it adds up, or says that it did not.

The scores at both ends of a piece of the path say what that piece's values must sum to. So each piece knows its own
error, and the worst piece is split until the whole is within tolerance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.chunks import in_chunks
from heedmap.attribution.methods.base import Attribution, Options, allowed_miss
from heedmap.attribution.methods.derivatives import flat_positions, gradients_at
from heedmap.attribution.problem import PathPlan, Problem

REFERENCE_STEPS = 10
# Pieces' errors can cancel and leave a right total over wrong shares, so their sizes are bounded too.
CANCELLATION_ALLOWED = 3
STEPS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class _Piece:
    start: float
    end: float
    values: Tensor  # [position, target]
    error: Tensor  # [target]


class _Path:
    """The straight line from a problem's baseline (0) to its input (1)."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self.problem = problem
        self.budget = budget
        self.evaluations = 0
        self.scores = {1.0: problem.scores}
        self.spans = [x - baseline for x, baseline in zip(problem.inputs, problem.baselines, strict=True)]

    def pieces(self, cuts: Sequence[float], targets: list[int], points: int, rule: str) -> list[_Piece]:
        """Integrate between neighbouring cuts. Targets that are not asked for get zeros."""
        self._score_at([cut for cut in cuts if cut not in self.scores])
        found = self._integrate(cuts, targets, points, rule)
        values = found.new_zeros(*found.shape[:2], len(self.problem.targets))
        values[..., targets] = found
        return [
            _Piece(start, end, piece, self.problem.pool(piece).sum(dim=0) - (self.scores[end] - self.scores[start]))
            for (start, end), piece in zip(pairwise(cuts), values, strict=True)
        ]

    def _integrate(self, cuts: Sequence[float], targets: list[int], points: int, rule: str) -> Tensor:
        """[piece, position, target]. Captum integrates over each position's share of the way to the input."""

        def slopes(inputs: tuple[Tensor], **_: Any) -> tuple[Tensor]:
            alphas = inputs[0][:, 0, 0].detach()
            return (in_chunks(lambda rows: self._slopes(rows, targets), alphas, self.problem.chunk),)

        tool = IntegratedGradients(self.problem.score)
        tool.gradient_func = slopes
        ends = self._tensor(cuts)[:, None, None].expand(-1, sum(self.problem.lengths), len(targets))
        method = "gausslegendre" if rule == "gauss_legendre" else "riemann_trapezoid"
        if rule == "equal_weights":
            # Captum's trapezoid halves the two end weights; adding them back gives the reference's plain mean.
            edges = slopes((ends,))[0].sum(dim=0) / (2 * points)
        values = tool.attribute(
            ends[1:], ends[:-1], n_steps=points, method=method, internal_batch_size=max(STEPS_AT_ONCE, len(cuts))
        ).detach()
        return (values + edges if rule == "equal_weights" else values).to(ends.dtype)

    def _slopes(self, alphas: Tensor, targets: list[int]) -> Tensor:
        """[step, position, target]: how fast each position moves each score, at these points of the path."""
        progress.report("Integrating gradients", self.evaluations, self.budget)
        with torch.enable_grad():
            chunks = [
                torch.cat([flat_positions(g * span, 2).sum(-1) for g, span in zip(found, self.spans, strict=True)], 2)
                for found in gradients_at(self.problem, self._inputs_at(alphas), targets)
            ]
        self.evaluations += len(alphas)
        return torch.cat(chunks).permute(1, 2, 0)

    def _score_at(self, cuts: list[float]) -> None:
        if cuts:
            with torch.no_grad():
                found = in_chunks(
                    lambda rows: self.problem.score(*self._inputs_at(rows)), self._tensor(cuts), self.problem.chunk
                )
            self.scores.update(zip(cuts, found, strict=True))

    def _inputs_at(self, alphas: Tensor) -> tuple[Tensor, ...]:
        return self.problem.blend(alphas[:, None].expand(-1, sum(self.problem.lengths)))

    def _tensor(self, cuts: Sequence[float]) -> Tensor:
        return self.problem.inputs[0].new_tensor(cuts)


def integrated_gradients(problem: Problem, options: Options) -> Attribution:
    plan = _plan(problem.path, options)
    path = _Path(problem, plan.budget)
    pieces = path.pieces(plan.cuts, list(range(len(problem.targets))), plan.points, options.rule)
    used = plan.points * len(pieces)
    change = path.scores[1.0] - path.scores[0.0]
    allowed = allowed_miss(change, options.tolerance)
    values = torch.zeros_like(pieces[0].values)
    unsettled = torch.ones_like(change, dtype=torch.bool)
    while True:
        values = torch.where(unsettled, torch.stack([piece.values for piece in pieces]).sum(dim=0), values)
        errors = torch.stack([piece.error for piece in pieces]) / allowed  # [piece, target]
        unsettled &= (errors.sum(dim=0).abs() > 1) | (errors.abs().sum(dim=0) > CANCELLATION_ALLOWED)
        targets = unsettled.nonzero().flatten().tolist()
        if not targets or used + 2 * plan.points > plan.budget:
            break
        worst = pieces.pop(int(errors[:, targets].abs().sum(dim=1).argmax()))
        halves = (worst.start, (worst.start + worst.end) / 2, worst.end)
        pieces += path.pieces(halves, targets, plan.points, options.rule)
        used += 2 * plan.points

    converged = (problem.pool(values).sum(dim=0) - change).abs() <= allowed
    return Attribution.by_position(
        problem,
        values,
        baseline_scores=path.scores[0.0],
        converged=converged,
        settings={"steps": used, "rule": options.rule, "tolerance": options.tolerance, "budget": plan.budget},
        warnings=_warnings(converged, used),
    )


def _plan(plan: PathPlan, options: Options) -> PathPlan:
    steps = options.steps or (REFERENCE_STEPS if options.rule == "equal_weights" else None)
    if steps:
        return PathPlan(points=steps, budget=steps)
    budget = options.budget or plan.budget
    if budget < plan.points * (len(plan.cuts) - 1):
        return PathPlan(points=budget, budget=budget)
    return replace(plan, budget=budget)


def _warnings(converged: Tensor, steps: int) -> tuple[str, ...]:
    missed = int((~converged).sum())
    if not missed:
        return ()
    where = "" if len(converged) == 1 else f" for {missed} of {len(converged)} targets"
    return (
        f"Integrated gradients did not add up{where} after {steps} steps. Allow more steps or try another baseline.",
    )
