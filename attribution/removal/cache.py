"""The one cache of removals, and the record that each search keeps of its own, within a budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution import kernels
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import Floats
from heedmap.attribution.problem import Estimate, Problem, in_chunks
from heedmap.attribution.units import Outcome

UnitSet = frozenset[int]

QUICK_WORK = 3e10  # multiplications, which take one core about half a second
_PATIENT_UNITS = 50  # a pass is not dear if so many are quick, however many units there are


class Removals:
    """One search's record. It holds only what that search asked for, so its findings never depend on earlier work.

    Args:
        problem: What units are removed from.
        limit: The most sets that it may remove.
        stage: What progress reports call the work.
        estimated: Whether to take the problem's cheap stand-in for removal.
    """

    def __init__(self, problem: Problem, limit: int, stage: str, *, estimated: bool = False) -> None:
        self.problem, self.removable = problem, removable_units(problem)
        self.scores = problem.scores.cpu().double().numpy()
        self.effects: dict[UnitSet, Floats] = {frozenset(): np.zeros_like(self.scores)}  # [target]
        self.margins: dict[UnitSet, Floats] = {}
        self._limit, self._stage, self._estimated = limit, stage, estimated

    @property
    def passes(self) -> int:
        return len(self.effects) - 1

    @property
    def left(self) -> int:
        return max(self._limit - self.passes, 0)

    @contextmanager
    def at_most(self, passes: int | None = None) -> Iterator[None]:
        """Leave the block when it has used `passes`, or all that are left."""
        outer = self._limit
        self._limit = outer if passes is None else min(outer, self.passes + passes)
        try:
            with suppress(_OutOfPassesError):
                yield
        finally:
            self._limit = outer

    def measure(self, sets: Iterable[UnitSet]) -> None:
        """Remove each set in turn, for as long as there are passes."""
        wanted = [units for units in dict.fromkeys(sets) if units not in self.effects]
        if allowed := wanted[: self.left]:
            found = self._run(keeping(self.problem, allowed))
            self.effects.update(zip(allowed, self.scores - found[:, 0], strict=True))
            self.margins.update(zip(allowed, found[:, 1], strict=True))
        if len(allowed) < len(wanted):
            raise _OutOfPassesError

    def _run(self, keep: Tensor) -> Floats:
        return scores_and_margins(self.problem, keep, self._stage, estimated=self._estimated)

    def effect(self, units: UnitSet) -> Floats:
        """[target]: how far each score falls without these units."""
        if units not in self.effects:
            self.measure([units])
        return self.effects[units]

    def singles(self) -> tuple[Floats, list[int]]:
        """Each unit's effect when it alone is removed, [unit, target], and the units that were. The others have 0."""
        effects = np.zeros((len(self.problem.units), len(self.scores)))
        measured = sorted(min(units) for units in self.effects if len(units) == 1)
        for unit in measured:
            effects[unit] = self.effects[frozenset([unit])]
        return effects, measured


class RoughRemovals(Removals):
    """The guide of a short search. It goes on from the `real` record, in a cheaper precision if there is one.

    What it finds only says what to remove next, so it stays out of the cache.
    """

    def __init__(self, real: Removals, limit: int, stage: str) -> None:
        super().__init__(real.problem, real.passes + limit, stage)
        self.effects, self.margins = dict(real.effects), dict(real.margins)
        self.inherited = real.passes
        self._roughly = kernels.roughly() if real.problem.device.type == "cpu" else None

    def _run(self, keep: Tensor) -> Floats:
        if self._roughly is None:
            return super()._run(keep)
        return _scores_and_margins(self.problem, keep, self._stage, within=self._roughly)


def is_dear(problem: Problem) -> bool:
    """Whether a user would have to wait just for each unit to be removed once, and the task has no estimates."""
    return problem.removal.estimate is None and min(len(problem.units), _PATIENT_UNITS) * problem.work > QUICK_WORK


class _OutOfPassesError(Exception):
    """Ends the enclosing `Removals.at_most` block."""


def scores_and_margins(problem: Problem, keep: Tensor, stage: str | None = None, *, estimated: bool = False) -> Floats:
    """[row, 2, target]: the scores with units removed, and how far each target then leads its runner-up.

    Where the task gives no margins, the scores stand in their place. Only rows that are not in the cache are run.
    """
    keys = [(estimated, row.tobytes()) for row in np.packbits(keep.numpy(), axis=1)]
    if new := {key: row for row, key in enumerate(keys) if key not in problem.removal.known_scores}:
        estimate = problem.removal.estimate if estimated else None
        found = _scores_and_margins(problem, keep[list(new.values())], stage, estimate)
        problem.removal.known_scores.update(zip(new, found, strict=True))
    return np.array([problem.removal.known_scores[key] for key in keys])


def _scores_and_margins(
    problem: Problem,
    keep: Tensor,
    stage: str | None,
    estimate: Estimate | None = None,
    within: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Floats:
    def run(rows: Tensor) -> Tensor:
        with within():
            if estimate is None and problem.removal.scores_and_margins is not None:
                return torch.stack(problem.removal.scores_and_margins(rows), dim=1)
            scores = problem.scores_keeping(rows, None) if estimate is None else estimate.score(rows)
        return torch.stack([scores, scores], dim=1)

    with torch.no_grad():
        found = in_chunks(run, keep.to(problem.device), (estimate or problem).chunk, stage).cpu().double()
    if not found[:, 0].isfinite().all():
        raise InputError("The model's score is not finite once units are removed. Try another baseline.")
    return found.numpy()


def outcome_without(problem: Problem, units: UnitSet, target: int | None = None) -> Outcome:
    """The prediction without these units: the model's whole one, or one target's where each is judged by itself."""
    own = None if target is None else problem.removal.predict_target
    key = units, target if own else None
    if key not in problem.removal.known_outcomes:
        keep = keeping(problem, [units]).to(problem.device)
        with torch.no_grad():
            (problem.removal.known_outcomes[key],) = own(keep, target or 0) if own else problem.outcomes_keeping(keep)
    return problem.removal.known_outcomes[key]


def removable_units(problem: Problem) -> list[int]:
    """The units that are not protected, and that come before every target."""
    reaches = problem.layout.reaches
    units = range(len(problem.units)) if reaches is None else reaches.all(dim=1).nonzero().flatten().tolist()
    return sorted(set(units).difference(problem.layout.protected))


def keeping(problem: Problem, sets: Sequence[UnitSet]) -> Tensor:
    """[set, unit] booleans, with False for a unit that the set removes."""
    keep = np.ones((len(sets), len(problem.units)), dtype=bool)
    for row, units in zip(keep, sets, strict=True):
        row[list(units)] = False
    return torch.from_numpy(keep)


def in_runs(units: Sequence[int], count: int) -> list[UnitSet]:
    """The units in their order, cut into at most `count` sets of nearly equal size."""
    return [frozenset(run.tolist()) for run in np.array_split(units, count) if len(run)] if units else []


def alone(units: Iterable[int]) -> list[UnitSet]:
    """Each unit as a set of its own."""
    return [frozenset([unit]) for unit in units]
