"""Real removals of sets of units, counted against a limit, and what they show about one target."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import Floats
from heedmap.attribution.problem import Problem

UnitSet = frozenset[int]

TOP = 3  # how many units a reader takes in
ROUNDING = 1000  # a change within this many rounding errors of the score is no change

# A problem's score is pure, so whoever asks for a removal next is spared the pass.
_KNOWN: WeakKeyDictionary[Problem, dict[UnitSet, Floats]] = WeakKeyDictionary()


class OutOfPassesError(Exception):
    """Ends the enclosing `Removals.at_most` block."""


def removable_units(problem: Problem) -> list[int]:
    """The units that are not protected, and that come before every target."""
    free = torch.ones(len(problem.units), dtype=torch.bool) if problem.reaches is None else problem.reaches.cpu().all(1)
    free[list(problem.protected)] = False
    return free.nonzero().flatten().tolist()


def alone(units: Iterable[int]) -> list[UnitSet]:
    return [frozenset([unit]) for unit in units]


class Removals:
    """One search's record. It holds only what that search asked for, so its findings never depend on earlier work."""

    def __init__(self, problem: Problem, limit: int, stage: str, expected: int | None = None) -> None:
        """`expected` is the number of passes that progress is told against, if not the `limit`."""
        self.problem = problem
        self.removable = removable_units(problem)
        self.fixed = frozenset(range(len(problem.units))).difference(self.removable)
        count = len(self.removable)
        self.top_size = TOP if count > TOP + 1 else count // 2  # some units must be left to beat them with
        self.scores = problem.scores.cpu().double().numpy()
        self.falls: dict[UnitSet, Floats] = {frozenset(): np.zeros_like(self.scores)}  # [target]
        self._limit, self._total = limit, expected or limit
        self._stage = stage

    @property
    def passes(self) -> int:
        return len(self.falls) - 1

    @property
    def left(self) -> int:
        return max(self._limit - self.passes, 0)

    @contextmanager
    def at_most(self, passes: int | None = None) -> Iterator[None]:
        """Leave the block when it has used `passes`, or all that are left."""
        outer = self._limit
        self._limit = outer if passes is None else min(outer, self.passes + passes)
        try:
            with suppress(OutOfPassesError):
                yield
        finally:
            self._limit = outer

    def measure(self, sets: Iterable[UnitSet]) -> None:
        """Remove each set in turn, for as long as there are passes."""
        wanted = [units for units in dict.fromkeys(sets) if units not in self.falls]
        allowed = wanted[: self.left]
        known = _KNOWN.setdefault(self.problem, {})
        for start in range(0, len(allowed), self.problem.chunk):
            progress.report(self._stage, self.passes, max(self._total, self.passes + 1))
            chunk = allowed[start : start + self.problem.chunk]
            if new := [units for units in chunk if units not in known]:
                known.update(zip(new, self._run(new), strict=True))
            self.falls.update((units, known[units]) for units in chunk)
        if len(allowed) < len(wanted):
            raise OutOfPassesError

    def _run(self, sets: Sequence[UnitSet]) -> Floats:
        keep = np.ones((len(sets), len(self.problem.units)), dtype=bool)
        for row, units in zip(keep, sets, strict=True):
            row[list(units)] = False
        scores = self.problem.scores_keeping(torch.from_numpy(keep), stage=None).cpu().double()
        if not scores.isfinite().all():
            raise InputError("The model's score is not finite once units are removed. Try another baseline.")
        return self.scores - scores.numpy()


@dataclass(frozen=True, eq=False)
class Side:
    """The evidence on one side of a target.

    `direction` is 1 for units that raise the score, -1 for those that lower it, and 0 for a change either way.
    """

    removals: Removals
    target: int
    direction: int

    @cached_property
    def noise(self) -> float:
        problem = self.removals.problem
        # A logit near 0 is the difference of numbers near 1, while a regression's output may be on any scale.
        least = 0 if problem.targets[self.target].score_kind == "value" else 1
        usual = ROUNDING * torch.finfo(problem.scores.dtype).eps * max(abs(self.removals.scores[self.target]), least)
        return max(float(usual), 0.0 if problem.rounding is None else float(problem.rounding[self.target]))

    def fall(self, units: UnitSet) -> float:
        if units not in self.removals.falls:
            self.removals.measure([units])
        return float(self.removals.falls[units][self.target])

    def towards(self, fall: float) -> float:
        return self.direction * fall if self.direction else abs(fall)

    def effect(self, units: UnitSet) -> float:
        """How far removal moves the score to this side. With no side, units that pull apart do not cancel."""
        together = self.towards(self.fall(units))
        if self.direction or not 1 < len(units) <= TOP:
            return together
        known = self.removals.falls
        splits = [(single, units - single) for single in alone(units)] + [tuple(alone(units))]
        apart = [sum(abs(self.fall(part)) for part in split) for split in splits if all(p in known for p in split)]
        return max([together, *apart])

    def measured(self) -> list[UnitSet]:
        """The small sets that have been removed, the strongest first."""
        size, fixed = self.removals.top_size, self.removals.fixed
        small = [units for units in self.removals.falls if len(units) <= size and not units & fixed]
        return sorted(small, key=lambda units: -self.effect(units))

    def strengths(self) -> dict[int, float]:
        """The most that each unit was seen to add: alone, or on top of a few others."""
        strengths: dict[int, float] = {}
        falls = self.removals.falls
        for units, fall in falls.items():
            for unit in units - self.removals.fixed if len(units) <= TOP + 1 else ():
                if (rest := units - {unit}) in falls:
                    added = self.towards(float((fall - falls[rest])[self.target]))
                    strengths[unit] = max(added, strengths.get(unit, -np.inf))
        return strengths

    def swaps(self) -> list[UnitSet]:
        """Untried sets that differ from the best so far by one unit, the most promising first."""
        best, strengths = self.measured()[0], self.strengths()
        bases = [best - {unit} for unit in sorted(best)] + ([best] if len(best) < self.removals.top_size else [])
        promise: dict[UnitSet, float] = {}
        for base in bases:
            known = base in self.removals.falls
            start = self.effect(base) if known else sum(strengths.get(unit, 0.0) for unit in base)
            promise |= {base | {unit}: start + strength for unit, strength in strengths.items() if unit not in base}
        return sorted((units for units in promise if units not in self.removals.falls), key=lambda s: -promise[s])
