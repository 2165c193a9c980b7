"""An explanation's checks in words: one sentence, and the details beneath it."""

from collections.abc import Callable, Mapping
from typing import Any

from heedmap.app.figures.blocks import Block, Heading, Note, Table, Tone
from heedmap.app.figures.deletion import deletion_chart
from heedmap.app.figures.markup import number
from heedmap.app.views.base import view_of
from heedmap.attribution.catalogue import CATALOGUE, title_of
from heedmap.attribution.explanation import Explanation

Check = Mapping[str, Any]

FROM_BASELINE = ("integrated_gradients", "occlusion", "shapley")

_CLAUSES = {
    "deletion": {
        "pass": "removing its top {nouns} moves the score more than random removal does",
        "fail": "removing its top {nouns} moves the score no more than random removal could",
        "inconclusive": "too few {nouns} count here for a deletion test",
    },
    "completeness": {"pass": "its values add up", "fail": "its values do not add up"},
    "randomisation": {
        "pass": "it depends on the model's weights",
        "fail": "it barely changes when the model's weights are scrambled",
        "inconclusive": "too few {nouns} differ to test it on scrambled weights",
    },
    "agreement": {
        "pass": "another method agrees",
        "fail": "the other methods disagree",
        "inconclusive": "no other method clearly agrees",
    },
}


def what_was_explained(result: Explanation, target: int) -> str:
    subject = view_of(result.task).explained(result, target)
    against = f", compared with {result.settings.get('baseline_name')}" if result.method in FROM_BASELINE else ""
    return f"{title_of(result.method)} for {subject}{against}"


def verdict_sentence(result: Explanation, target: int) -> Note:
    """What was explained, against what, and how it fared. The worst news comes first and sets the tone."""
    checks = {name: check["verdict"] for name, check in result.targets[target].checks.items() if name in _CLAUSES}
    opening = what_was_explained(result, target)
    if not checks:
        return Note(f"{opening}. It has not been checked on the model.")
    tones: tuple[Tone, ...] = ("fail", "inconclusive", "pass")
    nouns = view_of(result.task).nouns(result)
    groups = [
        _listed([_CLAUSES[name][tone].format(nouns=nouns) for name, verdict in checks.items() if verdict == tone])
        for tone in tones
    ]
    bad, good = "; ".join(filter(None, groups[:2])), groups[2]
    worst = next(tone for tone in tones if tone in checks.values())
    return Note(f"{opening}: {', though '.join(filter(None, (bad, good)))}.", worst)


def check_details(result: Explanation, target: int) -> list[Block]:
    blocks: list[Block] = []
    if result.method in CATALOGUE:
        blocks.append(Note(f"{title_of(result.method)} shows {CATALOGUE[result.method].meaning}."))
    for name, check in result.targets[target].checks.items():
        if name in _DETAILS:
            blocks += _DETAILS[name](check, result, target)
    return blocks


def _deletion(check: Check, result: Explanation, target: int) -> list[Block]:
    nouns = view_of(result.task).nouns(result)
    if "p_value" not in check:
        return [Heading("Deletion"), Note(f"There are not even two {nouns} that can be removed.", "inconclusive")]
    text = (
        f"Of {check['units']:,} {nouns}, the highest-ranked were removed first, then the lowest-ranked, and the model "
        f"was rerun. The mean gap between the curves is {number(check['gap'])}; a random order's is typically "
        f"±{number(check['random_gap'])}. A one-sided permutation test gives p = {check['p_value']:.3f}, and 0.05 or "
        "less passes."
    )
    if check["verdict"] == "inconclusive":
        text += f" With so few {nouns} that matter, random orders hit on the same top one too often to tell."
    chart = deletion_chart(check, nouns, result.targets[target].score_kind)
    return [Heading("Deletion"), Note(text, check["verdict"]), chart]


def _completeness(check: Check, *_: object) -> list[Block]:
    text = (
        f"The values sum to {number(check['sum'])}, and the score changes by {number(check['change'])} from the "
        f"baseline. They miss by {number(abs(check['miss']))}, and {number(check['allowed'])} is allowed."
    )
    return [Heading("Completeness"), Note(text, check["verdict"])]


def _randomisation(check: Check, *_: object) -> list[Block]:
    text = "Too few values differ for their ranking to be compared."
    if check["similarity"] is not None:
        copies = "a copy" if check["models"] == 1 else f"{check['models']} copies"
        text = (
            f"On {copies} of the model with random weights, the method's ranking has a correlation of "
            f"{check['similarity']:.2f} with this one. From 0.7 up, it would say little about the model."
        )
    return [Heading("Weight randomisation"), Note(text, check["verdict"])]


def _agreement(check: Check, *_: object) -> list[Block]:
    text = (
        "Rank correlation with other methods; 0.3 with any of them passes. Methods do differ, so trust deletion more."
    )
    rows = [
        [title_of(name), value if value is None else f"{value:.2f}"] for name, value in check["correlations"].items()
    ]
    return [Heading("Agreement"), Note(text, check["verdict"]), Table(["Method", "Correlation"], rows)]


def _listed(clauses: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(clauses[:-1]), *clauses[-1:])))


_DETAILS: Mapping[str, Callable[[Check, Explanation, int], list[Block]]] = {
    "deletion": _deletion,
    "completeness": _completeness,
    "randomisation": _randomisation,
    "agreement": _agreement,
}
