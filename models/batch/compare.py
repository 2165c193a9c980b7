"""Two batches over the same inputs: what flipped, and what the explanations say differently."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy  # loads scipy.stats, which takes a second, only when it is used

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.options import OPTIONS
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.summary import Summary
from heedmap.models.core.registry import task_named

_SIDES = ("a", "b")
_SIDED_COLUMNS = ("position", "prediction", "confidence", "correct", "leans_on", "warnings")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Runs A and B, over the inputs that both explained.

    Attributes:
        rows: One for each input, flipped predictions first and then by how far the ranking moved. Besides `id`,
            `input` and `label` it has `flipped`, `rank_correlation`, and for each side (`_a`, `_b`) the `position`,
            `prediction`, `confidence`, `correct`, `leans_on` and `warnings`.
        units: By feature, its mean share of an input's attribution in `a` and in `b`, largest `change` first.
        heads: By `maps`, `layer` and `head`, its importance in `a` and in `b`, largest `change` first.
        notes: How the runs' settings differ, and what was left out.
    """

    batches: tuple[Batch, Batch]
    summaries: tuple[Summary, Summary]  # of the compared inputs alone
    rows: pd.DataFrame
    units: pd.DataFrame
    heads: pd.DataFrame
    notes: Sequence[str]

    @property
    def flipped(self) -> pd.DataFrame:
        """The rows whose prediction differs."""
        return self.rows[self.rows["flipped"]]

    def explanations(self, row: int) -> tuple[Explanation, Explanation]:
        """Both runs' explanations of one input, as in `before, after = comparison.explanations(0)`.

        Args:
            row: Its place among `rows`, counted from 0.
        """
        require_whole("row", row, 0, len(self.rows) - 1)
        positions = self.rows.loc[row, ["position_a", "position_b"]]
        first, second = (batch.explanation(int(at)) for batch, at in zip(self.batches, positions, strict=True))
        return first, second

    def __repr__(self) -> str:
        first, second = (batch.manifest["model"] for batch in self.batches)
        return f"<Comparison of {first} and {second}: {len(self.flipped):,} of {len(self.rows):,} predictions flipped>"


def compare(a: Batch | str | os.PathLike[str], b: Batch | str | os.PathLike[str]) -> Comparison:
    """Compare two runs of `heedmap.batch` over the same inputs: what flipped, and how the explanations moved.

        comparison = heedmap.compare("before", "after")
        comparison.flipped[["id", "prediction_a", "prediction_b"]]

    Inputs are paired by their content, so their order need not agree. No model is loaded.

    Args:
        a: The first run, as its folder or as what `heedmap.batch` returned.
        b: The second. It may differ in model, method or settings.
    """
    batches = _opened(a), _opened(b)
    if len(tasks := dict.fromkeys(batch.manifest["task"] for batch in batches)) > 1:
        raise InputError(f"These are runs of a {' and a '.join(tasks)} model. Compare two runs over the same inputs.")
    whole = [Summary.of(batch) for batch in batches]
    pairs = _paired(batches, whole)
    if pairs.empty:
        raise InputError("No input was explained in both of these runs. Run both over the same inputs.")
    first, second = (summary.keeping(pd.Index(pairs[side])) for summary, side in zip(whole, _SIDES, strict=True))
    sides = [first.rows.loc[pairs["a"]].reset_index(), second.rows.loc[pairs["b"]].reset_index()]
    levels = [_levels(batch, pairs[side]) for batch, side in zip(batches, _SIDES, strict=True)]
    unlike = {row: both for row, both in enumerate(zip(*levels, strict=True)) if both[0] != both[1]}
    rows = sides[0][["id", "input", "label"]].assign(
        flipped=sides[0]["prediction"] != sides[1]["prediction"],
        rank_correlation=_rank_correlations(batches, pairs, unlike),
        **{f"{name}_{side}": frame[name] for name in _SIDED_COLUMNS for side, frame in zip(_SIDES, sides, strict=True)},
    )
    rows = rows.sort_values(["flipped", "rank_correlation"], ascending=[False, True], kind="stable", ignore_index=True)
    alike = pairs.drop(index=list(unlike))
    shares = (run.keeping(pd.Index(alike[side])).features()["overall"] for run, side in zip(whole, _SIDES, strict=True))
    units = _changes(*shares).rename_axis("feature")
    notes = _notes(whole, len(pairs), sides)
    if unlike:
        in_a, in_b = next(iter(unlike.values()))
        notes.append(
            f"Run A gives values to {in_a} and run B to {in_b}, so only the predictions of {len(unlike):,} inputs are "
            "compared. To compare their rankings, run both with the same units."
        )
    return Comparison(batches, (first, second), rows, units, _head_changes(first, second, pairs), notes)


def _opened(run: object) -> Batch:
    if isinstance(run, Batch):
        return run
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"compare takes two batches or their folders, not {type(run).__name__}.")
    return Batch.open(Path(run))


