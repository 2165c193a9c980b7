"""The challenge: a second opinion on an explanation, by removal, which gives the verdict.

Evidence that `auto` found is run again, and random swaps look for a smaller set. Any other values are judged by their
top units, since those are what a reader takes in: they must do about as much as the best units that a short search
finds, no faint unit may do as much, and their removal must change the prediction.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from heedmap.attribution.maps import Floats
from heedmap.attribution.problem import Problem
from heedmap.attribution.removal.cache import Removals, RoughRemovals, UnitSet, alone, is_dear, removable_units
from heedmap.attribution.removal.search import NARROW, TOP, Search, smallest_subset
from heedmap.attribution.units import Outcome
from heedmap.attribution.verdicts import VERDICT_OF
from heedmap.attribution.wording import enumerated, ordinal

_ENOUGH = 0.8  # of the best effect found
_FAINT = 0.25  # of the top value: a reader overlooks a unit painted more weakly
_MOST_PASSES, _PASSES_PER_TARGET = 48, 12  # the second is for each further target
_DEAR_PASSES, _DEAR_PASSES_PER_TARGET = 6, 2  # the same, for the second opinion where passes are dear
_SINGLY = 30  # for each target, up to this many units are all removed alone
_SAME_EFFECT = 1e-3  # of the largest; another batch of rows rounds differently
_SAME_VALUE = 1e-3  # of their size: values this close are tied, as a layer norm's lengths are
_UNLIMITED = 2**62  # each target is given its own limit
_STAGE = "Challenging the explanation"

_LONGEST_NAME = 100  # characters: a whole sentence of a document, as a rule
_STRONGEST = {1: "the strongest one", 2: "the strongest two", 3: "the strongest three"}
_TEXTS = {"text": "first text", "text_pair": "second text"}


@dataclass(frozen=True)
class _Finding:
    """What the challenge found for one target. Its `reason` is a key of `VERDICT_OF`."""

    reason: str
    top: Sequence[int] = ()  # the units that the verdict is about, the strongest first
    best: UnitSet = frozenset()
    share: float | None = None  # of the best set's effect, where sets were compared
    missed: Sequence[int] = ()  # faint units that do much
    overstated: Sequence[int] = ()  # strong ones that do little


def challenge(
    problem: Problem,
    values: Floats,
    *,
    signed: bool = True,
    seed: int = 0,
    found: Sequence[Sequence[int] | None] = (),
    measured: Collection[int] = (),
) -> list[dict[str, Any]]:
    """One check for each column of `values` [unit, target]. `found` and `measured` are what `auto` reports."""
    generator, targets = np.random.default_rng(seed), len(problem.targets)
    removals = Removals(problem, _UNLIMITED, _STAGE)
    estimates = Removals(problem, _UNLIMITED, _STAGE, estimated=True) if problem.removal.estimate else None
    estimates = RoughRemovals(removals, _UNLIMITED, _STAGE) if is_dear(problem) else estimates
    shuffled = generator.permutation(removals.removable).tolist()
    rankings = [_Ranking(Search(removals, at), column, shuffled, signed=signed) for at, column in enumerate(values.T)]

    findings: dict[int, _Finding] = {}
    reproduced = []  # a search for each target whose evidence from `auto` holds
    for target, ranking in enumerate(rankings):
        search, evidence = Search(removals, target, estimates), found[target] if found else None
        if not problem.targets[target].has_source:
            findings[target] = _Finding("no_source")
        elif not any(map(search.allows, alone(removals.removable))) or (evidence is None and not ranking.size):
            findings[target] = _Finding("too_few_units")
        elif evidence is not None and ranking.is_reproduced(search, evidence, measured):
            reproduced.append(search)

    # No set is smaller than one unit, or than two where every unit has been tried alone.
    least = 2 if set(removals.removable) <= set(measured) else 1
    doubtful = [search for search in reproduced if search.size_to_beat > least]
    estimate = problem.removal.estimate
    passes = estimate.affordable if estimate else _MOST_PASSES + _PASSES_PER_TARGET * (targets - 1)
    passes = TOP if estimate and estimate.is_exact else passes  # each costs a whole pass
    passes = _DEAR_PASSES + _DEAR_PASSES_PER_TARGET * (len(doubtful) - 1) if is_dear(problem) else passes
    for search in doubtful:
        spent = 0 if estimate else _passes_each(removals) + 1
        real = removals.at_most(int(search.found is not None) if _is_scarce(problem) else None)
        with real, search.guide.at_most(min(passes // len(doubtful), _MOST_PASSES - spent - 1)):
            _look_for_fewer(search, rankings[search.target].order, measured, generator)
    findings |= {search.target: rankings[search.target].second_opinion(search, measured) for search in reproduced}

    others = [target for target in range(targets) if target not in findings]
    if len(removals.removable) <= _SINGLY * len(others):
        removals.measure(alone(removals.removable))
    left = _MOST_PASSES - _passes_each(removals)
    findings |= {target: rankings[target].judged(left) for target in others}

    checks = [_check(ranking.search, findings[target]) for target, ranking in enumerate(rankings)]
    return [check | {"passes": _passes_each(removals)} for check in checks]


class _Ranking:
    """One target's values, in the order in which a reader takes them in, to be held against real removals."""

    def __init__(self, search: Search, values: Floats, shuffled: Sequence[int], *, signed: bool) -> None:
        """Ties fall in the order of `shuffled`, so that flat values gain nothing from the order of the input."""
        self.search, self.removals, self.values, self._signed = search, search.removals, values, signed
        self._shuffled = shuffled = [unit for unit in shuffled if unit in search.removable]
        self.size = TOP if len(shuffled) > TOP + 1 else len(shuffled) // 2  # some must be left to beat them with

    @cached_property
    def _shown(self) -> Floats:
        """How much each unit is said to do for the prediction."""
        return self.values * (self.search.direction if self._signed else 1)

    @cached_property
    def order(self) -> list[int]:
        return sorted(self._shuffled, key=lambda unit: -self._shown[unit])

    def is_reproduced(self, search: Search, evidence: Sequence[int], measured: Collection[int]) -> bool:
        """Whether `auto`'s leading values are real effects and its evidence holds. If not, they are like any others."""
        units = [unit for unit in (*self.order[: self.size], *evidence[: self.size]) if unit in measured]
        self.removals.measure(alone(units))
        allowed = max(search.noise, _SAME_EFFECT * np.abs(self.values).max())
        if any(abs(search.effect([unit]) - self.values[unit]) > allowed for unit in units):
            return False
        if not evidence:
            return True
        return set(evidence) <= search.removable and search.decides(frozenset(evidence), surely=True)

    def second_opinion(self, search: Search, measured: Collection[int]) -> _Finding:
        """For `auto`, whose values are measurements and whose evidence stands on its own."""
        top = self._leading(TOP) or self._allowed((unit for unit in self.order if unit in measured), TOP)
        if search.found is None and search.decides(frozenset(top), surely=True):
            with self.removals.at_most(0 if _is_scarce(search.problem) else None):
                search.shrink(top)
        if search.found is not None:
            return _Finding("confirmed", self._in_order(search.found), search.found, 1.0)
        if not top or (np.abs(self.values).max() <= search.noise and abs(search.change) <= search.noise):
            return _Finding("nothing_moves")
        return _Finding("diffuse", top, frozenset(top))

    def judged(self, passes: int) -> _Finding:
        """For any other values: do their top units do about as much as the best that so many passes can find?"""
        search, removals, end = self.search, self.removals, self.removals.passes + passes
        self._break_tie()
        top = self._leading(self.size)
        removals.measure([frozenset(top), *alone(top)])
        search.decides(frozenset(top), surely=True)
        with removals.at_most(passes // TOP):
            search.shrink(sorted(search.found or self._leading(search.few), key=self.order.index))
        evidence = search.found
        strengths = self._strengths(top)
        strongest = max([search.noise, *strengths.values()])
        with removals.at_most(end - removals.passes - 2):
            self._look_among_faint(strongest)

        finding = self._compared(top, sum(strengths.values()), strongest)
        if finding.reason != "confirmed":
            return finding
        # A top unit's value leads a reader to expect as much of it, in proportion, as the strongest does.
        expected = {unit: strongest * self._shown[unit] / self._shown[top[0]] for unit in strengths}
        if idle := [unit for unit in strengths if _FAINT * strongest < expected[unit] > strengths[unit] / _FAINT]:
            return replace(finding, reason="overstated", overstated=idle)
        if evidence:
            return replace(finding, top=self._in_order(evidence))
        if search.problem.removal.predict is None:
            return finding
        if search.decides(finding.best, surely=True):
            return replace(finding, reason="beaten", missed=self._in_order(finding.best.difference(top)))
        return replace(finding, reason="diffuse")

    def _break_tie(self) -> None:
        """Where a tie decides which units are on top, the values vouch for any of them, so the weakest are tested."""
        last = self._shown[self.order[self.size - 1]]
        ranks = [rank for rank, unit in enumerate(self.order) if abs(self._shown[unit] - last) < _SAME_VALUE * last]
        if not ranks or ranks[-1] < self.size:
            return
        tied = [self.order[rank] for rank in ranks]
        self.removals.measure(alone(tied[: 2 * TOP]))
        effects, measured = self.removals.singles()
        support = {unit: self._support(effects[unit, self.search.target]) for unit in measured}
        self.order[ranks[0] : ranks[-1] + 1] = sorted(tied, key=lambda unit: support.get(unit, math.inf))

    def _leading(self, count: int) -> list[int]:
        """The first units that are said to do anything for the prediction."""
        return self._allowed(takewhile(lambda unit: self._shown[unit] > 0, self.order), count)

    def _allowed(self, candidates: Iterable[int], count: int) -> list[int]:
        """The first `count` of these that can be removed together."""
        chosen: list[int] = []
        for unit in candidates:
            if len(chosen) < count and self.search.allows(frozenset([*chosen, unit])):
                chosen.append(unit)
        return chosen

    def _support(self, effect: float) -> float:
        """What units with this effect on the score do for the prediction."""
        return self.search.direction * effect if self._signed else abs(effect)

    def _worth(self, units: Iterable[int]) -> float:
        """What they do together. Units that overlap, or that pull apart under values with no sign, count singly."""
        units = frozenset(units)
        singly = sum(self._support(self.search.effect(one)) for one in alone(units) if one in self.removals.effects)
        return max(self._support(self.search.effect(units)), singly)

    def _strengths(self, top: Sequence[int]) -> dict[int, float]:
        """What each unit does alone, or else once the others that are painted are gone, if it repeats one of them."""
        self.removals.measure(alone(top))
        strengths = {unit: self._support(self.search.effect([unit])) for unit in top}
        painted = frozenset(unit for unit in self.order[: TOP * TOP] if not self._is_faint(unit, None))
        for unit in painted.intersection(top):
            if strengths[unit] < _FAINT * max(self._worth(top), self._worth(painted)) / TOP:
                added = self.search.effect(painted) - self.search.effect(painted - {unit})
                strengths[unit] = max(strengths[unit], self._support(added))
        return strengths

    def _is_faint(self, unit: int, effect: float | None) -> bool:
        """Whether the values give little to a unit that has this effect, or give it the wrong sign."""
        value = self.values[unit] * np.sign(effect) if self._signed and effect is not None else self._shown[unit]
        return bool(value <= _FAINT * self._shown[self.order[0]].clip(min=0))

    def _look_among_faint(self, strongest: float) -> None:
        """From the faintest up, remove ever more until they do what their values cannot account for, and halve."""
        search, top = self.search, self.order[0]
        scale = strongest / self._shown[top] if self._shown[top] > 0 else 0.0

        def is_surprising(units: UnitSet) -> bool:
            effect, values = search.effect(units), scale * self.values[list(units)]
            # Units of unknown sign add up like a random walk.
            excess = abs(effect - values.sum()) if self._signed else abs(effect) - np.linalg.norm(values)
            return bool(excess > _ENOUGH * strongest)

        others = self.order[self.size :]
        candidates = sorted(others, key=lambda unit: abs(self.values[unit]))
        self.removals.measure(alone([*others[:1], *candidates[:TOP], *others[-1:]]))
        while culprits := smallest_subset(candidates, is_surprising, TOP):
            self.removals.measure(alone(sorted(culprits)))
            candidates = [unit for unit in candidates if unit not in culprits]
        self.removals.measure(alone(others))

    def _compared(self, top: Sequence[int], strength: float, strongest: float) -> _Finding:
        """Set the top units against the best that were found. `strength` is the sum of their own."""
        search, removals, removable = self.search, self.removals, set(self.order)
        effects = {unit: search.effect([unit]) for unit in removals.singles()[1] if unit in removable}
        leaders = sorted(effects, key=lambda unit: -self._support(effects[unit]))[: self.size]
        removals.measure([frozenset(unit for unit in leaders if self._support(effects[unit]) > search.noise)])
        small = [units for units in removals.effects if len(units) <= self.size and units <= removable]
        small = list(filter(search.allows, small))
        best, together = max([frozenset(top), *small], key=self._worth), self._support(search.effect(top))
        missed = self._overlooked(effects, small, strongest, max(together, strongest))

        if not missed and max(self._worth(best), abs(together), strength) <= search.noise:
            return _Finding("nothing_moves")
        if together < -max(_FAINT * strongest, search.noise):
            return _Finding("backwards", top, best, 0.0, missed)

        worth, most = max(together, strength), max(self._worth(best), search.noise)
        share = min(worth / most, 1.0) if worth > search.noise else 0.0
        # Where any few units do much, the top ones must get most of the way from those to the best.
        typical = np.median([self._support(effect) for effect in effects.values()])
        by_chance = np.clip(self.size * typical / most, 0, _ENOUGH)
        if share < _ENOUGH + (1 - _ENOUGH) * by_chance:
            better = sorted(best.difference(top), key=lambda unit: -self._support(effects.get(unit, 0.0)))
            useful = [unit for unit in better if unit in missed or self._support(effects.get(unit, 0.0)) > search.noise]
            return _Finding("beaten", top, best, share, list(dict.fromkeys([*(useful or better), *missed]))[:TOP])
        return _Finding("overlooked" if missed else "confirmed", top, best, share, missed)

    def _overlooked(self, effects: Mapping[int, float], sets: Sequence[UnitSet], one: float, top: float) -> list[int]:
        """Faint units that do about as much as the strongest `one`, or only together as much as the `top` ones."""
        search = self.search
        matter = {unit: effect for unit, effect in effects.items() if abs(effect) > max(_ENOUGH * one, search.noise)}
        for units in sorted(sets, key=len):
            effect = search.effect(units)
            are_spare = all(abs(effects.get(unit, effect)) < _FAINT * abs(effect) for unit in units)
            are_new = units.isdisjoint(matter) and all(self._is_faint(unit, effect) for unit in units)
            if are_spare and are_new and abs(effect) > max(_ENOUGH * top, search.noise):
                matter |= dict.fromkeys(sorted(units), effect)
        faint = (unit for unit, effect in matter.items() if self._is_faint(unit, effect))
        return sorted(faint, key=lambda unit: -abs(matter[unit]))[:TOP]

    def _in_order(self, units: UnitSet) -> list[int]:
        return [unit for unit in self.order if unit in units]


def _look_for_fewer(
    search: Search, ranking: Sequence[int], measured: Collection[int], generator: np.random.Generator
) -> None:
    """Swap members of the nearest smaller set for others at random, the higher ranked more often."""
    odds = 1 / np.arange(1, len(ranking) + 1)

    def swapped(units: UnitSet, size: int, new: int) -> UnitSet:
        kept = generator.permutation(sorted(units))[: max(size - new, 0)].tolist()
        others = generator.choice(ranking, size, replace=False, p=odds / odds.sum()).tolist()
        return frozenset(list(dict.fromkeys([*kept, *others]))[:size])

    most = len(ranking) if search.allows(frozenset(ranking)) else len(ranking) - 1
    nearest = search.found or frozenset(ranking[: search.few])
    tried: set[UnitSet] = set()
    for _ in range(_MOST_PASSES):  # few units have fewer sets than there are passes
        if not (size := min(search.size_to_beat - 1, most)):
            return
        swaps = (swapped(nearest, size, 1 + turn % 2) for turn in range(NARROW))
        fresh = list(filter(search.allows, swaps))
        if search.is_short:  # no pass goes on a unit that has been removed alone, and the last ones are not lost
            fresh = [units for units in fresh if size > 1 or min(units) not in measured][: search.guide.left or 1]
        search.guide.measure(fresh)
        tried = {units for units in (*tried, *fresh) if len(units) == size}
        best = min(tried, key=lambda units: (search.distance(units), sorted(units)), default=nearest)
        if best != nearest and search.seems_to_decide(best):
            search.shrink(sorted(best))
        nearest = best


def _is_scarce(problem: Problem) -> bool:
    """Whether real removals are so dear that the second opinion on `auto` may make only one for each target."""
    return bool(problem.removal.estimate and problem.removal.estimate.budget)


def _passes_each(removals: Removals) -> int:
    return math.ceil(removals.passes / len(removals.problem.targets))


def _check(search: Search, finding: _Finding) -> dict[str, Any]:
    """A finding as a result stores it."""
    top = frozenset(finding.top)
    outcome = search.outcome(top) if top else None
    lead, rest = _sentence(search.problem, search.target, finding, outcome)
    return {
        "verdict": VERDICT_OF[finding.reason],
        "reason": finding.reason,
        "lead": lead,
        "summary": f"{lead} {rest}",
        "top": list(finding.top),
        "effect": search.effect(top),
        "after": outcome and outcome.text,
        "changes": search.decides(top, surely=True),
        "best": sorted(finding.best),
        "best_effect": search.effect(finding.best),
        "share": finding.share,
        "missed": list(finding.missed),
        "overstated": list(finding.overstated),
        "direction": 0 if finding.reason == "no_source" else search.direction,
        "basis": "together",
    }


def _sentence(problem: Problem, target: int, finding: _Finding, outcome: Outcome | None) -> tuple[str, str]:
    """The verdict in words: a lead that names what it is about, and the experiment.

    `outcome` is that of removing the top units.
    """
    explained, nouns = problem.targets[target], problem.layout.nouns
    about = explained.about or f"“{explained.label}”"

    def named(units: Sequence[int]) -> str:
        return _named(problem, sorted(units))

    def experiment(units: str) -> str:
        if outcome is None:
            return f"It puts no {nouns} forward."
        opening = problem.removal.phrase.format(units)
        if outcome.holds and not outcome.clause:
            comma = "" if opening.startswith("Without") else ","
            return f"{opening}{comma} it is still {outcome.text}."
        return f"{opening}, {outcome.clause or f'the model says {outcome.text}'}."

    shown, missed = experiment(named(finding.top)), named(finding.missed)
    misses = f"It misses {missed}. " if missed else ""
    # "Evidence for the answer" could be read as saying that the answer is right.
    subject = f"explanation of {'' if explained.is_predicted else 'what keeps the model from '}{about}"
    is_plain = len(problem.targets) == 1 and not (outcome and outcome.clause)  # the outcome then names it
    decide = f"decide {'this' if is_plain else about}" if explained.is_predicted else f"keep the model from {about}"
    among = "" if finding.share is None else "of its top "  # only auto's search goes through all the units
    they_are = "They are" if len(finding.top) > 1 else "That is"
    strongest = f"{experiment(_STRONGEST.get(len(finding.top), ''))} {they_are} {named(finding.top)}."
    # With no prediction to change, values that put the right units first can be confirmed for that alone.
    confirmed = f"Confirmed as the strongest for {about}." if outcome and outcome.holds else f"Confirmed {subject}."
    if problem.removal.reliance_on:  # which says nothing about whether the sources bear it out
        confirmed = f"Confirmed what the model relied on for {about}."
    sources = problem.removal.reliance_on or f"the {nouns} given"
    return {
        "confirmed": (confirmed, shown),
        "diffuse": (f"No few {among}{nouns} {decide}.", strongest),
        "beaten": (f"Incomplete {subject}.", f"{misses}{shown}"),
        "overlooked": (f"Incomplete {subject}.", f"{misses}{shown}"),
        "backwards": (f"Misleading {subject}.", f"{shown} The score moves the opposite way to what is shown."),
        "overstated": (
            f"Overstated {subject}.",
            f"{shown} But {named(finding.overstated)} added little in any removal tried.",
        ),
        "nothing_moves": ("Not judged.", f"None of the removals tried moves the score of {about}."),
        "too_few_units": ("Not judged.", f"Too few {nouns} can be removed to test {about}."),
        "no_source": ("Not judged.", f"There is no source to test, since {about} does not rest on {sources}."),
    }[finding.reason]


def _named(problem: Problem, units: Sequence[int]) -> str:
    """Units in a sentence. A word that occurs again is told by its turn, and by its text where another has it too."""
    labels = problem.layout.names or [unit.label for unit in problem.units]
    names = [(label, unit.kind) for label, unit in zip(labels, problem.units, strict=True)]
    removable = {names[unit] for unit in removable_units(problem)}
    notes = []
    for unit in units:
        name, kind = names[unit]
        turn = ordinal(names[: unit + 1].count(names[unit])) if names.count(names[unit]) > 1 else ""
        is_shared = any(other == name and text != kind for other, text in removable)
        notes.append(" ".join(filter(None, (turn, f"in the {_TEXTS.get(kind, kind)}" if is_shared else ""))))
    return enumerated([names[unit][0] for unit in units], notes, _LONGEST_NAME)
