"""A batch's results as blocks, for the data set page and its report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from heedmap.app.figures.blocks import Block, Folded, Html, Note, Table
from heedmap.app.figures.dataset import feature_chart, head_chart, slice_chart, support_chart
from heedmap.app.report.document import document
from heedmap.app.report.spreadsheet import to_csv
from heedmap.app.views import findings as findings_view
from heedmap.app.views.inside import inner_blocks
from heedmap.app.views.registry import view_for
from heedmap.app.views.result import reading_section
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.wording import percent
from heedmap.models.batch.folder import SUCH_AS
from heedmap.models.batch.found import Finding, Group
from heedmap.models.batch.scoring import TALLIES, Tally
from heedmap.models.batch.summary import (
    CONFIDENT,
    FEWEST_INPUTS,
    LEVEL,
    MOST_SLICES,
    OUTCOME,
    Summary,
    measure,
    unread_in,
)
from heedmap.models.data.files.reading import REMARKS

MOST_FEATURES = 12
MOST_LISTED = 15
MOST_WARNINGS, MOST_CALLED_OUT = 20, 3
MOST_REPORTED_SLICES = 4
MOST_MEASURED = 100  # values of a slice that get every metric, which takes a pass over the inputs for each
MOST_CLASSES = 40  # in a confusion matrix
ATTRIBUTION_TITLE = "Where attribution falls"
_ABOUT_EXPLANATIONS = ("Leans most on", "Checks", "Verdict", "Warnings")  # columns, which a report has no room for
SUPPORT_TITLE = "Do the sources say it?"
STATUSES = ("supported", "unsupported", "contradicted", "not_checked")
SLICED = ("relying_unsupported", "arguments_in_no_source")
HEADLINES = {
    "relying_unsupported": "Sentences that rely on a source that does not say it",
    "resting_on_documents": "Sentences that rest on the documents",
    "arguments_in_no_source": "Tool arguments in no source",
}


def overview(summary: Summary) -> list[Block]:
    manifest, explained, predicted = summary.manifest, summary.explained, summary.predicted
    figures = {"Explained": f"{len(explained):,}" + f" of {len(predicted):,}" * (len(predicted) > len(explained))}
    figures |= {name: measure(summary.scoring, name, value) for name, value in summary.metrics().items()}
    figures |= headline_tallies(summary.tallies)
    if len(summary.marked) and summary.scoring.probabilities:
        figures["Confident and wrong"] = f"{summary.count('Confident and wrong'):,}"
    labelled = int(predicted["label"].notna().sum()) if summary.metrics() else 0
    sentence = f"{manifest['model']} on {manifest.get('source', 'these inputs')}"
    sentence += f", explained by {methods_of(summary)}. " if len(explained) else ". "
    if labelled:
        sentence += f"{labelled:,} inputs have a label. "
        if "Confident and wrong" in figures:
            sentence += f"Confident means at least {CONFIDENT:.0%} sure. "
        sentence += f"{summary.scoring.remark} "
    else:
        sentence += "No input has a label, so accuracy is unknown. "
    return [tiles(figures), Note(sentence + " ".join(manifest.get("notes", ()))), *_cautions(summary)]


def under_way(summary: Summary) -> list[Block]:
    """While a run goes on: its accuracy, and the wrong rows with the verdicts that they have so far."""
    wrong = summary.filtered("Wrong")
    caption = Note("The wrong inputs are explained first, and then those that the model is least sure of.")
    return [*overview(summary)[:2], *([*_worst(wrong), caption] if len(wrong) else [])]


def findings(summary: Summary) -> list[Block]:
    """For a report, where each has its first rows folded under it."""
    found = summary.findings
    shown = found.confirmed[: findings_view.MOST_SHOWN] if found else []
    return [findings_view.verdict(found), *_with_rows(summary, shown), *(findings_view.method(found) if found else ())]


def rows_of(summary: Summary, found: Finding | Group) -> pd.DataFrame:
    """Those that changed without a pattern come first, and wrong ones before right."""
    some = summary.keeping(pd.Index(found.rows))
    frame, changed = listing(some), found.changed if isinstance(found, Finding) else {}
    order = pd.DataFrame({"same": ~frame.index.isin(changed), "right": some.rows["correct"].ne(False)})
    if changed:
        frame.insert(list(frame).index("Prediction") + 1, "Without it", pd.Series(changed), allow_duplicates=True)
    return frame.loc[order.sort_values(["same", "right"], kind="stable").index]


def right_answer(row: pd.Series) -> str:
    """For a row that is opened on its task's page."""
    if not isinstance(row["label"], str):
        return ""
    answer = f"“{row['label']}”" if row["label"] else "that there is none"
    mark = "" if pd.isna(row["correct"]) else f", so this prediction is {'right' if row['correct'] else 'wrong'}"
    return f"Its right answer is {answer}{mark}."


