"""Which units are worth a real removal, by gradients. These only name candidates, and give no unit its value."""

from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.methods.attention import gradient_attention
from heedmap.attribution.methods.base import Options
from heedmap.attribution.methods.derivatives import flat_positions, gradients_at
from heedmap.attribution.removals import Removals, Side, UnitSet

# The share of each unit that is left where gradients are taken. At the input itself a confident model is flat, and near
# the baseline it is reading another input. The first look also goes halfway, where units that repeat a fact all show.
FIRST_FADES, LATER_FADES = (0.85, 0.5), (0.8,)


class Screen:
    def __init__(self, removals: Removals) -> None:
        problem = self._problem = removals.problem
        self._removable = removals.removable
        self.has_gradients = "integrated_gradients" not in problem.refusals
        has_attention = problem.attention is not None and "gradient_attention" not in problem.refusals
        self.methods = ["gradient_attention"] * has_attention + ["gradient"] * self.has_gradients
        self._attended = gradient_attention(problem, Options()).values.cpu() if has_attention else None
        self._gradients: dict[tuple[UnitSet, int], Tensor] = {}  # by removed units and target: [slope or length, unit]
        if self.has_gradients:
            self._differentiate(frozenset(), list(range(len(problem.targets))))

    def likeliest(self, side: Side, count: int) -> list[int]:
        """The units most likely to be on this side. The rankings take turns, since each misses some."""
        columns = []
        if self.has_gradients:
            slopes, lengths = self._gradients[frozenset(), side.target]
            columns += [side.direction * slopes, lengths]
        if self._attended is not None:
            columns.append(self._attended[:, side.target])
        rankings = [self._ranked(column, frozenset()) for column in columns]
        return list(dict.fromkeys(chain.from_iterable(zip(*rankings, strict=True))))[:count]

    def steepest(self, side: Side, count: int, removed: UnitSet = frozenset()) -> list[int]:
        """The units most likely to add to `removed`. One that repeats them shows only once they are gone."""
        if not self.has_gradients:
            return []
        if (removed, side.target) not in self._gradients:
            self._differentiate(removed, [side.target])
        slopes, _ = self._gradients[removed, side.target]
        return self._ranked(side.direction * slopes, removed)[:count]

    def _ranked(self, values: Tensor, removed: UnitSet) -> list[int]:
        units = torch.tensor([unit for unit in self._removable if unit not in removed], dtype=torch.long)
        return units[values[units].argsort(descending=True, stable=True)].tolist()

    def _differentiate(self, removed: UnitSet, targets: list[int]) -> None:
        fades = LATER_FADES if removed else FIRST_FADES
        found = torch.stack([self._at(fade, removed, targets) for fade in fades]).sum(dim=0)
        self._gradients.update(zip(((removed, target) for target in targets), found, strict=True))

    def _at(self, fade: float, removed: UnitSet, targets: list[int]) -> Tensor:
        """[target, 2, unit]: the slope along the step from the baseline, and the most that so long a step could do."""
        problem = self._problem
        shares = torch.ones(1, len(problem.units))
        shares[:, self._removable] = fade
        shares[:, list(removed)] = 0
        faded = problem.blend(functional.pad(shares, (0, 1), value=1).to(problem.device)[:, problem.unit_of])
        steps = [flat_positions(x - baseline, 1) for x, baseline in zip(problem.inputs, problem.baselines, strict=True)]
        found: list[Tensor] = []  # each [2, position]
        with torch.enable_grad():
            for gradients in gradients_at(problem, faded, targets):
                pairs = [(flat_positions(one[:, 0], 1), step) for one, step in zip(gradients, steps, strict=True)]
                slopes = torch.cat([(gradient * step).sum(dim=-1) for gradient, step in pairs], dim=1)
                lengths = torch.cat([gradient.norm(dim=-1) * step.norm(dim=-1) for gradient, step in pairs], dim=1)
                found += torch.stack([slopes, lengths], dim=1).detach()
                if len(targets) > 1:
                    progress.report("Screening by gradients", len(found), len(targets))
        return problem.pool(torch.stack(found).permute(2, 0, 1)).permute(1, 2, 0).cpu()
