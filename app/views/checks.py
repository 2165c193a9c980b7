"""An explanation's checks in words: the challenge's one sentence, and the details beneath it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from heedmap.app.figures.blocks import Block, Heading, Note, Table
from heedmap.app.figures.deletion import deletion_chart
from heedmap.app.figures.markup import number
from heedmap.app.views.base import view_of
from heedmap.attribution.catalogue import CATALOGUE, title_of
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.verdicts import judged, whole_verdicts

Check = Mapping[str, Any]

FROM_BASELINE = ("auto", "integrated_gradients", "occlusion", "shapley")
LONGEST_NAME = 60
WORTH_NAMING = 0.1  # of the top value

# For each of the challenge's reasons, its grade and the rest of its sentence.
_FINDINGS = {
    "confirmed": ("Confirmed", "{removing} {measure}."),
    "beaten": ("Incomplete", "{misses}{removing} {measure}."),
    "overlooked": (
        "Incomplete",
        "it misses {missed}, whose removal moves the score about as much as any shown, or more.",
    ),
    "backwards": ("Misleading", "{misses}{removing} moves the score the opposite way to what is shown."),
    "overstated": ("Partly confirmed", "{removing} {measure}, but {overstated} added little in any removal tried."),
    "many_alike": ("Partly confirmed", "{removing} {measure}, but many other {nouns} do nearly as much."),
    "in_reserve": ("Partly confirmed", "{removing} {measure}, but {missed} does more once many others are gone."),
    "nothing_moves": ("Not judged", "none of the removals tried moves the score."),
    "too_few_units": ("Not judged", "there are not even two {nouns} that can be removed."),
    "no_source": ("Not judged", "this part has no source to confirm."),
    "out_of_passes": ("Not judged", "the check's passes went to other parts of the output. Explain this one alone."),
}
_WHOLE_GRADES = {"pass": "Confirmed", "inconclusive": "Not confirmed", "fail": "Incomplete"}
_BASES = {"together": "", "alone": " one at a time", "estimated": ", by an estimate from groups,"}
_COUNTS = ("none", "one", "two", "three")


def what_was_explained(result: Explanation, target: int) -> str:
    subject = view_of(result.task).explained(result, target)
    against = f", compared with {result.settings.get('baseline_name')}" if result.method in FROM_BASELINE else ""
    return f"{title_of(result.method)} for {subject}{against}"


def grade(reason: str) -> str:
    return _FINDINGS[reason][0]


def verdict_sentence(result: Explanation, target: int) -> Note:
    """How far to trust the top units. Only the challenge decides that, though values that do not add up are flagged."""
    checks = result.targets[target].checks
    flag = " Its values do not add up." if checks.get("completeness", {}).get("verdict") == "fail" else ""
    if "challenge" not in checks:
        status = "Its top units have not been challenged" if checks else "It has not been checked on the model"
        return Note(f"{what_was_explained(result, target)}. {status}.{flag}", "warning" if flag else "plain")
    check = checks["challenge"]
    lead = f"{grade(check['reason'])}:"
    finding = _FINDINGS[check["reason"]][1].format(**_phrases(result, target, check))
    if check["direction"] < 0 and check["share"] is not None:  # or those named would be read as support
        finding += " This tests what lowers the score."
    return Note(f"{lead} {finding}{flag}", check["verdict"], lead)


def verdict_notes(result: Explanation, target: int) -> list[Note]:
    """The verdict, then what it is a verdict on."""
    if not view_of(result.task).has_verdict:
        return []
    if "challenge" not in result.targets[target].checks:
        return [verdict_sentence(result, target)]
    return [verdict_sentence(result, target), Note(f"{what_was_explained(result, target)}.")]


def whole_output_sentence(result: Explanation) -> Note | None:
    """The one verdict on an output of several parts."""
    if len(result.targets) < 2 or "challenge" not in result.targets[0].checks:
        return None
    verdict: Any = whole_verdicts(result)["challenge"]
    verdicts = judged([target.checks["challenge"] for target in result.targets])
    lead = f"{_WHOLE_GRADES[verdict]} as a whole:"
    counts = f"{verdicts.count('pass')} passed the challenge and {verdicts.count('fail')} failed it"
    rest = f"; {unjudged} could not be judged" if (unjudged := len(result.targets) - len(verdicts)) else ""
    return Note(f"{lead} of the {len(result.targets)} parts of the output, {counts}{rest}.", verdict, lead)


def _phrases(result: Explanation, target: int, check: Check) -> dict[str, str]:
    nouns, top, size = view_of(result.task).nouns(result), check["top"], len(check["best"])
    shown = (
        _top_named(result, target, top) if len(top) < len(_COUNTS) else f"its top {len(top)} {nouns}, which overlap,"
    )
    share = check["share"] or 0.0
    best = f"the best {_COUNTS[min(max(size, 1), len(_COUNTS) - 1)]} that a search found"
    # Rounded down, so that a share just short of enough does not read as enough.
    measure = f"does {int(100 * share + 1e-6)}% as much as {best}"
    missed = _named(result, check["missed"])
    return {
        "nouns": nouns,
        "removing": f"removing {shown}{_BASES[check['basis']]}" if top else f"it puts no {nouns} forward, so it",
        "measure": f"does as much as {best}" if share > 0.995 else measure,
        "misses": f"it misses {missed}; " if missed else "",
        "missed": missed,
        "overstated": _named(result, check["overstated"]),
    }


def _top_named(result: Explanation, target: int, top: Sequence[int]) -> str:
    """Faint units were removed too, but a reader would take any that is named to matter."""
    sizes = abs(result.targets[target].values)
    named = [unit for unit in top if sizes[unit] >= WORTH_NAMING * sizes[top[0]]]
    faint = ("", " plus a faint one", " plus two faint ones")[len(top) - len(named)]
    return _named(result, named) + faint


def _named(result: Explanation, units: Sequence[int]) -> str:
    names = [" ".join(view_of(result.task).unit_name(result, unit).split()) for unit in units]
    quoted = [f"“{name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + '…'}”" for name in names]
    return " and ".join(filter(None, (", ".join(quoted[:-1]), *quoted[-1:])))


def check_details(result: Explanation, target: int) -> list[Block]:
    blocks: list[Block] = []
    if result.method in CATALOGUE:
        blocks.append(Note(f"{title_of(result.method)} shows {CATALOGUE[result.method].meaning}."))
    if (measured := result.settings.get("units_measured", len(result.units))) < len(result.units):
        nouns = view_of(result.task).nouns(result)
        blocks.append(Note(f"It measured {measured:,} of the {len(result.units):,} {nouns}. The rest are shown as 0."))
    for name, check in result.targets[target].checks.items():
        if name in _DETAILS:
            blocks += _DETAILS[name](check, result, target)
    return blocks


def _challenge(check: Check, result: Explanation, target: int) -> list[Block]:
    if check["reason"] in ("too_few_units", "no_source"):
        return [Heading("The challenge"), Note("No search was made, since there was nothing to challenge.")]
    nouns = view_of(result.task).nouns(result)
    text = (
        f"The top {nouns} were really removed, and a search of {check['passes']} passes looked for others that do "
        "more. They pass with 80% of the best effect found, if nothing as strong is left faint. The search is short, "
        "so a better set may exist."
    )
    effect = {1: "Fall in score", -1: "Rise in score", 0: "Change in score"}[check["direction"]]
    rows = [
        ["The explanation's top", _named(result, check["top"]), check["effect"]],
        ["The best found", _named(result, check["best"]), check["best_effect"]],
    ]
    table = [] if check["share"] is None else [Table(["Removed", nouns.capitalize(), effect], rows)]
    return [Heading("The challenge"), Note(text), *table]


def _deletion(check: Check, result: Explanation, target: int) -> list[Block]:
    nouns = view_of(result.task).nouns(result)
    if "p_value" not in check:
        return [Heading("Deletion"), Note(f"There are not even two {nouns} that can be removed.")]
    finding = {
        "pass": f"The ranking as a whole beats random orders, which does not show that its top {nouns} are right.",
        "fail": "The ranking as a whole was not shown to beat random orders.",
        "inconclusive": f"Too few {nouns} matter here to tell the ranking from a random one.",
    }[check["verdict"]]
    how = (
        "each was removed alone, and the absolute changes were added" if check.get("absolute") else "they were removed"
    )
    text = (
        f"{finding} Of {check['units']:,} {nouns}, {how} from the highest-ranked down, then from the lowest up. The "
        f"mean gap between the curves is {number(check['gap'])}; a random order's is typically "
        f"±{number(check['random_gap'])} (one-sided permutation test, p = {check['p_value']:.3f})."
    )
    return [Heading("Deletion"), Note(text), deletion_chart(check, nouns, result.targets[target].score_kind)]


def _completeness(check: Check, *_: object) -> list[Block]:
    text = (
        f"The values sum to {number(check['sum'])}, and the score changes by {number(check['change'])} from the "
        f"baseline. They miss by {number(abs(check['miss']))}, and {number(check['allowed'])} is allowed."
    )
    if check["verdict"] == "fail":
        return [Heading("Completeness"), Note(text, "warning")]
    if check.get("by_construction"):
        text += " These values always add up, so that is no evidence for them."
    return [Heading("Completeness"), Note(text)]


def _randomisation(check: Check, *_: object) -> list[Block]:
    text = "Too few values differ for their ranking to be compared."
    if check["similarity"] is not None:
        finding = {
            "pass": "So the method depends on the weights, which does not show that it is right.",
            "fail": "From 0.7 up, the method says little about this model.",
            "inconclusive": "Noise would differ too, and removal did not show that these values are better than noise.",
        }[check["verdict"]]
        text = (
            f"With the weights scrambled, the ranking correlates with this one at {check['similarity']:.2f}. {finding}"
        )
    return [Heading("Weight randomisation"), Note(text)]


def _agreement(check: Check, *_: object) -> list[Block]:
    remarks = dict.fromkeys(check.get("agreeing", ()), "Agrees beyond chance")
    remarks |= dict.fromkeys(check.get("same_numbers", ()), "The same computation here")
    rows = [
        [title_of(name), value if value is None else f"{value:.2f}", remarks.get(name, "")]
        for name, value in check["correlations"].items()
    ]
    text = "Rank correlation with the quick methods. Methods can agree and be wrong, or differ where one is right."
    return [Heading("Agreement"), Note(text), Table(["Method", "Correlation", "Remark"], rows)]


_DETAILS: Mapping[str, Callable[[Check, Explanation, int], list[Block]]] = {
    "challenge": _challenge,
    "deletion": _deletion,
    "completeness": _completeness,
    "randomisation": _randomisation,
    "agreement": _agreement,
}