def headline_tallies(found: Mapping[Tally, tuple[int, int]]) -> dict[str, str]:
    """Of a chat model's answers, by their titles."""
    shares = {one.name: percent(part / whole, counted=True) for one, (part, whole) in found.items()}
    if "resting_on_documents" in shares:
        shares.setdefault("relying_unsupported", "not checked")
    return {title: shares[name] for name, title in HEADLINES.items() if name in shares}


def tally_lines(found: Mapping[Tally, tuple[int, int]]) -> list[str]:
    """Each tally, with what its share is of."""
    lines = [
        f"{one.title}: {part:,} of {whole:,} {one.among.replace('_', ' ')} ({percent(part / whole, counted=True)})."
        for one, (part, whole) in found.items()
    ]
    return lines + ["Support: not checked."] * ("not checked" in headline_tallies(found).values())


def support(summary: Summary) -> list[Block]:
    """Nothing, unless some sentence was checked."""
    found = {one.name: counts for one, counts in summary.tallies.items()}
    if "supported" not in found:
        return []
    (relying, checked), (unchecked, every) = found["relying_unsupported"], found["not_checked"]
    lead = (
        f"Of the {checked:,} checked, {relying:,} {'sentence relies' if relying == 1 else 'sentences rely'} on a source"
    )
    lead += " that does not say it."
    statuses = {one.title: found[one.name][0] for one in TALLIES if one.name in STATUSES}
    rows = [
        [one.title, f"{part:,}", f"{whole:,} {one.among.replace('_', ' ')}", percent(part / whole, counted=True)]
        for one, (part, whole) in summary.tallies.items()
    ]
    model = (summary.manifest["defaults"] | summary.manifest["arguments"]).get("support")
    caption = f"Support is the judgement of the entailment model {model}, which can be wrong. "
    caption += f"{unchecked:,} of {every:,} sentences were not checked, and count in none of its shares." * bool(
        unchecked
    )
    return [
        Html(Markup("<p style='margin: 0'>{}</p>").format(lead)),
        support_chart(statuses),
        Table(["Finding", "Count", "Of", "Share"], rows),
        Note(caption),
    ]


def warning_lines(warnings: Mapping[str, int]) -> list[str]:
    """Remarks, which change nothing, come last."""
    ranked = sorted(warnings.items(), key=lambda pair: REMARKS in pair[0])
    lines = [f"{count:,} input{'s' * (count > 1)}: {text}" for text, count in ranked[:MOST_WARNINGS]]
    lines = [line.replace(f": {SUCH_AS}", f", {SUCH_AS.lower()}", 1) for line in lines]
    rest = len(ranked) - len(lines)
    return lines + [f"{rest:,} rarer warnings are in the table, beside their inputs."] * (rest > 0)


def tiles(figures: Mapping[str, str]) -> Html:
    tile = Markup('<div><div class="hm-label">{}</div><div class="hm-answer">{}</div></div>')
    inside = Markup().join(tile.format(name, value) for name, value in figures.items())
    return Html(Markup('<div style="display: flex; flex-wrap: wrap; gap: .6rem 2.8rem">{}</div>').format(inside))


def methods_of(summary: Summary) -> str:
    return ", ".join(title_of(method).lower() for method in summary.explained["method"].unique()) or "no method"


