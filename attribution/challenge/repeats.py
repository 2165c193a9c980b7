"""Units that say the same thing. Each can be spared, so only removing them together shows what they do."""

from collections.abc import Mapping, Sequence

from heedmap.attribution.challenge.claim import Claim
from heedmap.attribution.removals import TOP, UnitSet, alone

IDLE = 0.2  # of what its value leads a reader to expect
REPEATED = 0.1  # of what it adds in other company
WORTH_HUNTING = 0.5  # of the best effect so far


def is_idle(claim: Claim, unit: int, added: float, strongest: float) -> bool:
    """Whether a top unit adds far less than its value says, given what the strongest of them adds."""
    return added <= max(IDLE * strongest * claim.claimed(unit) / claim.claimed(claim.top[0]), claim.side.noise)


def examine_top(claim: Claim) -> None:
    """Remove the top units in every combination. Where one seems idle, see if the next-ranked stand in for it."""
    side, shown, wide = claim.side, claim.shown, claim.wide
    side.removals.measure([shown, *alone(claim.top), *(shown - single for single in alone(claim.top)), wide])
    strengths = side.strengths()
    strongest = max([*(strengths[unit] for unit in claim.top), side.effect(wide) / max(len(wide), 1)])
    for unit in claim.top:
        if is_idle(claim, unit, strengths[unit], strongest):
            claim.in_reserve[unit] = side.towards(side.fall(wide) - side.fall(wide - {unit}))
            if is_idle(claim, unit, claim.in_reserve[unit], strongest):
                return


def top_strengths(claim: Claim) -> dict[int, float]:
    """The most that each top unit was seen to add, in any company."""
    side, shown = claim.side, claim.shown
    falls, strengths = claim.falls_alone(), side.strengths()
    singly = {unit: side.towards(falls.get(unit, 0.0)) for unit in claim.top}
    # What they do only together may be owed to any of them, until each has been put back in turn.
    together = side.effect(shown) - sum(singly.values()) if shown in side.removals.falls else 0.0
    return {
        unit: max(
            strengths.get(unit, effect),
            claim.in_reserve.get(unit, 0.0),
            0.0 if shown - {unit} in side.removals.falls else effect + together,
        )
        for unit, effect in singly.items()
    }


def top_units_overlap(claim: Claim) -> bool:
    """Whether every top unit does matter, but one adds next to nothing when the others are removed as well."""
    side, shown, strengths = claim.side, claim.shown, top_strengths(claim)
    if any(units not in side.removals.falls for units in (shown, *(shown - single for single in alone(shown)))):
        return False
    if any(is_idle(claim, unit, strength, max(strengths.values())) for unit, strength in strengths.items()):
        return False
    return any(abs(side.effect(shown) - side.effect(shown - {unit})) <= REPEATED * strengths[unit] for unit in shown)


def hunt_repeats(
    claim: Claim, removed: UnitSet, expected: Mapping[int, float], least: float = 0.0, most: int = TOP
) -> None:
    """If removing everything does more than the sum of its parts, find the units that act only together.

    `expected` is each unit's own fall on top of `removed`, the faintest first. Along that line, the excess arrives with
    the last of the repeats. Halving finds it, and it stays removed while those before it are searched for the next.
    """
    side = claim.side
    line = list(expected)
    found: list[int] = []

    def excess(units: Sequence[int]) -> float:
        gone = [*units, *found]
        return side.fall(removed.union(gone)) - side.fall(removed) - sum(expected[unit] for unit in gone)

    whole = excess(line)
    # Otherwise the parts overlap, as those of a saturated score do, and nothing is hidden.
    hidden = whole * side.direction > 0 or whole * side.fall(removed.union(line)) > 0
    worth = max(WORTH_HUNTING * side.effect(side.measured()[0]), WORTH_HUNTING * abs(whole) / TOP, side.noise)
    if not hidden or abs(whole) <= max(worth, least):
        return
    while line and len(found) < most:
        low, high = 0, len(line)
        while high - low > 1:
            middle = (low + high) // 2
            before, after = excess(line[:middle]) - excess(line[:low]), excess(line[:high]) - excess(line[:middle])
            is_before = before / whole > min(after / whole, worth / abs(whole))
            low, high = (low, middle) if is_before else (middle, high)
        jump = excess(line[:high]) - excess(line[:low])
        claim.in_reserve[line[low]] = side.towards(jump + expected[line[low]])
        found.append(line[low])
        line = line[:low]
        if abs(jump) < worth:
            return  # the excess is spread over many units
        if len(found) > 1 and excess([]) / jump > WORTH_HUNTING:
            side.fall(frozenset(found))
            claim.repeats.append(frozenset(found))
            return
