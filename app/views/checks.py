"""An explanation's checks in words: the challenge's one sentence, and the details beneath it."""

from collections.abc import Mapping, Sequence
from typing import Any

from heedmap.app.figures.blocks import Block, Heading, Note, Table, number
from heedmap.app.figures.charts import deletion_chart
from heedmap.app.views.registry import view_of
from heedmap.attribution.catalogue import described, title_of
from heedmap.attribution.explanation import Explanation, tally
from heedmap.attribution.verdicts import UNJUDGED
from heedmap.attribution.wording import enumerated

Check = Mapping[str, Any]

EARLIER_AUTO = "how far the score falls when a unit is really removed, with the three that do the most together first"


def what_was_explained(result: Explanation, target: int) -> str:
    subject = view_of(result).explained(target)
    method = described(result.method, result.settings)
    against = f", compared with {result.settings.get('baseline_name')}" if method.from_baseline else ""
    return f"{method.title} for {subject}{against}"


def verdict_sentence(result: Explanation, target: int) -> Note:
    found = result.targets[target]
    if (check := found.checks.get("challenge")) is None:
        adds_up = found.checks.get("completeness", {}).get("verdict") != "fail"
        return Note(f"{what_was_explained(result, target)}. {found.summary}", "plain" if adds_up else "warning")
    tone = view_of(result).tone(check["verdict"], check["reason"])
    return Note(found.summary, tone, check.get("lead") or f"{found.summary.partition(':')[0]}:")


def verdict_notes(result: Explanation, target: int) -> list[Note]:
    """The verdict, then what it is a verdict on, and how the output's other parts fared."""
    if not view_of(result).has_verdict:
        return []
    if "challenge" not in result.targets[target].checks:
        return [verdict_sentence(result, target)]
    whole = [Note(tally(result))] if len(result.targets) > 1 else []
    return [verdict_sentence(result, target), Note(f"{what_was_explained(result, target)}."), *whole]


def check_details(result: Explanation, target: int) -> list[Block]:
    """What the method shows, and how each check was made."""
    blocks: list[Block] = []
    if meaning := described(result.method, result.settings).meaning:
        is_earlier = result.method == "auto" and result.targets[target].found is None  # release 0.1 sought no evidence
        meaning = EARLIER_AUTO if is_earlier else meaning
        blocks.append(Note(f"{title_of(result.method)} shows {meaning}.{view_of(result).unmeasured_count(target)}"))
    for name, check in result.targets[target].checks.items():
        match name:
            case "challenge":
                blocks += [Heading("The challenge"), *_challenge(check, result, target)]
            case "deletion":
                blocks += [Heading("Deletion"), *_deletion(check, result, target)]
            case "completeness":
                blocks += [Heading("Completeness"), _completeness(check)]
            case "randomisation":
                blocks += [Heading("Weight randomisation"), _randomisation(check)]
            case "agreement":
                blocks += [Heading("Agreement"), *_agreement(check)]
    return blocks


def _challenge(check: Check, result: Explanation, target: int) -> list[Block]:
    if check["reason"] in ("too_few_units", "no_source"):
        return [Note("No search was made, since there was nothing to challenge.")]
    view, found = view_of(result), result.targets[target].found
    nouns, passes = view.nouns(), f"{check['passes']} passes"

    def named(units: Sequence[int]) -> str:
        return enumerated([view.unit_name(unit) for unit in units])

    rows = [["The explanation's top", named(check["top"]), check["effect"], check.get("after")]]
    # Auto is judged as other methods are, if its values or its evidence did not hold when they were run again.
    stands = not found or set(found) == set(check["top"]) or len(check["top"]) < len(found)
    if "answers" in check:
        text = "The fall in score is the screen's. The real model answered again, twice with these and twice without."
    elif found is not None and stands and check["reason"] in ("confirmed", "diffuse"):
        rows[0][0] = "The evidence" if check["reason"] == "confirmed" else "The strongest"
        text = _second_opinion(check, found, named(found), nouns, passes)
    else:
        rows.append(["The best found", named(check["best"]), check["best_effect"], None])
        changes = ", and if a few of them change the prediction" if "after" in check else ""
        text = (
            f"The top {nouns} were really removed, and a search of {passes} looked for others that do more. They pass "
            f"with 80% of the best effect found, if nothing as strong is left faint{changes}. The search is short, so "
            "a better set may exist."
        )
    effect = {1: "Fall in score", -1: "Rise in score", 0: "Change in score"}[check["direction"]]
    if "after" in check:  # it stores the fall, whichever way the prediction gives way
        table = Table(["Removed", nouns.capitalize(), "Fall in score", "The model then gives"], rows)
    else:
        table = Table(["Removed", nouns.capitalize(), effect], [row[:3] for row in rows])
    return [Note(text), *([] if check["reason"] in UNJUDGED else [table])]


