"""The first round of work on a stack of problems, done in padded passes and handed back to each problem.

Each method then runs as it always does, so whatever needs more work (a path that must be refined) gets it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.batch.stack import Stack
from heedmap.attribution.chunks import in_chunks
from heedmap.attribution.methods.base import Options
from heedmap.attribution.methods.derivatives import flat_positions
from heedmap.attribution.methods.integrated_gradients import plan_for, quadrature
from heedmap.attribution.problem import HeadStart, PathPlan, Problem

ONE_PASS = ("gradient", "gradient_x_input")


def can_share(method: str, options: Options) -> bool:
    return method in ONE_PASS or (method == "integrated_gradients" and options.rule == "gauss_legendre")


def with_head_starts(stack: Stack, method: str, options: Options) -> list[Problem]:
    """The stack's problems in order, each fit for `method` with `options` and for nothing else."""
    problems = list(stack.problems)
    by_length = sorted(range(len(problems)), key=lambda at: sum(problems[at].lengths))
    plans = [plan_for(problem.path, options) for problem in problems]
    for plan in set(plans):
        members = [at for at in by_length if plans[at] == plan]
        padded = _Padded(stack, members)
        started = _with_gradients(padded) if method in ONE_PASS else _with_first_pieces(padded, plan)
        for at, problem in zip(members, started, strict=True):
            problems[at] = problem
    return problems


class _Padded:
    """Some of a stack's problems, shortest first, so that neighbours in a pass waste little on padding."""

    def __init__(self, stack: Stack, members: Sequence[int]) -> None:
        self.stack = stack
        self.problems = [stack.problems[at] for at in members]
        self.members = torch.tensor(members, device=self.problems[0].device)
        self.lengths = torch.tensor([problem.lengths for problem in self.problems])  # [problem, input]
        self.inputs = _padded([problem.inputs for problem in self.problems])
        self.baselines = _padded([problem.baselines for problem in self.problems])

    def scores(self, alphas: Tensor) -> Tensor:
        """[problem, alpha, 1]"""
        with torch.no_grad():
            return self._along(alphas, lambda which, points: self.stack.score(self.members[which], *points))

    def gradients(self, alphas: Tensor, *, along_path: bool) -> tuple[Tensor, list[Tensor]]:
        """Scores, and for each input [problem, alpha, position, width]. Along the path, the width is 1."""
        shapes = [(x.shape[1], 1 if along_path else x[0, :1].numel()) for x in self.inputs]

        def run(which: Tensor, points: list[Tensor]) -> Tensor:
            with torch.enable_grad():
                scores = self.stack.score(self.members[which], *(x.requires_grad_() for x in points))
                found = torch.autograd.grad(scores.sum(), points, materialize_grads=True)
            columns = [scores.detach()]
            for gradient, x, baseline in zip(found, self.inputs, self.baselines, strict=True):
                length = gradient.shape[1]
                values = flat_positions(gradient, 1)
                if along_path:
                    span = x[which, :length] - baseline[which, :length]
                    values = (values * flat_positions(span, 1)).sum(dim=-1, keepdim=True)
                columns.append(torch.nn.functional.pad(values, (0, 0, 0, x.shape[1] - length)).flatten(1))
            return torch.cat(columns, dim=1)

        scores, *found = self._along(alphas, run).split([1, *(length * width for length, width in shapes)], dim=-1)
        return scores, [values.unflatten(-1, shape) for values, shape in zip(found, shapes, strict=True)]

    def _along(self, alphas: Tensor, run: Callable[[Tensor, list[Tensor]], Tensor]) -> Tensor:
        """[problem, alpha, ...]: `run` on every problem at each share of the way from its baseline."""

        def some(rows: Tensor) -> Tensor:
            longest = self.lengths[rows // len(alphas)].amax(dim=0).tolist()
            rows = rows.to(alphas.device)
            which, shares = rows // len(alphas), alphas[rows % len(alphas)]
            points = [
                torch.lerp(baseline[which, :length], x[which, :length], shares.reshape(-1, *[1] * (x.dim() - 1)))
                for x, baseline, length in zip(self.inputs, self.baselines, longest, strict=True)
            ]
            return run(which, points)

        rows = torch.arange(len(self.problems) * len(alphas))
        size = min(problem.chunk for problem in self.problems)
        return in_chunks(some, rows, size, "Sharing passes").unflatten(0, (-1, len(alphas)))


def _padded(tensors: Sequence[tuple[Tensor, ...]]) -> list[Tensor]:
    return [pad_sequence([x[0].detach() for x in same], batch_first=True) for same in zip(*tensors, strict=True)]


def _with_gradients(padded: _Padded) -> list[Problem]:
    scores, found = padded.gradients(padded.inputs[0].new_ones(1), along_path=False)

    def started(at: int, problem: Problem) -> Problem:
        pairs = zip(found, problem.inputs, strict=True)
        own = tuple(values[at, :, : x.shape[1]].reshape(1, *x.shape) for values, x in pairs)
        return replace(problem, head_start=HeadStart({1.0: scores[at, 0]}), gradients=lambda *_: iter([own]))

    return [started(at, problem) for at, problem in enumerate(padded.problems)]


def _with_first_pieces(padded: _Padded, plan: PathPlan) -> list[Problem]:
    cuts = padded.inputs[0].new_tensor(plan.cuts)
    weights, places = map(cuts.new_tensor, quadrature("gauss_legendre", plan.points))
    widths = cuts.diff()[:, None]  # [piece, 1]
    known = [problem.head_start.scores if problem.head_start else {} for problem in padded.problems]
    if not all(cut in scores for scores in known for cut in plan.cuts):
        known = [dict(zip(plan.cuts, scores, strict=True)) for scores in padded.scores(cuts)]
    _, slopes = padded.gradients((cuts[:-1, None] + widths * places).flatten(), along_path=True)
    weighted = (widths * weights)[..., None, None]
    pieces = [(one.unflatten(1, (len(widths), plan.points)) * weighted).sum(dim=2) for one in slopes]

    def started(at: int, problem: Problem) -> Problem:
        own = torch.cat([one[at, :, :length] for one, length in zip(pieces, problem.lengths, strict=True)], dim=1)
        return replace(problem, head_start=HeadStart(known[at], own))

    return [started(at, problem) for at, problem in enumerate(padded.problems)]
