"""Which units are worth a pass of their own, from one backward pass for each target. It chooses, and gives no value."""

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.maps import Floats
from heedmap.attribution.methods.gradients import by_position, gradients_at_input, linear_effects
from heedmap.attribution.problem import Problem, sum_by_owner

_MOST_OF_A_ROW = 0.9  # of a query's attention. Past this, what it would do without that key is a wild guess


def screened(problem: Problem) -> tuple[list[int], Floats]:
    """The free units, the most promising first, and a guess at each one's effect, [unit, target]."""
    targets = range(len(problem.targets))
    if problem.shortcuts.key_units and problem.trace.maps:
        hints = list(torch.stack([_knocked_out(problem, target) for target in targets], dim=2))
        expected = hints[0]
    elif any(form.is_tokens for form in problem.forms):
        # A deletion is far from any step towards the baseline, so the gradient's length says more than its direction.
        effects, lengths = [], []
        for gradients in gradients_at_input(problem):
            effects.append(by_position([gradients], problem.offsets)[0])
            lengths.append(by_position([gradients], reduce=torch.linalg.vector_norm)[0])
        expected, hints = problem.pool(torch.cat(effects, dim=1)).detach(), [problem.pool(torch.cat(lengths, dim=1))]
    else:
        hints = [expected := linear_effects(problem)]
    shares = torch.stack([hint.abs() / hint.abs().amax(dim=0).clamp(min=1e-30) for hint in hints])
    promise = shares.sum(dim=0).amax(dim=1).tolist()
    first = _read_at(problem)
    order = sorted(problem.free_units, key=lambda unit: (unit not in first, -promise[unit]))
    return order, expected.cpu().double().numpy()


def _read_at(problem: Problem) -> set[int]:
    """The units at whose place a score is read, such as the word before a generated token. They need no attention."""
    if (reaches := problem.layout.reaches) is not None:
        return set((reaches.sum(dim=0) - 1).tolist())
    usual, owners = getattr(problem.attention, "places", ()), problem.layout.owners.tolist()
    return {owners[place] for target in problem.targets for place in target.places or usual if place < len(owners)}


def _knocked_out(problem: Problem, target: int) -> Tensor:
    """[2, unit]: the fall in score if no query could attend to a unit, and the same with nothing cancelling.

    A query's other weights then grow to fill the gap, and only what follows from that is taken to be linear. It is the
    correction for keys in Kramár et al. 2024, "AtP*: An efficient and scalable method for localizing LLM behaviour to
    components".
    """
    progress.report("Choosing what to measure", target, len(problem.targets))
    maps, score = problem.trace.maps, problem.trace.output[0, target]
    gradients = torch.autograd.grad(score, list(maps.values()), retain_graph=True, materialize_grads=True)
    total = score.new_zeros(len(problem.units), 2)
    for (site, tracked), gradient in zip(maps.items(), gradients, strict=True):
        weights = tracked.detach()  # [1, head, query, key]
        slopes = weights * (gradient - (weights * gradient).sum(dim=-1, keepdim=True))
        falls = slopes / (1 - weights.clamp(max=_MOST_OF_A_ROW))
        by_key = torch.stack([falls.sum(dim=(0, 1, 2)), slopes.abs().sum(dim=(0, 1, 2))], dim=1)
        total += sum_by_owner(by_key, torch.tensor(problem.shortcuts.key_units[site.stack]), len(total))
    return total.T
