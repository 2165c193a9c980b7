"""The experiments that a result carries, in words and pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from markupsafe import Markup

from heedmap.app.figures.blocks import Block, Heading, Headline, Html, Note, Table, number
from heedmap.app.figures.theme import one_line
from heedmap.app.views.base import LONGEST_NAME
from heedmap.app.views.registry import view_of
from heedmap.attribution.catalogue import METHODS, title_of
from heedmap.attribution.explanation import Explanation, frozen
from heedmap.attribution.verdicts import UNJUDGED, standing

VERDICTS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
GRADES = {
    "confirmed": "Confirmed",
    "diffuse": "Not decisive",
    "backwards": "Misleading",
    "overstated": "Overstated",
    **dict.fromkeys(("beaten", "overlooked"), "Incomplete"),
    **dict.fromkeys(("many_alike", "in_reserve"), "Partly confirmed"),
    **dict.fromkeys(UNJUDGED, "Not judged"),
}
SETS = {"sufficient": "Enough on its own (sufficient set)", "necessary": "Needed (necessary set)"}


def comparison(result: Explanation, target: int) -> list[Block]:
    """The methods ranked by the challenge, and then the values of each."""
    rows = _ranked(result, target)
    if "shares" in rows[0]:
        blocks: list[Block] = [comparison_sentence(result, target), _challenge_table(rows, target)]
    else:
        blocks = _ranked_by_deletion(rows, target)
    blocks += [Note(reason, "remark") for reason in result.experiments.get("not_compared", ())]
    for row in rows:
        other = _with_values(result, row, row["method"], row["signed"])
        blocks += [Heading(title_of(row["method"])), *_warnings(row), *view_of(other).compared(target)]
    return blocks


def comparison_sentence(result: Explanation, target: int) -> Note:
    rows = _ranked(result, target)
    subject = "this input" if len(result.targets) == 1 else f"“{one_line(result.targets[target].label, LONGEST_NAME)}”"
    first, verdict = title_of(rows[0]["method"]), rows[0]["verdicts"][target]
    passed = sum(row["verdicts"][target] == "pass" for row in rows)
    sentence = f"{passed} of {len(rows)} methods pass the challenge on {subject}, and {first} ranks first."
    if not passed:
        sentence = f"No method passes the challenge on {subject}. {first} comes closest."
    if rows[0]["reasons"][target] in UNJUDGED:
        sentence = f"The challenge could not judge any method on {subject}."
    return Note(sentence, view_of(result).tone(verdict, rows[0]["reasons"][target]))


def baselines(result: Explanation, target: int) -> list[Block]:
    """One method's values from each baseline."""
    rows = result.experiments["baselines"]
    method, signed = rows[0].get("method", result.method), rows[0].get("signed", result.signed)
    table = [[row["baseline"], row["meaning"], row["correlations"][target]] for row in rows]
    blocks: list[Block] = [
        Note(f"{title_of(method)} from each baseline. The lower the correlation, the more the choice matters."),
        Table(["Baseline", "What it is", "Rank correlation with the chosen baseline"], table),
    ]
    for row in rows:
        other = _with_values(result, row, method, signed)
        blocks += [Heading(f"From {row['meaning']}"), *_warnings(row), *view_of(other).compared(target)]
    return blocks


def brief(result: Explanation) -> list[Block]:
    """The small sets of units that are enough for the prediction, and that it needs."""
    view = view_of(result)
    keeps, changes = view.holding()
    enough, needed = (result.experiments["brief"][name] for name in ("sufficient", "necessary"))
    return [
        *own_output_notes(result),
        Heading(SETS["sufficient"]),
        *_found(result, enough, f"alone {keeps}", "Even with everything removed, the model gives"),
        Heading(SETS["necessary"]),
        *_found(result, needed, f"when removed, {changes}", "There is no change to undo; as it is, the model gives"),
    ]


def own_output_notes(result: Explanation) -> list[Note]:
    """For an experiment that has the model write again, which would otherwise be read against the given output."""
    text = "These sets are about what the model gives by itself, and not about the output that it was given."
    return [Note(text, "remark")] if result.prediction.get("forced") and "against" not in result.inputs else []


