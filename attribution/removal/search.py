"""The search for evidence: the smallest set of units whose removal changes the prediction. It is greedy.

1. Take the set so far that comes nearest to changing it, and try each promising unit on top of that set.
2. Stop when the prediction changes, or when the set is no longer a few units.
3. Units that repeat one fact show nothing until all are gone, so also remove ever more, and halve back to those needed.
4. Put back every unit that the set can do without.

Where passes are dear the search is *short*: it tries fewer units, and skips steps too small to get there. Margins,
estimates and rough passes only guide it. A set counts as found once the model's own prediction has changed.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import product

import torch

from heedmap.attribution.maps import Floats
from heedmap.attribution.problem import Problem
from heedmap.attribution.removal.cache import (
    Removals,
    RoughRemovals,
    UnitSet,
    in_runs,
    keeping,
    outcome_without,
    scores_and_margins,
)
from heedmap.attribution.units import Outcome
from heedmap.attribution.wording import percent

TOP = 3  # how many units a reader takes in
FEW, _FEW_IN_EVERY = 5, 10  # a few units are five, or a tenth of them if that is more
_WIDE, NARROW = 40, 8  # units that are tried on top of a set, for up to five members and then for more
_FOR_REPEATS, _FOR_SHORT_REPEATS = 80, 12  # passes. The first is enough to halve back to six units of 500
_RUNS = 4  # in which the units that were not measured are removed, to see if the screen has missed one
_HOPE = 2  # units may do this many times as much together as the best of them promises
_ROUNDING = 1000  # a change within this many rounding errors of the score is no change
MOST_OF_CHANGE = 0.5  # a number stands while it keeps more than this of what the units gave it


def find_evidence(searches: Sequence["Search"]) -> None:
    """Run searches that share one record, in which the units have been removed alone. Each step serves all in turn."""

    def grow(sizes: range) -> None:
        for size, search in product(sizes, searches):
            with search.removals.at_most(), search.guide.at_most():
                search.grow(size)

    grow(range(1, 2))
    for search in searches:
        if search.is_short and search.found is None:
            with search.guide.at_most(_RUNS + 2 * len(search.removable).bit_length()):
                search.look_among_unmeasured()
    grow(range(2, TOP + 1))
    undecided = [search for search in searches if search.found is None]
    for done, search in enumerate(undecided):
        fair_share = search.guide.left // (2 * (len(undecided) - done))  # half is kept for the larger sets
        with search.guide.at_most(min(fair_share, _FOR_SHORT_REPEATS if search.is_short else _FOR_REPEATS)):
            search.look_for_repeats()
    # Where removals are dear enough to be estimated, one more unit at a time is not worth a pass for each.
    sizes = (search.few if search.guide is search.removals else FEW for search in searches)
    grow(range(TOP + 1, max(sizes, default=0) + 1))


class Search:
    """The search for one target's evidence. `found` is the smallest set so far whose removal changed the prediction.

    Its `guide` says which sets come near: the `estimates` where there are any, and otherwise the real `removals`.
    `expected` [unit, target] guesses the effects of units, for those that were not removed alone. A target that has no
    prediction to change, such as a number, is judged by its score.
    """

    def __init__(
        self, removals: Removals, target: int, estimates: Removals | None = None, expected: Floats | None = None
    ) -> None:
        problem = self.problem = removals.problem
        self.is_short, self._expected = isinstance(estimates, RoughRemovals), expected
        self.removals, self.guide, self.target = removals, estimates or removals, target
        self.few = max(FEW, len(removals.removable) // _FEW_IN_EVERY)
        self.found: UnitSet | None = None
        self._is_by_score = bool(problem.removal.reliance_on) or problem.removal.predict is None
        self.removable = frozenset(removals.removable).difference(problem.targets[target].held)
        self.allows = leaves_text(problem)
        self._has_margins = problem.removal.scores_and_margins is not None
        self._is_foil = not problem.targets[target].is_predicted

    def grow(self, size: int) -> None:
        """One step of the greedy search, unless a set of this size has been found."""
        if size >= self.size_to_beat:
            return
        if size == 1:  # the units have been removed alone, and a real removal counts for more than an estimate
            sets = [units for units in self.removals.margins if len(units) == 1 and min(units) in self.removable]
            for units in sorted(sets, key=lambda units: -self.direction * self.effect(units)):
                if self.decides(units) or not self._has_margins:
                    return
        elif (base := self.nearest(size - 1)) is not None:
            width = _WIDE if size <= FEW and self.guide is self.removals else NARROW
            if self.guide is not self.removals and (estimate := self.problem.removal.estimate) and estimate.is_exact:
                width = TOP  # each costs a whole pass
            if self.is_short and not self.is_within_reach(base):
                return
            trials = [(unit, base | {unit}) for unit in self.ranked(base)[:width] if self.allows(base | {unit})]
            # A short search looks before each step, since another target's trials may have found a set already.
            for some in ([], trials[:TOP], trials[TOP:]) if self.is_short else (trials,):
                self.guide.measure(units for _, units in some)
                self._gains.update((unit, self.distance(base) - self.distance(units)) for unit, units in some)
                nearest = self.nearest(size)
                if nearest and (self._seems(nearest) or not self.is_short) and self.decides(nearest):
                    self.shrink(sorted(nearest))
                    return

    def look_among_unmeasured(self) -> None:
        """Gradients miss a unit that saturates a layer. So the rest go in runs, and a run that decides is halved."""

        def split(units: Sequence[int], count: int) -> list[UnitSet]:
            runs = in_runs(units, count)
            self.guide.measure(runs)
            return [run for run in runs if (self._seems if self._has_margins else self._seems_to_take_most)(run)]

        suspects = split(sorted(self.removable.difference(self.removals.singles()[1])), _RUNS)
        while suspects:
            suspects.remove(run := min(suspects, key=lambda run: (len(run) > 1, self.distance(run))))
            if len(run) > 1:
                suspects += split(sorted(run), 2)
            elif self.decides(run):
                return

    def look_for_repeats(self) -> None:
        """Remove ever more, and halve back. Estimates of a score do that alone, unless a real removal refutes them."""
        start = self.nearest(TOP) or frozenset()
        candidates = [*sorted(start), *self.ranked(start)]
        if self.is_short:  # there are too few passes to halve back from more
            orders = ([*sorted(start), *self._by_support(start)], candidates)
            leading = (order[: max(self.few, 2 * NARROW)] for order in orders)
            if not (candidates := next((units for units in leading if self._seems(frozenset(units))), [])):
                return
        elif self._is_by_score and self.guide is not self.removals:
            units = smallest_subset(candidates, self._seems_to_take_most, self.few)
            if not units or self.decides(units):
                return
        self.shrink(candidates)

    def shrink(self, candidates: Sequence[int]) -> None:
        """Look for the fewest of these units that change the prediction. The first are tried first."""
        if not self.is_short or not (self._has_margins or self._is_by_score):
            smallest_subset(candidates, self.seems_to_decide, self.few)
            return
        promising: list[UnitSet] = []

        def seems(units: UnitSet) -> bool:
            if self._seems(units):
                promising.append(units)
            return units in promising

        with self.guide.at_most():
            smallest_subset(candidates, seems, self.few)
        for units in sorted(promising, key=len):
            if len(units) >= self.size_to_beat or self.decides(units):
                return

    def decides(self, units: UnitSet, *, surely: bool = False) -> bool:
        """Really remove them, and keep them as found if the prediction changes and they are the fewest so far.

        A foil, which is a target that the model does not predict, must become the prediction: that the model turns to
        something else again says nothing about it. A margin spares the pass for the outcome, unless it is wanted
        `surely`, as for a set that a sentence will name.
        """
        if not units or not self.allows(units):
            return False
        self.removals.measure([units])
        if self._has_margins:
            distance = self.distance(units, self.removals if self.is_short else self.guide)
            is_unlikely = distance > 0 and (self._is_foil or not surely)
        else:
            is_unlikely = self._is_foil and self.direction * self.effect(units) <= 0
        if is_unlikely or self.outcome(units).holds:
            return False
        if len(units) < self.size_to_beat:
            self.found = units
        return True

    def seems_to_decide(self, units: UnitSet) -> bool:
        """As `decides`, but the guide's word is enough for a set that is too large to be evidence itself."""
        is_step = len(units) > self.few and (self._is_by_score or self._has_margins)
        return self._seems(units) and (is_step or self.decides(units))

    def outcome(self, units: UnitSet) -> Outcome:
        """The prediction without these units. A score stands while it keeps most of what all the units gave it."""
        if not self._is_by_score:
            return outcome_without(self.problem, units, self.target)
        effect, before = self.effect(units), self.removals.scores[self.target]
        kind = self.problem.targets[self.target].score_kind.replace("_", " ")
        clause = f"its {kind} goes from {before:.4g} to {before - effect:.4g}"
        if source := self.problem.removal.reliance_on:
            share = effect / self.change if self.change else 0.0
            lost = "all" if share >= 1 else "none" if share <= 0 else percent(share, rough=True)
            clause = f"it loses {lost} of what {source} gave it"
        return Outcome(f"{kind} {before - effect:.4g}", not self._takes_most(effect), clause)

    def effect(self, units: Iterable[int]) -> float:
        return float(self.removals.effect(frozenset(units))[self.target])

    def distance(self, units: UnitSet, record: Removals | None = None) -> float:
        """How far the prediction is from changing, by default as the guide sees it. Lower is nearer."""
        record = record or self.guide
        effect = float(record.effect(units)[self.target])
        return self.direction * (float(record.margins[units][self.target]) if self._has_margins else -effect)

    def nearest(self, size: int) -> UnitSet | None:
        """Of the sets of this size that have been tried, the one that came nearest to changing the prediction."""
        sets = (units for units in self.guide.margins if len(units) == size and units <= self.removable)
        return min(filter(self.allows, sets), key=self.distance, default=None)

    def ranked(self, besides: UnitSet) -> list[int]:
        """The other units, those that did most first. One that pushed the other way may turn once others are gone."""
        others = sorted(self.removable - besides) if self._expected is None else self._by_support(besides)
        return sorted(others, key=lambda unit: -abs(self._gains.get(unit, 0.0)))

    @property
    def size_to_beat(self) -> int:
        return self.few + 1 if self.found is None else len(self.found)

    @cached_property
    def change(self) -> float:
        """The fall in score with every unit removed that may be."""
        keep = keeping(self.problem, [self.removable])
        return float((self.removals.scores - scores_and_margins(self.problem, keep)[0, 0])[self.target])

    @cached_property
    def direction(self) -> int:
        """1 where the prediction gives way as the score falls, and -1 where it does as the score rises."""
        if self.problem.removal.reliance_on:  # what a target is better off without is no source of it
            return 1
        if self.problem.targets[self.target].two_sided or self._is_by_score:
            return -1 if self.change < 0 else 1
        return -1 if self._is_foil else 1

    @cached_property
    def noise(self) -> float:
        """The largest change in score that may be only rounding."""
        problem = self.problem
        # A logit near 0 is the difference of numbers near 1, while a regression's output may be on any scale.
        least = 0 if problem.targets[self.target].score_kind == "value" else 1
        usual = _ROUNDING * torch.finfo(problem.scores.dtype).eps * max(abs(self.removals.scores[self.target]), least)
        return max(float(usual), problem.targets[self.target].rounding)

    @cached_property
    def _gains(self) -> dict[int, float]:
        """What each unit did when it was last tried, alone or on top of others."""
        return {
            min(units): float(effect[self.target]) for units, effect in self.guide.effects.items() if len(units) == 1
        }

    def _by_support(self, besides: UnitSet) -> list[int]:
        """The other units, by what each alone does for the prediction or is expected to."""
        effects, measured = self.guide.singles()
        support = (effects if self._expected is None else self._expected)[:, self.target].copy()
        support[measured] = effects[measured, self.target]
        return sorted(sorted(self.removable - besides), key=lambda unit: -self.direction * support[unit])

    def is_within_reach(self, base: UnitSet | None) -> bool:
        """Whether a few more units, each as strong as the strongest, could change the prediction."""
        if base is None:
            return True
        best = max((abs(gain) for unit, gain in self._gains.items() if unit in self.removable), default=0.0)
        to_go = self.distance(base) + (0 if self._has_margins else MOST_OF_CHANGE * abs(self.change))
        return to_go <= _HOPE * best * (FEW - len(base))

    def _seems(self, units: UnitSet) -> bool:
        """Whether the prediction changes, as far as the guide can tell."""
        if not units:
            return False
        if self._is_by_score:
            return self._seems_to_take_most(units)
        return self.distance(units) <= 0 or not self._has_margins

    def _seems_to_take_most(self, units: UnitSet) -> bool:
        return self._takes_most(float(self.guide.effect(units)[self.target]))

    def _takes_most(self, effect: float) -> bool:
        return self.direction * self.change > self.noise and effect / self.change >= MOST_OF_CHANGE


