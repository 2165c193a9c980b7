"""From what a search found to a verdict."""

from dataclasses import dataclass, replace
from typing import Any

from heedmap.attribution.challenge.claim import ENOUGH, FAINT, Claim
from heedmap.attribution.challenge.repeats import is_idle, top_strengths, top_units_overlap
from heedmap.attribution.removals import TOP, UnitSet
from heedmap.attribution.verdicts import UNJUDGED

LOUD = 0.5  # of the top value: a reader takes a unit painted this strongly to matter
DUE = 0.5
NEARLY_ALL = 0.95


@dataclass(frozen=True)
class _Contest:
    basis: str  # removed `together`, removed `alone` and summed, or `estimated` from groups
    top: UnitSet
    effect: float
    best: UnitSet
    best_effect: float

    @property
    def share(self) -> float:
        return min(max(self.effect / self.best_effect, 0.0), 1.0) if self.best_effect > 0 else 0.0


def judge(claim: Claim) -> dict[str, Any]:
    contest = _contest(claim)
    verdict, reason, units = _finding(claim, contest)
    return {
        "verdict": verdict,
        "reason": reason,
        "share": None if reason in UNJUDGED else contest.share,
        "missed": [] if reason == "overstated" else units,
        "overstated": units if reason == "overstated" else [],
        "top": sorted(contest.top, key=claim.ranking.index),
        "effect": contest.effect,
        "best": sorted(contest.best),
        "best_effect": contest.best_effect,
        "direction": claim.side.direction,
        "basis": contest.basis,
    }


def _contest(claim: Claim) -> _Contest:
    side, top = claim.side, claim.shown
    if any(units not in side.removals.falls for units in (top, claim.rival)):
        falls, rival = claim.falls_alone(), claim.rival
        effect, best_effect = (sum(side.towards(falls.get(unit, 0.0)) for unit in units) for units in (top, rival))
        return _Contest("estimated" if claim.estimates else "alone", top, effect, rival, best_effect)
    best = side.measured()[0]
    if best and best < top:  # nothing beats them, though removing one undoes part of what removing the others does
        top = best if side.effect(top) < ENOUGH * side.effect(best) and claim.top[0] in best else top
    contest = _Contest("together", top, side.effect(top), best, side.effect(best))
    # Units that share one fact take up several places and push the next fact down, which is no fault of the values.
    beaten = contest.effect < _needed(claim, contest.best_effect)
    if beaten and claim.wide in side.removals.falls and top_units_overlap(claim) and _given_their_due(claim, contest):
        top = max(top, claim.wide, key=side.effect)
    return replace(contest, top=top, effect=side.effect(top))


def _given_their_due(claim: Claim, contest: _Contest) -> bool:
    """Whether the units that beat the top ones have values in proportion to what they do."""
    value_per_effect = claim.claimed(claim.top[0]) / max(top_strengths(claim).values())
    missed = _missed(claim, contest)
    return all(claim.claimed(unit) >= DUE * value_per_effect * strength for unit, strength in missed.items())


def _needed(claim: Claim, best_effect: float) -> float:
    """Where any few units do much, the top ones must get most of the way from those to the best."""
    by_chance = max(claim.side.removals.top_size * claim.typical, 0.0)
    return min(by_chance + ENOUGH * (best_effect - by_chance), NEARLY_ALL * best_effect)


def _finding(claim: Claim, contest: _Contest) -> tuple[str, str, list[int]]:
    """The verdict, its reason, and the units that it is about."""
    if claim.is_sourceless:
        return "inconclusive", "no_source", []
    if not claim.side.removals.top_size:
        return "inconclusive", "too_few_units", []
    noise = claim.side.noise
    strengths = top_strengths(claim)
    average = contest.effect / max(len(contest.top), 1)
    strongest = max([average, *strengths.values()])
    if not claim.trusted and any(units not in claim.side.removals.falls for units in claim.duel()):
        return "inconclusive", "out_of_passes", []
    top_effect = max(claim.side.effect(claim.shown) if contest.basis == "together" else contest.effect, strongest)
    overlooked = _overlooked(claim, average, top_effect)
    if contest.best_effect <= noise and contest.effect <= noise and not overlooked:
        return "inconclusive", "nothing_moves", []
    if contest.share < ENOUGH:
        missed = list(dict.fromkeys([*_missed(claim, contest), *overlooked]))[:TOP]
        return "fail", "backwards" if contest.effect < -noise else "beaten", missed
    if overlooked:
        return "fail", "overlooked", overlooked[:TOP]
    loud = [unit for unit in claim.top if claim.claimed(unit) >= LOUD * claim.claimed(claim.top[0])]
    if idle := [unit for unit in loud if is_idle(claim, unit, strengths[unit], strongest)]:
        return "inconclusive", "overstated", idle
    if contest.effect < _needed(claim, contest.best_effect):
        return "inconclusive", "many_alike", []
    if hidden := _in_reserve(claim, top_effect):
        return "inconclusive", "in_reserve", hidden
    return "pass", "confirmed", []


def _overlooked(claim: Claim, average: float, top_effect: float) -> list[int]:
    """Faint units that do about as much as the strongest one shown, whichever way they push."""
    side = claim.side
    falls = claim.falls_alone()
    strongest = max([average, *(side.towards(falls.get(unit, 0.0)) for unit in claim.top)])
    matter = {
        unit: fall
        for unit, fall in falls.items()
        if abs(fall) > max(ENOUGH * strongest, side.noise)
        and (claim.trusted or frozenset([unit]) in side.removals.falls)
    }
    for units in claim.repeats:
        if abs(side.fall(units)) > max(top_effect, side.noise):
            matter |= dict.fromkeys(sorted(units), side.fall(units))
    faint = [unit for unit, fall in matter.items() if claim.is_faint(unit, fall)]
    return sorted(faint, key=lambda unit: -abs(matter[unit]))


def _missed(claim: Claim, contest: _Contest) -> dict[int, float]:
    """The members of the better set that make it better, and what each adds, the strongest first."""
    side = claim.side
    strengths = {unit: side.towards(fall) for unit, fall in claim.estimates.items()} | side.strengths()
    strengths |= {unit: side.effect(units) for units in claim.repeats for unit in units}
    even_share = contest.best_effect / max(len(contest.best), 1)
    new = {unit: strengths.get(unit, even_share) for unit in sorted(contest.best - contest.top)}
    ordered = sorted(new, key=lambda unit: -new[unit])
    return {unit: new[unit] for unit in ordered if new[unit] > FAINT * new[ordered[0]]}


def _in_reserve(claim: Claim, top_effect: float) -> list[int]:
    """Faint units that outdo all the top ones once many others are gone, and whose repeats were not all found."""
    return [
        unit
        for unit, added in claim.in_reserve.items()
        if added > top_effect and claim.is_faint(unit, claim.side.direction)
    ]
