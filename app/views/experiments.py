"""The experiments that a result carries, in words and pictures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from heedmap.app.figures.blocks import Block, Heading, Html, Note, Table
from heedmap.app.figures.markup import number
from heedmap.app.views.base import view_of
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.explanation import Explanation, frozen

VERDICTS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}


def comparison(result: Explanation, target: int) -> list[Block]:
    view = view_of(result.task)
    rows = sorted(result.experiments["comparison"], key=lambda row: -row["gaps"][target])
    best, verdict = title_of(rows[0]["method"]), rows[0]["verdicts"][target]
    sentences = {
        "pass": f"{best} is best on this input: its ranking opens the widest gap in the deletion test.",
        "fail": f"No method beats random orders on this input. {best} comes closest.",
        "inconclusive": f"{best} has the widest gap, but too few {view.nouns(result)} count here to name a best.",
    }
    table = [
        [title_of(row["method"]), row["gaps"][target], VERDICTS[row["verdicts"][target]], f"{number(row['seconds'])} s"]
        for row in rows
    ]
    blocks: list[Block] = [Note(sentences[verdict], verdict), Table(["Method", "Gap", "Deletion test", "Time"], table)]
    for row in rows:
        other = _with_values(result, row, row["method"], row["signed"])
        blocks += [Heading(title_of(row["method"])), *_warnings(row), *view.compared(other, target)]
    return blocks


def baselines(result: Explanation, target: int) -> list[Block]:
    rows = result.experiments["baselines"]
    table = [[row["baseline"], row["meaning"], row["correlations"][target]] for row in rows]
    blocks: list[Block] = [
        Note(f"{title_of(result.method)} from each baseline. The lower the correlation, the more the choice matters."),
        Table(["Baseline", "What it is", "Rank correlation with this result"], table),
    ]
    for row in rows:
        other = _with_values(result, row, result.method, result.signed)
        blocks += [Heading(f"From {row['meaning']}"), *_warnings(row), *view_of(result.task).compared(other, target)]
    return blocks


def brief(result: Explanation) -> list[Block]:
    view = view_of(result.task)
    keeps, changes = view.holding(result)
    enough, needed = (result.experiments["brief"][name] for name in ("sufficient", "necessary"))
    return [
        Heading("Enough on its own"),
        *_found(result, enough, f"alone {keeps}", "Even with everything removed, the model gives"),
        Heading("Cannot be spared"),
        *_found(result, needed, f"when removed, {changes}", "There is no change to undo; as it is, the model gives"),
    ]


def _found(result: Explanation, found: Mapping[str, Any] | None, effect: str, if_empty: str) -> list[Block]:
    if found is None:
        return [Note(f"No small set was found that, {effect}.".replace(", alone", " alone"), "inconclusive")]
    if not found["units"]:
        return [Note(f"{if_empty} {found['prediction']}.", "inconclusive")]
    grouped = len(found["labels"]) != len(found["units"])
    labels = found["labels"] if grouped else [view_of(result.task).unit_name(result, unit) for unit in found["units"]]
    items = Markup().join(Markup('<li dir="auto">{}</li>').format(text) for text in labels)
    share = f"This set, {len(labels)} of {found['among']:,}, {effect}"
    return [
        Html(Markup('<ul class="hm-chips">{}</ul>').format(items)),
        Note(f"{share}. Rerun that way, the model gives {found['prediction']}."),
    ]


def _warnings(row: Mapping[str, Any]) -> list[Block]:
    return [Note(warning, "warning") for warning in row["warnings"]]


def _with_values(result: Explanation, row: Mapping[str, Any], method: str, signed: bool) -> Explanation:
    blank: dict[str, Any] = {"part_values": None, "standard_error": None, "baseline_score": None, "converged": None}
    targets = [
        replace(target, values=frozen(values), checks={}, **blank)
        for target, values in zip(result.targets, row["values"], strict=True)
    ]
    return replace(result, method=method, targets=targets, settings={**result.settings, "signed": signed})
