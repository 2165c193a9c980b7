"""What an explanation claims about one target, and what a search has learned about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import numpy as np

from heedmap.attribution.maps import Floats
from heedmap.attribution.removals import TOP, Removals, Side, UnitSet, alone

ENOUGH = 0.8  # of the best effect found
FAINT = 0.25  # of the top value: a reader overlooks a unit painted more weakly
# The evidence for an output is what a reader looks for, unless that against it is this many times stronger.
OVERSHADOWED = 4.0
WIDEST = 3 * TOP  # three facts, each said up to three times


@dataclass(eq=False)
class Claim:
    side: Side
    values: Floats  # [unit]
    ranking: list[int]  # the removable units, from the strongest on this side down
    top: list[int]  # the first few that are on this side at all

    typical: float = 0.0  # what an ordinary unit adds
    estimates: dict[int, float] = field(default_factory=dict)  # falls of units that were removed only in groups
    trusted: bool = True  # the estimates account for what those groups did
    repeats: list[UnitSet] = field(default_factory=list)  # units that matter only when removed together
    in_reserve: dict[int, float] = field(default_factory=dict)  # what a unit adds once many others are gone

    @property
    def shown(self) -> UnitSet:
        return frozenset(self.top)

    @property
    def is_sourceless(self) -> bool:
        return self.side.target in self.side.removals.problem.sourceless

    @cached_property
    def wide(self) -> UnitSet:
        """The top units and the next few, among which their repeats would be ranked."""
        least = max([self.claimed(self.ranking[:WIDEST][-1]), *(FAINT / 2 * self.claimed(u) for u in self.top[-1:])])
        return frozenset(takewhile(lambda unit: 0 < self.claimed(unit) >= least, self.ranking))

    def claimed(self, unit: int) -> float:
        return float((self.side.direction or 1) * self.values[unit])

    def is_faint(self, unit: int, fall: float) -> bool:
        """Whether the explanation gives little to a unit that causes this fall, or gives it the wrong sign."""
        value = self.values[unit] * (np.sign(fall) if self.side.direction else 1)
        return not self.top or bool(value < FAINT * self.claimed(self.top[0]))

    def falls_alone(self) -> dict[int, float]:
        """Each unit's fall when it alone is removed: measured where it was, and otherwise estimated."""
        falls, fixed = self.side.removals.falls, self.side.removals.fixed
        singles = (units for units in falls if len(units) == 1 and not units & fixed)
        return self.estimates | {min(units): self.side.fall(units) for units in singles}

    @cached_property
    def rival(self) -> UnitSet:
        """The best few by the screening, if units did not interact."""
        effects = {unit: self.side.towards(fall) for unit, fall in self.falls_alone().items()}
        ordered = sorted(effects, key=lambda unit: (-effects[unit], unit not in self.top))
        return frozenset(unit for unit in ordered[: self.side.removals.top_size] if effects[unit] > self.side.noise)

    def duel(self) -> list[UnitSet]:
        """The removals that set the top units against their rival."""
        return [self.shown, self.rival, *([] if self.side.direction else alone(sorted(self.shown | self.rival)))]


def claim_of(removals: Removals, target: int, values: Floats, shuffled: Sequence[int], *, signed: bool) -> Claim:
    """Ties fall in the order of `shuffled`, so that a flat explanation gains nothing from the order of the input."""
    ordered = np.sort(values[list(shuffled)])
    raising, lowering = ordered[-TOP:].clip(min=0).sum(), -ordered[:TOP].clip(max=0).sum()
    margin = 1.0 if removals.problem.two_sided else OVERSHADOWED
    direction = 0 if not signed else -1 if lowering > margin * raising else 1
    claimed = ((direction or 1) * values).tolist()
    ranking = sorted(shuffled, key=lambda unit: -claimed[unit])
    top = [unit for unit in ranking[: removals.top_size] if claimed[unit] > 0]
    return Claim(Side(removals, target, direction), values, ranking, top)
