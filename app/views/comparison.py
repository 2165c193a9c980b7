"""Two runs over the same inputs as blocks, for the data set page, the report and the terminal."""

import pandas as pd

from heedmap.app.figures.blocks import Block, Note
from heedmap.app.figures.dataset import change_chart, correlation_chart, head_names
from heedmap.app.report.document import document
from heedmap.app.views.dataset import MOST_FEATURES, MOST_LISTED, csv_of, methods_of, table_of, tiles
from heedmap.attribution.wording import percent
from heedmap.models.batch.compare import Comparison
from heedmap.models.batch.summary import measure

FILTERS = {
    "All": lambda rows: pd.Series(True, rows.index),
    "Flipped": lambda rows: rows["flipped"],
    "Fixed in B": lambda rows: rows["correct_a"].eq(False) & rows["correct_b"].eq(True),
    "Broken in B": lambda rows: rows["correct_a"].eq(True) & rows["correct_b"].eq(False),
}
CORRELATION = "Rank correlation"


def overview(comparison: Comparison) -> list[Block]:
    return [tiles(_figures(comparison)), Note(_runs(comparison)), *(Note(note, "remark") for note in comparison.notes)]


def rankings(comparison: Comparison) -> list[Block]:
    if (correlations := comparison.rows["rank_correlation"].dropna()).empty:
        return [Note("No input has the same units ranked in both runs, so there is no ranking to compare.")]
    have_signs = all(summary.signed for summary in comparison.summaries)
    ranked = "values" if have_signs else "sizes, since a method has no signs"
    caption = f"Spearman's correlation of each input's two sets of {ranked}. At 1, the ranking did not move."
    if not comparison.flipped.empty:
        caption += " Where the prediction flipped, each run explains its own."
    return [correlation_chart(correlations), Note(caption)]


def units(comparison: Comparison) -> list[Block]:
    changed = comparison.units[comparison.units["change"] != 0]
    nouns = comparison.summaries[0].scoring.nouns
    if comparison.units.empty:
        return [Note("The runs have no units in common.")]
    if changed.empty:
        return [Note(f"The two runs give all {nouns} the same share.")]
    top = changed.head(MOST_FEATURES)
    chart = change_chart(list(top.index), top, "mean share of attribution", ".1~%")
    return [chart, Note(f"The {len(top)} of {len(comparison.units):,} {nouns} whose share changed most.")]


def heads(comparison: Comparison) -> list[Block]:
    if comparison.heads.empty:
        return [Note("There are no heads to compare: a run did not measure them, or the models' heads differ.")]
    if not comparison.heads["change"].any():
        return [Note("Every head is as important in one run as in the other.")]
    top = comparison.heads.head(MOST_FEATURES)
    caption = (
        f"The {len(top)} of {len(comparison.heads):,} heads whose importance changed most. Heads are paired by their "
        "place, which says little for two models that were trained apart."
    )
    return [change_chart(head_names(top), top, "change in score without the head", ".2~g"), Note(caption)]


def listing(comparison: Comparison, kind: str = "All") -> pd.DataFrame:
    """One row per input, with only the columns that say something, under titles for a reader."""
    rows = comparison.rows
    change = pd.Series(None, rows.index, object)
    for name, word in (("Flipped", "flipped"), ("Fixed in B", "fixed"), ("Broken in B", "broken")):
        change[FILTERS[name](rows)] = word
    titles = {"id": "Id", "input": "Input"} if comparison.summaries[0].scoring.lists_input else {"id": "Id"}
    titles |= {"prediction_a": "Prediction in A", "prediction_b": "Prediction in B", "label": "Label"}
    titles |= {
        "change": "Change",
        "rank_correlation": CORRELATION,
        "leans_on_a": "A leans on",
        "leans_on_b": "B leans on",
        "warnings_a": "Warnings in A",
        "warnings_b": "Warnings in B",
    }
    warnings = {name: rows[name].map(" ".join).replace("", None) for name in ("warnings_a", "warnings_b")}
    shown = rows.assign(change=change, **warnings)[list(titles)].dropna(axis=1, how="all")
    return shown[FILTERS[kind](rows)].rename(columns=titles)


def listing_csv(comparison: Comparison) -> bytes:
    return csv_of(listing(comparison))


def comparison_report(comparison: Comparison) -> str:
    """One HTML file."""
    frame = listing(comparison).head(MOST_LISTED)
    order = f"{len(frame)} of {len(comparison.rows):,}: flipped predictions first, then by how far the ranking moved."
    sections: list[tuple[str, list[Block]]] = [
        ("", overview(comparison)),
        ("The inputs that changed most", [table_of(frame), Note(order)]),
        ("How far rankings moved", rankings(comparison)),
        ("What changed most", units(comparison)),
        ("Attention heads", heads(comparison)),
    ]
    return document("Two runs compared", sections)


def comparison_text(comparison: Comparison, most: int = 5) -> list[str]:
    """For a terminal."""
    lines = [_runs(comparison), *(f"{name}: {value}" for name, value in _figures(comparison).items())]
    moved = comparison.rows.dropna(subset="rank_correlation").nsmallest(most, "rank_correlation")
    features, changed = (frame[frame["change"] != 0].head(most) for frame in (comparison.units, comparison.heads))
    lists = {
        "Flipped": [
            f"{row.id}: {row.prediction_a} → {row.prediction_b}" for row in comparison.flipped.head(most).itertuples()
        ],
        "Rankings that moved most": [
            f"{row.id}: correlation {row.rank_correlation:.2f}"
            for row in moved.itertuples()
            if round(row.rank_correlation, 2) < 1
        ],
        "Shares that changed most": [
            f"{name}: {percent(row.a, counted=True)} → {percent(row.b, counted=True)}"
            for name, row in features.iterrows()
        ],
        "Heads that changed most": [
            f"{name}: {row.a:.3g} → {row.b:.3g}"
            for name, row in zip(head_names(changed), changed.itertuples(), strict=True)
        ],
    }
    for title, entries in lists.items():
        if entries:
            lines += ["", title, *(f"  {' '.join(entry.split())}" for entry in entries)]
    return [*lines, *(f"Note: {note}" for note in comparison.notes)]


def _figures(comparison: Comparison) -> dict[str, str]:
    """The headline figures, by name."""
    rows, (first, second) = comparison.rows, comparison.summaries
    told = {"Compared": f"{len(rows):,}", "Flipped": f"{len(comparison.flipped):,}"}
    if rows[["correct_a", "correct_b"]].notna().all(axis=1).any():
        told |= {name: f"{FILTERS[name](rows).sum():,}" for name in ("Fixed in B", "Broken in B")}
    after = second.metrics()
    for name, value in first.metrics().items():
        if name in after:
            told[name] = f"{measure(first.scoring, name, value)} → {measure(second.scoring, name, after[name])}"
    if rows["rank_correlation"].notna().any():
        told["Median rank correlation"] = f"{rows['rank_correlation'].median():.2f}"
    return told


def _runs(comparison: Comparison) -> str:
    return " ".join(
        f"{side} is {summary.manifest['model']}, explained by {methods_of(summary)}."
        for side, summary in zip("AB", comparison.summaries, strict=True)
    )