def leading_features(summary: Summary, ranking: str = "overall") -> list[Block]:
    features = summary.features(ranking).dropna(subset=ranking)
    if features.empty or not features[ranking].any():
        return [Note("None of these inputs has any attribution to rank.")]
    caption = f"The top {min(len(features), MOST_FEATURES)} of {len(features):,} {summary.nouns}"
    caption += f" over {len(summary.explained):,} inputs. This order is untested"
    caption += ", and favours what is frequent. " if ranking == "overall" else ". "
    if ranking == "where_present":
        caption += f"Those in fewer than {FEWEST_INPUTS} inputs are left out. "
    if summary.shares["share"].isna().any():
        caption += "Where one was not measured, that input does not count for it. "
    if summary.signed and summary.scoring.subject and not summary.manifest["arguments"]:
        caption += f"The score is that of {summary.scoring.subject}."
    chart = feature_chart(features.head(MOST_FEATURES), ranking, signed=summary.signed)
    return [chart, Note(caption)]


def sliced_features(summary: Summary, name: str, ranking: str = "overall") -> list[Block]:
    """Features are listed if they lead in any slice, so one that matters in a small slice alone still shows."""
    slices = summary.by_slice(name)
    ranked = {value: some.features(ranking)[ranking] for value, some in slices.items()}
    if not any(len(shares) for shares in ranked.values()):
        return [Note("None of these inputs has a value for this slice.")]
    places = pd.concat([shares.rank(ascending=False, method="first") for shares in ranked.values()], axis=1)
    leaders = places.min(axis=1).sort_values(kind="stable").index[:MOST_FEATURES]
    absent = 0.0 if ranking == "overall" else None
    shares = {value: column.reindex(leaders, fill_value=absent).astype(float) for value, column in ranked.items()}
    values = summary.slices.loc[summary.explained.index, name].nunique(dropna=False)
    rest = [Note(f"The {len(slices)} commonest of {values:,} values.")] if values > len(slices) else []
    return [slice_chart(shares, name, ranking), *rest]


def slice_listing(summary: Summary, name: str) -> pd.DataFrame:
    """Every value of a slice, worst first, indexed by that value."""
    scores, metrics = summary.slice_scores(name), list(summary.metrics())
    table = pd.DataFrame({"Value": scores.index, "Inputs": scores["inputs"]})
    if len(scores) <= MOST_MEASURED:
        for tally in (one for one in summary.tallies if one.name in SLICED):
            counts = (summary.in_slice(name, value).tallies.get(tally) for value in scores.index)
            table[tally.title] = [count[0] / count[1] if count else float("nan") for count in counts]
    if not metrics:
        return table.sort_values(list(table)[2:], ascending=False, kind="stable")
    if not scores["labelled"].equals(scores["inputs"]):
        table["Labelled"] = scores["labelled"]
    if "wrong" in scores:
        table["Wrong"] = scores["wrong"]
    table[metrics[0]] = scores["score"]
    table[f"{LEVEL:.0%} interval"] = [
        None if pd.isna(low) else " to ".join(measure(summary.scoring, metrics[0], end) for end in (low, high))
        for low, high in zip(scores["low"], scores["high"], strict=True)
    ]
    if len(scores) <= MOST_MEASURED and metrics[1:]:
        others = {value: summary.in_slice(name, value).metrics() for value in scores.index}
        measured = pd.DataFrame.from_dict(others, orient="index").reindex(columns=metrics[1:])
        table = table.join(measured.dropna(axis=1, how="all"))
    return table


def slice_caption(summary: Summary, table: pd.DataFrame) -> str:
    if not summary.metrics() and list(table)[2:]:
        return f"All {len(table):,} values, worst first."
    if not summary.metrics():
        return f"All {len(table):,} values, commonest first."
    return f"All {len(table):,} values, worst first. Where intervals overlap widely, the order may be chance."


