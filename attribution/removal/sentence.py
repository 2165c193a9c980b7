"""The verdict in words that a newcomer can repeat. It is written once, and stored with the result."""

from collections.abc import Sequence
from itertools import groupby

from heedmap.attribution.problem import Outcome, Problem
from heedmap.attribution.removal.cache import removable_units
from heedmap.attribution.removal.contest import Finding
from heedmap.attribution.wording import enumerated

LONGEST_NAME = 100  # characters: a whole sentence of a document, as a rule
_STRONGEST = {1: "the strongest", 2: "the strongest two", 3: "the strongest three"}
_TEXTS = {"text": "first text", "text_pair": "second text"}


def sentence(problem: Problem, target: int, finding: Finding, outcome: Outcome | None) -> tuple[str, str]:
    """Its lead, which names what it is about, and the experiment. `outcome` is that of removing the top units."""
    explained, nouns = problem.targets[target], problem.nouns
    about = explained.about or f"“{explained.label}”"

    def named(units: Sequence[int]) -> str:
        """In reading order. A word that a question shares with its passage is told by its text, and then its turn."""
        names = problem.names or [unit.label for unit in problem.units]
        lists = []
        for kind, own in groupby(sorted(units), key=lambda unit: problem.units[unit].kind):
            text = [name if unit.kind == kind else "" for name, unit in zip(names, problem.units, strict=True)]
            elsewhere = {names[at] for at in removable_units(problem) if not text[at]}
            chosen = list(own)
            place = f" in the {_TEXTS.get(kind, kind)}" if elsewhere & {names[at] for at in chosen} else ""
            lists.append(enumerated(text, chosen, LONGEST_NAME) + place)
        return ", and ".join(lists)

    def experiment(units: str) -> str:
        if outcome is None:
            return f"It puts no {nouns} forward."
        opening = problem.removal.format(units)
        if outcome.holds and not outcome.clause:
            return f"{opening}{',' * (not opening.startswith('Without'))} it is still {outcome.text}."
        return f"{opening}, {outcome.clause or f'the model says {outcome.text}'}."

    shown, missed = experiment(named(finding.top)), named(finding.missed)
    misses = f"It misses {missed}. " if missed else ""
    # Evidence always changes the model's own prediction, so it is no evidence for a rival.
    subject = f"for {about}" if explained.is_predicted else f"against {about}"
    is_plain = explained.is_predicted and len(problem.targets) == 1 and not (outcome and outcome.clause)
    decide = "decide this" if is_plain else f"decide {'' if explained.is_predicted else 'against '}{about}"
    among = "" if finding.share is None else "of its top "  # only auto's search goes through all the units
    sources = problem.decision.reliance_on or f"the {nouns} given"
    return {
        "confirmed": (f"Confirmed evidence {subject}.", shown),
        "diffuse": (f"No few {among}{nouns} {decide}.", experiment(_STRONGEST.get(len(finding.top), ""))),
        "beaten": (f"Incomplete evidence {subject}.", f"{misses}{shown}"),
        "overlooked": (f"Incomplete evidence {subject}.", f"{misses}{shown}"),
        "backwards": (f"Misleading evidence {subject}.", f"{shown} The score moves the opposite way to what is shown."),
        "overstated": (
            f"Overstated evidence {subject}.",
            f"{shown} But {named(finding.overstated)} added little in any removal tried.",
        ),
        "nothing_moves": ("Not judged.", f"None of the removals tried moves the score of {about}."),
        "too_few_units": ("Not judged.", f"Too few {nouns} can be removed to test {about}."),
        "no_source": ("Not judged.", f"There is no source to test, since {about} does not rest on {sources}."),
    }[finding.reason]