@dataclass(frozen=True, eq=False)
class Panel:
    """One side of a What if."""

    title: str
    result: Explanation
    target: int
    headline: Headline | None = None  # in place of the result's own
    score: float | None = None  # in place of the target's own
    painted: bool = True

    def blocks(self) -> list[Block]:
        view = view_of(self.result)
        score = self.result.targets[self.target].score if self.score is None else self.score
        blocks: list[Block] = [
            Heading(self.title),
            self.headline or view.headline(),
            Note(f"Score {number(score)}: {view.explained(self.target)}."),
        ]
        if self.painted:
            blocks += [Note(warning, "warning") for warning in self.result.warnings]
            blocks += view.evidence(self.target)
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = replace(self.result, attention=()).to_dict()
        return {**vars(self), "result": result, "headline": self.headline and asdict(self.headline)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Panel":
        headline = data["headline"] and Headline(**data["headline"])
        return cls(**{**data, "result": Explanation.from_dict(data["result"]), "headline": headline})


@dataclass(frozen=True, eq=False)
class BeforeAndAfter:
    """A What if, as a page shows it and a report keeps it."""

    change: str  # what was done, in a sentence
    before: Panel
    after: Panel
    caption: str = ""

    def blocks(self) -> list[Block]:
        """One side under the other, since a report has no controls beside it to say what was changed."""
        sides = [*self.before.blocks(), *self.after.blocks()]
        return [Heading("What if"), Note(self.change, "remark"), *sides, Note(self.caption)]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "before": self.before.to_dict(), "after": self.after.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "BeforeAndAfter":
        return cls(data["change"], Panel.from_dict(data["before"]), Panel.from_dict(data["after"]), data["caption"])


def _ranked(result: Explanation, target: int) -> list[Mapping[str, Any]]:
    return sorted(result.experiments["comparison"], key=lambda row: standing(row, [target]), reverse=True)


def _challenge_table(rows: Sequence[Mapping[str, Any]], target: int) -> Table:
    table = [
        [
            title_of(row["method"]),
            GRADES[row["reasons"][target]],
            None if row["shares"][target] is None else f"{row['shares'][target]:.0%}",
            f"{number(row['seconds'])} s" if row["method"] in METHODS else None,  # the user's were made elsewhere
        ]
        for row in rows
    ]
    columns = ["Method", "Verdict", "Share of the best effect found", "Time"]
    if "challenges" in rows[0]:  # release 0.1 kept no outcomes
        columns.insert(2, "Outcome")
        for line, check in zip(table, (row["challenges"][target] for row in rows), strict=True):
            line.insert(2, check["summary"].removeprefix(check["lead"]).strip())
    return Table(columns, table)


def _ranked_by_deletion(rows: Sequence[Mapping[str, Any]], target: int) -> list[Block]:
    """For a comparison that was saved without the challenge."""
    table = [
        [title_of(row["method"]), row["gaps"][target], VERDICTS[row["verdicts"][target]], f"{number(row['seconds'])} s"]
        for row in rows
    ]
    note = Note("Ranked by the deletion test, which judges a whole ranking and not its top units.")
    return [note, Table(["Method", "Gap", "Deletion test", "Time"], table)]


def _with_values(result: Explanation, row: Mapping[str, Any], method: str, signed: bool) -> Explanation:
    blank: dict[str, Any] = {"part_values": None, "standard_error": None, "baseline_score": None, "converged": None}
    # Release 0.1 kept neither a row's checks nor its unmeasured units, which are known only for the result's method.
    checks = [{"challenge": check} for check in row.get("challenges", ())] or [{}] * len(result.targets)
    unmeasured = row.get("unmeasured", result.targets[0].unmeasured if method == result.method else ())
    targets = [
        replace(target, values=frozen(values), checks=own, found=None, unmeasured=unmeasured, **blank)
        for target, values, own in zip(result.targets, row["values"], checks, strict=True)
    ]
    return replace(result, method=method, targets=targets, settings={**result.settings, "signed": signed})


def _warnings(row: Mapping[str, Any]) -> list[Block]:
    return [Note(warning, "warning") for warning in row["warnings"]]


def _found(result: Explanation, found: Mapping[str, Any] | None, effect: str, if_empty: str) -> list[Block]:
    if found is None:
        return [Note(f"No small set was found that, {effect}.".replace(", alone", " alone"), "inconclusive")]
    if not found["units"]:
        return [Note(f"{if_empty} {found['prediction']}.", "inconclusive")]
    grouped = len(found["labels"]) != len(found["units"])
    labels = found["labels"] if grouped else [view_of(result).unit_name(unit) for unit in found["units"]]
    items = Markup().join(Markup('<li dir="auto">{}</li>').format(text) for text in labels)
    share = f"This set, {len(labels)} of {found['among']:,}, {effect}"
    return [
        Html(Markup('<ul class="hm-chips">{}</ul>').format(items)),
        Note(f"{share}. Rerun that way, the model gives {found['prediction']}."),
    ]