def _paired(batches: Sequence[Batch], summaries: Sequence[Summary]) -> pd.DataFrame:
    """The positions `a` and `b` of each input that both explained. Ids may be mere row numbers, so content decides."""
    arguments = [dict(batch.stored("arguments")) for batch in batches]
    names = {name for some in arguments for given in some.values() for name in given or ()}
    shared = {name for batch in batches for name in batch.manifest["arguments"]}
    # An input's own choice of method or baseline says how it was explained, and not which input it is.
    fields = task_named(batches[0].manifest["task"]).arguments.values()
    settings = {field.name for field in fields if (field.choices or field.choices_from) and not field.names_file}
    compared = sorted(names - shared - settings - set(OPTIONS))
    is_plain = compared and all(given is not None for some in arguments for given in some.values())
    keyed = []
    for summary, given in zip(summaries, arguments, strict=True):
        rows = summary.explained.sort_values("id", kind="stable")
        if is_plain:
            keys = pd.Series([_content(given[position] or {}, compared) for position in rows.index], rows.index, "str")
        else:  # a patient's record or a graph in memory, which a batch does not keep
            keys = rows["id"] + "\n" + rows["input"] if summary.scoring.lists_input else rows["id"]
        keyed.append(pd.DataFrame({"key": keys, "copy": keys.groupby(keys).cumcount()}).reset_index())
    pairs = keyed[0].merge(keyed[1], on=["key", "copy"]).rename(columns={"position_x": "a", "position_y": "b"})
    return pairs[list(_SIDES)].sort_values("a", ignore_index=True)


def _content(arguments: Mapping[str, Any], names: Sequence[str]) -> str:
    """As text, since a table gives "3" where JSON gives 3."""
    return json.dumps([str(arguments.get(name)) for name in names])


def _levels(batch: Batch, positions: pd.Series) -> list[str | None]:
    """What was given values in each input, where the task offers a choice: "words", "sentences", "edges"."""
    said = ((at, saved["inputs"] | saved["settings"] if saved else {}) for at, saved in batch.stored("explanation"))
    levels = {position: given.get("units") or given.get("over") for position, given in said}
    return [levels.get(position) for position in positions]


def _rank_correlations(batches: Sequence[Batch], pairs: pd.DataFrame, unlike: Collection[int]) -> list[float]:
    """Spearman's, of each pair's values; of their sizes where either method has no signs. `unlike` pairs have none."""
    columns = ["position", "signed", "units", "features", "values"]
    tables = [batch.table().select(columns).to_pandas().set_index("position") for batch in batches]
    sides = [table.loc[pairs[side]].to_dict("records") for table, side in zip(tables, _SIDES, strict=True)]
    correlations: list[float] = []
    for first, second in zip(*sides, strict=True):
        progress.report("Comparing rankings", len(correlations), len(pairs))
        if len(correlations) in unlike:
            values = np.empty((2, 0))
        elif np.array_equal(first["units"], second["units"]):
            values = np.array([first["values"], second["values"]])
        else:  # another window, output or tokenizer: only what units have in common can be ranked
            pooled = [pd.Series(row["values"]).groupby(row["features"]).sum(min_count=1) for row in (first, second)]
            # With few in common, the ranking would only say which run a unit is from.
            is_shared = 2 * len(pooled[0].index.intersection(pooled[1].index)) >= max(map(len, pooled))
            values = _side_by_side(*pooled).to_numpy().T if is_shared else np.empty((2, 0))
        values = values[:, ~np.isnan(values).any(axis=0)]  # only what both runs measured
        ranks = scipy.stats.rankdata(values if first["signed"] and second["signed"] else np.abs(values), axis=1)
        is_ranked = ranks.size and np.ptp(ranks, axis=1).all()
        correlations.append(float(np.corrcoef(ranks)[0, 1]) if is_ranked else np.nan)
    return correlations


def _side_by_side(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    """What one run lacks is 0 there, and what either did not measure is left out."""
    names = first.index.union(second.index, sort=False)
    return pd.DataFrame({"a": first.reindex(names, fill_value=0), "b": second.reindex(names, fill_value=0)}).dropna()


def _changes(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    changes = _side_by_side(first, second)
    changes["change"] = changes["b"] - changes["a"]
    return changes.sort_values("change", key=abs, ascending=False, kind="stable")


def _head_changes(first: Summary, second: Summary, pairs: pd.DataFrame) -> pd.DataFrame:
    """Over the inputs whose heads both runs measured. Models with different heads have none to compare."""
    measured = pairs[pairs["a"].isin(first.head_values.index) & pairs["b"].isin(second.head_values.index)]
    importance = [
        summary.keeping(pd.Index(measured[side])).heads().set_index(["maps", "layer", "head"])["importance"]
        for summary, side in zip((first, second), _SIDES, strict=True)
    ]
    if set(importance[0].index) != set(importance[1].index):
        importance = [heads.iloc[:0] for heads in importance]
    return _changes(*importance).reset_index()


def _notes(summaries: Sequence[Summary], paired: int, sides: Sequence[pd.DataFrame]) -> list[str]:
    notes = []
    for side, summary in zip("AB", summaries, strict=True):
        if not summary.manifest["finished"]:
            notes.append(f"Run {side} is not finished.")
        if left_out := len(summary) - paired:
            notes.append(
                f"{left_out:,} of run {side}'s {len(summary):,} inputs were not explained in both, and are left out."
            )
        if warned := summary.count("With warnings"):
            notes.append(f"Run {side} has warnings on {warned:,} inputs, most often: {next(iter(summary.warnings))}")
    former = [side for side, summary in zip("AB", summaries, strict=True) if "defaults" not in summary.manifest]
    if len(former) == 1:
        notes.append(f"Run {former[0]} is an earlier release's. Its defaults, auto and verdicts had other meanings.")
    first, second = (({} if former else run.manifest["defaults"]) | run.manifest["arguments"] for run in summaries)
    for name in sorted({*first, *second}):
        if first.get(name) != second.get(name):
            in_a, in_b = (str(given.get(name, "the default"))[:80] for given in (first, second))
            notes.append(f"The runs differ in {name}: {in_a} in A, and {in_b} in B.")
    if relabelled := int((sides[0]["label"].fillna("") != sides[1]["label"].fillna("")).sum()):
        notes.append(f"The runs' labels differ on {relabelled:,} inputs. Each run is marked against its own.")
    return notes
