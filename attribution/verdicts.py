"""Reading a result's verdicts, with no model."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from heedmap.attribution.explanation import Explanation

# The challenge's reasons that say nothing about the explanation, for or against.
UNJUDGED = ("too_few_units", "nothing_moves", "out_of_passes", "no_source")
MOST_FAILING = 1 / 3
_POINTS = {"pass": 2, "inconclusive": 1, "fail": 0}


def whole_verdicts(result: Explanation) -> dict[str, str]:
    """Each check's one verdict on all the targets. It goes by proportion, so length alone does not worsen it."""
    return {name: _whole([target.checks[name] for target in result.targets]) for name in result.targets[0].checks}


def judged(checks: Sequence[Mapping[str, Any]]) -> list[str]:
    """The verdicts on the targets that could be judged."""
    return [check["verdict"] for check in checks if check.get("reason") not in UNJUDGED]


def standing(row: Mapping[str, Any], targets: Sequence[int]) -> tuple[float, float, float]:
    """What methods are ranked by: the verdict, then the share, then the deletion test's gap."""
    shares = row.get("shares") or [None] * len(row["gaps"])  # a comparison by the deletion test alone has none
    return (
        fmean(_POINTS[row["verdicts"][target]] for target in targets),
        round(fmean(shares[target] or 0.0 for target in targets), 2),
        fmean(row["gaps"][target] for target in targets),
    )


def missed_units(result: Explanation, target: int) -> list[int]:
    return list(result.targets[target].checks.get("challenge", {}).get("missed", ()))


def _whole(checks: Sequence[Mapping[str, Any]]) -> str:
    verdicts = judged(checks)
    if verdicts and verdicts.count("fail") / len(verdicts) > MOST_FAILING:
        return "fail"
    return "pass" if verdicts.count("pass") > len(verdicts) / 2 else "inconclusive"