def confusion(summary: Summary) -> tuple[pd.DataFrame, str]:
    """The matrix and its caption."""
    counts, caption = summary.confusion(), "Rows are labels, and columns are predictions."
    if max(counts.shape) > MOST_CLASSES:
        mistakes = summary.filtered("Wrong").confusion().reindex_like(counts).fillna(0)
        worst = [mistakes.sum(axis=axis).nlargest(MOST_CLASSES).index.sort_values() for axis in ("columns", "index")]
        counts = counts.loc[worst[0], worst[1]]
        caption += f" Only the {MOST_CLASSES} most often mistaken are shown."
    return counts, caption


def head_importance(summary: Summary) -> list[Block]:
    heads = summary.heads()
    if heads.empty:
        left_out = summary.manifest["heads"] == "none"
        reason = "the batch was run without it" if left_out else "the model has no heads, or the sample missed them"
        return [Note(f"These inputs have no head importance: {reason}.")]
    caption = (
        "How far the score would move with one head ablated, estimated from gradients and averaged in size over "
        f"{summary.head_values.index.nunique():,} of the {len(summary.explained):,} inputs."
    )
    return [head_chart(heads), Note(caption)]


def listing(summary: Summary) -> pd.DataFrame:
    """One row per input, with only the columns that say something, under titles for a reader."""
    rows = summary.rows
    checks = rows["verdict"].map({"pass": "passed", "fail": "failed", "inconclusive": "inconclusive"}).astype(object)
    failed = rows["failed_checks"][rows["failed_checks"].map(len, na_action="ignore").gt(0)]
    checks[failed.index] = [f"failed {', '.join(names)}" for names in failed]
    checks[rows["converged"].eq(False) & rows["verdict"].isna()] = "did not add up"
    shown = rows.assign(result=rows["correct"].map({True: "right", False: "wrong"}), checks=checks)
    shown["warnings"] = rows["warnings"].map(" ".join, na_action="ignore").replace("", None)
    titles = {"id": "Id", "input": "Input"} if summary.scoring.lists_input else {"id": "Id"}
    titles |= {"prediction": "Prediction", **summary.scoring.probabilities, "label": "Label", "result": "Result"}
    titles |= summary.scoring.listed
    titles |= {"absolute_error": "Absolute error", "leans_on": "Leans most on", "checks": "Checks"}
    titles |= {"summary": "Verdict", "warnings": "Warnings", "error": "Error"}
    kept = [name for name in titles if name in shown and shown[name].notna().any()]
    frame = shown[kept or ["id"]].rename(columns=titles)
    given = summary.given.rename(columns=lambda name: f"{name} (given)" if name in titles.values() else name)
    return pd.concat([frame, given], axis=1)


def listing_csv(summary: Summary) -> bytes:
    return csv_of(listing(summary))


def summary_report(summary: Summary, title: str | None = None) -> str:
    """One HTML file."""
    sections = [("", overview(summary))]
    sections += [(SUPPORT_TITLE, blocks)] if (blocks := support(summary)) else []
    sections += [(findings_view.TITLE, findings(summary))] if summary.scoring.predicts_alone else []
    if (found := summary.findings) and found.groups_searched:
        groups = [*_with_rows(summary, found.groups), findings_view.groups_caption(found)]
        sections.append((findings_view.GROUPS_TITLE, groups))
    sections.append((ATTRIBUTION_TITLE, [*verdicts(summary), *leading_features(summary)]))
    for name in list(summary.slices)[:MOST_REPORTED_SLICES]:
        scores = [] if name == OUTCOME else _slice_table(summary, name)
        sections.append((f"By slice: {name}", [*scores, *sliced_features(summary, name)]))
    counts, caption = confusion(summary)
    if not counts.empty:
        rows = [[label, *row] for label, row in zip(counts.index, counts.to_numpy().tolist(), strict=True)]
        sections.append(("Confusion matrix", [Table(["Label", *counts], rows), Note(caption)]))
    if not summary.head_values.empty:
        sections.append(("Attention heads", head_importance(summary)))
    if summary.patching:
        sections.append(("Patching", inner_blocks(summary.patching)))
    sliced = [one.title for one in summary.tallies if one.name in SLICED]
    for name in (*sliced, "Confident and wrong", "Failed its checks", "Not explained"):
        if len(some := summary.filtered(name)):
            sections.append((name, _worst(some)))
    if reading := reading_section(summary.manifest.get("reading")):
        sections.append(("", reading))
    return document(title or f"{summary.manifest['model']} over a data set", sections)