def _second_opinion(check: Check, found: Sequence[int], found_named: str, nouns: str, passes: str) -> str:
    if not found:
        first = f"Auto found no few {nouns} whose removal changes the prediction, so the check tried sets at random."
        result = "It found one." if check["reason"] == "confirmed" else "It found none either."
    else:
        first = "The check removed Auto's evidence again. Where a smaller set could exist, random swaps looked for one."
        is_smaller = set(found) != set(check["top"])
        result = f"They found one: Auto's was {found_named}." if is_smaller else "None was found."
    return f"{first} {result} The check shares no draws with Auto, and took {passes}, so it did not try every set."


def _deletion(check: Check, result: Explanation, target: int) -> list[Block]:
    nouns = view_of(result).nouns()
    if "p_value" not in check:
        return [Note(f"There are not even two {nouns} that can be removed.")]
    finding = {
        "pass": f"The ranking as a whole beats random orders, which does not show that its top {nouns} are right.",
        "fail": "The ranking as a whole was not shown to beat random orders.",
        "inconclusive": f"Too few {nouns} matter here to tell the ranking from a random one.",
    }[check["verdict"]]
    how = "they were removed"
    if check.get("absolute"):
        how = "each was removed alone, and the absolute changes were added"
    text = (
        f"{finding} Of {check['units']:,} {nouns}, {how} from the highest-ranked down, then from the lowest up. The "
        f"mean gap between the curves is {number(check['gap'])}; a random order's is typically "
        f"±{number(check['random_gap'])} (one-sided permutation test, p = {check['p_value']:.3f})."
    )
    return [Note(text), deletion_chart(check, nouns, result.targets[target].score_kind)]


def _completeness(check: Check) -> Note:
    text = (
        f"The values sum to {number(check['sum'])}, and the score changes by {number(check['change'])} from the "
        f"baseline. They miss by {number(abs(check['miss']))}, and {number(check['allowed'])} is allowed."
    )
    if check["verdict"] == "fail":
        return Note(text, "warning")
    if check.get("by_construction"):
        text += " These values always add up, so that is no evidence for them."
    return Note(text)


def _randomisation(check: Check) -> Note:
    if (similarity := check["similarity"]) is None:
        return Note("Too few values differ for their ranking to be compared.")
    finding = {
        "pass": "So the method depends on the weights, which does not show that it is right.",
        "fail": "From 0.7 up, the method says little about this model.",
        "inconclusive": "Noise would differ too, and removal did not show that these values are better than noise.",
    }[check["verdict"]]
    return Note(f"With the weights scrambled, the ranking correlates with this one at {similarity:.2f}. {finding}")


def _agreement(check: Check) -> list[Block]:
    remarks = dict.fromkeys(check.get("agreeing", ()), "Agrees beyond chance")
    remarks |= dict.fromkeys(check.get("same_numbers", ()), "The same computation here")
    rows = [
        [title_of(name), value if value is None else f"{value:.2f}", remarks.get(name, "")]
        for name, value in check["correlations"].items()
    ]
    text = "Rank correlation with the quick methods. Methods can agree and be wrong, or differ where one is right."
    return [Note(text), Table(["Method", "Correlation", "Remark"], rows)]