def smallest_subset(candidates: Sequence[int], works: Callable[[UnitSet], bool], most: int) -> UnitSet | None:
    """Up to `most` candidates that work together and have none to spare, if such are found. The first go first.

    Twice as many are taken from the start until they work. Halving finds the last one that is needed, which then stays
    in while those before it are searched for the next.
    """
    doubling = (2**power for power in range(len(candidates).bit_length() + 1))
    sizes = sorted({min(size, len(candidates)) for size in (0, most, *doubling)})
    size = next((size for size in sizes if works(frozenset(candidates[:size]))), None)
    if size is None:
        return None
    found: UnitSet = frozenset()

    def works_with_first(count: int) -> bool:
        return works(found.union(candidates[:count]))

    while size := bisect_left(range(size), True, key=works_with_first):
        if len(found) == most:
            return None
        size -= 1
        found |= {candidates[size]}
    while (spare := next((unit for unit in sorted(found) if works(found - {unit})), None)) is not None:
        found -= {spare}
    return found


def leaves_text(problem: Problem) -> Callable[[UnitSet], bool]:
    """A test that a removal leaves something of every text. An answer that changes with no question is no evidence."""
    texts: dict[str, set[int]] = defaultdict(set)
    if problem.removal.deletes and not problem.removal.reliance_on:
        for index, unit in enumerate(problem.units):
            if unit.kind not in problem.layout.partly_covered:
                texts[unit.kind].add(index)
    return lambda units: not any(text <= units for text in texts.values())