def table_of(frame: pd.DataFrame) -> Table:
    return Table(list(frame), _cells(frame))


def csv_of(frame: pd.DataFrame) -> bytes:
    return to_csv(list(frame), _cells(frame))


def _cautions(summary: Summary) -> list[Block]:
    notes: list[Block] = []
    if not summary.manifest["finished"]:
        notes.append(Note("This batch is not finished. Run the same command again to complete it.", "warning"))
    if unread := unread_in(summary.manifest, len(summary)):
        notes.append(Note(unread, "warning"))
    if errors := summary.rows["error"].count():
        text = f"{errors:,} of {len(summary):,} inputs could not be explained."
        text += " The predictions that they have still count." * bool(summary.predicted["error"].count())
        notes.append(Note(text, "warning"))
    lines = warning_lines(summary.warnings)
    for place, line in enumerate(lines):  # a wall of call-outs would push the results out of sight
        notes.append(Note(line, "warning" if place < MOST_CALLED_OUT and REMARKS not in line else "plain"))
    if summary.has_more_fields:
        notes.append(Note(f"Only the inputs' first {MOST_SLICES} further fields are slices here.", "remark"))
    return notes


def verdicts(summary: Summary) -> list[Block]:
    """How far the explanations themselves can be trusted."""
    notes: list[Block] = []
    counts, flawed = summary.explained["verdict"].value_counts(), summary.count("Failed its checks")
    passed, failed, unclear = (int(counts.get(verdict, 0)) for verdict in ("pass", "fail", "inconclusive"))
    if checked := passed + failed + unclear:
        text = f"Of {checked:,} explanations tested on the model, {passed:,} passed, {failed:,} failed and "
        text += f"{unclear:,} stayed inconclusive."
        if flawed > failed:
            text += f" Another check went against {flawed - failed:,} of those that did not fail."
        tone = view_for(summary.manifest["task"]).tone("pass", "confirmed")
        notes.append(Note(text, tone if passed == checked and not flawed else "remark"))
    elif flawed:
        notes.append(Note(f"{flawed:,} explanations did not add up to the change in score.", "warning"))
    return notes


def _slice_table(summary: Summary, name: str) -> list[Block]:
    table = slice_listing(summary, name)
    for metric in table.select_dtypes("float"):
        table[metric] = table[metric].map(partial(measure, summary.scoring, metric), na_action="ignore")
    return [table_of(table), Note(slice_caption(summary, table))]


def _with_rows(summary: Summary, found: Sequence[Finding | Group]) -> list[Block]:
    brief = (rows_of(summary, one).drop(columns=list(_ABOUT_EXPLANATIONS), errors="ignore") for one in found)
    rows = (Folded("Its rows", _first_rows(summary, frame)) for frame in brief)
    return [block for pair in zip(map(findings_view.statement, found), rows, strict=True) for block in pair]


def _worst(summary: Summary) -> list[Block]:
    order = summary.rows["confidence"].sort_values(ascending=False, kind="stable").index
    ordered = ", most confident first" * bool(summary.scoring.probabilities)
    return _first_rows(summary, listing(summary).loc[order], ordered)


def _first_rows(summary: Summary, rows: pd.DataFrame, ordered: str = "") -> list[Block]:
    frame = rows.head(MOST_LISTED).astype(object)
    for column in set(summary.scoring.probabilities.values()) & set(frame):
        frame[column] = frame[column].map(percent, na_action="ignore")
    rest = [Note(f"The first {len(frame)} of {len(rows):,}{ordered}.")] * (len(rows) > len(frame))
    return [table_of(frame), *rest]


def _cells(frame: pd.DataFrame) -> list[list[Any]]:
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
