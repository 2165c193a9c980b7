"""What a batch's results say together: accuracy, and where attribution falls.

A feature's *share* of one input is the sum of its units' values there, over the sum of all features' sizes. So every
input counts the same, however large its scores are. A feature that was not measured in an input has no share there.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.wording import percent
from heedmap.models.batch.folder import BULKY, COLUMNS, PATCHING, Batch, counted_warnings
from heedmap.models.batch.found import UNTESTED, Findings, counted
from heedmap.models.batch.scoring import TALLIES, Scoring, Tally, scoring_for, tally_counts

MOST_RESULTS = 100_000
CONFIDENT = 0.8
FEWEST_INPUTS = 5  # a feature's mean over fewer inputs is mostly luck
MOST_SLICES, _MOST_SLICE_VALUES = 50, 8
LEVEL = 0.95  # of every interval
_MOST_TOLD = 5  # findings, in print
_NO_VALUE = "(no value)"
OUTCOME = "Right or wrong"
_LISTS = ("features", "values", "heads", "head_values", "slices")

FILTERS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "All": lambda rows: pd.Series(True, rows.index),
    "Wrong": lambda rows: rows["correct"].eq(False),
    "Confident and wrong": lambda rows: rows["correct"].eq(False) & (rows["confidence"] >= CONFIDENT),
    "Failed its checks": lambda rows: (
        rows["verdict"].eq("fail")
        | rows["converged"].eq(False)
        | rows["failed_checks"].map(len, na_action="ignore").gt(0)
    ),
    "With warnings": lambda rows: rows["warnings"].map(len, na_action="ignore").gt(0),
    "Not explained": lambda rows: rows["method"].isna(),
}
_RANKINGS = ("overall", "where_present")


@dataclass(frozen=True, eq=False)
class Summary:
    """Every frame is indexed by the input's position."""

    manifest: Mapping[str, Any]
    rows: pd.DataFrame  # the results' plain columns, and `leans_on`: the feature with the largest share
    given: pd.DataFrame  # the inputs' further fields
    slices: pd.DataFrame  # one column for each way to group the inputs
    shares: pd.DataFrame  # `feature`, `share`
    head_values: pd.DataFrame  # `head`, `value`
    has_more_fields: bool = False  # than `given` holds
    sample: Explanation | None = None  # any one of its explanations
    patching: Explanation | None = None  # the mean over the whole batch
    findings: Findings | None = None  # of the whole batch, if they have been tested

    @classmethod
    def of(cls, batch: Batch) -> "Summary":
        if not _is_known_to_fit(batch) and (count := batch.count()) > MOST_RESULTS:
            raise InputError(
                f"This batch has {count:,} results, and a summary takes up to {MOST_RESULTS:,}. Read it with pandas."
            )
        table = batch.table(without=("units", "evidence", "protected", "representation", "at_baseline"))
        # In one piece, since every filter would otherwise pay for each part again.
        rows = table.drop_columns(list(_LISTS)).combine_chunks().to_pandas().set_index("position")
        shares = _shares(_unnested(table, features="feature", values="value"))
        sizes = shares["share"].abs()
        leading = shares["feature"][(sizes > 0) & (sizes == sizes.groupby("position").transform("max"))]
        counts = [one.column for one in TALLIES if one.column in rows]
        rows[counts] = rows[counts].astype("Int64")  # so that a gap does not turn 2 into 2.0
        rows["leans_on"] = leading[~leading.index.duplicated()].astype("str")
        heads = _unnested(table, heads="head", head_values="value")
        given, has_more_fields = _given_fields(table, rows.index)
        slices = _slices(given, rows, scoring_for(batch.manifest["task"]))
        is_patched = PATCHING in batch.manifest["arguments"] and rows["method"].notna().any()
        patching = batch.patching() if is_patched else None
        sample, findings = None, Findings.stored_in(batch)
        with suppress(InputError):  # the rest needs no explanations, and a damaged one is told when it is opened
            sample = batch.any_explanation()
        return cls(batch.manifest, rows, given, slices, shares, heads, has_more_fields, sample, patching, findings)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def explained(self) -> pd.DataFrame:
        return self.rows[self.rows["method"].notna()]

    @cached_property
    def predicted(self) -> pd.DataFrame:
        """With those whose explanation failed, or is still to come."""
        return self.rows[self.rows["method"].notna() | self.rows["prediction"].notna()]

    @cached_property
    def marked(self) -> pd.DataFrame:
        """The rows that are either right or wrong."""
        return self.rows[self.rows["correct"].notna()]

    @property
    def scoring(self) -> Scoring:
        return scoring_for(self.manifest["task"])

    @property
    def nouns(self) -> str:
        return self.scoring.nouns_in(self.sample) if self.sample else self.scoring.nouns

    @property
    def signed(self) -> bool:
        return bool(self.explained["signed"].all())

    @cached_property
    def warnings(self) -> dict[str, int]:
        """As `Batch.warnings`."""
        return counted_warnings(self.explained["warnings"])

    @cached_property
    def tallies(self) -> dict[Tally, tuple[int, int]]:
        """Of a chat model's answers: how many parts each is true of, and of how many it was asked."""
        return tally_counts(self.explained) if self.manifest["task"] == "chat" else {}

    @property
    def filters(self) -> list[str]:
        """Those that can say something of these rows. Each tally's keeps the answers with at least one such part."""
        unmarked = ("Wrong", "Confident and wrong") * self.marked.empty
        idle = (*unmarked, *("Confident and wrong",) * (not self.scoring.probabilities))
        first, *others = (name for name in FILTERS if name not in idle)
        return [first, *(one.title for one in self.tallies), *others]

    def count(self, name: str) -> int:
        return int(self._kept_by(name).sum())

    def filtered(self, name: str = "All", search: str = "") -> "Summary":
        """`search` may be in the id, input, prediction, label, leading feature or a further field, in any case."""
        keep = self._kept_by(name)
        if search := search.strip():
            own = self.rows[["id", "input", "prediction", "label", "leans_on"]]
            columns = [column for frame in (own, self.given) for _, column in frame.items()]
            keep &= np.any([texts.astype("str").str.contains(search, case=False, regex=False) for texts in columns], 0)
        return self.keeping(self.rows.index[keep])

    def by_slice(self, name: str) -> dict[str, "Summary"]:
        """The commonest values of one slice, each with its inputs."""
        commonest = self._values_of(name).value_counts().head(_MOST_SLICE_VALUES).index
        return {value: self.in_slice(name, value) for value in sorted(commonest)}

    def in_slice(self, name: str, value: str) -> "Summary":
        values = self._values_of(name)
        return self.keeping(values.index[values == value])

    def slice_scores(self, name: str) -> pd.DataFrame:
        """By value of one slice, worst first: its `inputs`, those `labelled`, and a `score` between `low` and `high`.

        The score is the accuracy, with Wilson's interval and a count of the `wrong`. For a regression it is the mean
        absolute error, with Student's interval.
        """
        rows = self.predicted
        is_regression = "absolute_error" in rows and rows["absolute_error"].notna().any()
        marks = rows["absolute_error" if is_regression else "correct"].astype(float).groupby(self._values_of(name))
        count, mean = marks.count(), marks.mean()
        scores = pd.DataFrame({"inputs": marks.size(), "labelled": count, "score": mean})
        if is_regression:
            from scipy.special import stdtrit  # scipy.stats takes longer to import than a batch does to read

            margin = stdtrit(count - 1, (1 + LEVEL) / 2) * marks.sem()
            scores = scores.assign(low=(mean - margin).clip(lower=0), high=mean + margin)
        else:
            low, high = _wilson(mean, count)
            scores = scores.assign(wrong=count - marks.sum().astype(int), low=low, high=high)
        return scores.sort_values(["score", "inputs"], ascending=[not is_regression, False], kind="stable")

    def confusion(self) -> pd.DataFrame:
        """Counts by label (rows) and prediction (columns). Empty for a task that has no classes."""
        marked = self.marked if self.scoring.has_classes else self.marked.iloc[:0]
        return pd.crosstab(marked["label"], marked["prediction"])

    def in_cell(self, label: str, prediction: str) -> "Summary":
        marked = self.marked
        return self.keeping(marked.index[(marked["label"] == label) & (marked["prediction"] == prediction)])

    def metrics(self) -> dict[str, float]:
        """Over the inputs that have a prediction and a label."""
        return _metrics(self.rows, self.scoring)

    def features(self, ranking: str = "overall") -> pd.DataFrame:
        """By feature, highest first: its mean size of share `overall` (an absent feature's share is 0) and
        `where_present`, the `inputs` that have it, and the part of its weight that `raises` the score. Inputs in
        which it was not measured count in none of these, but in `unmeasured`.
        """
        require_choice("ranking", ranking, _RANKINGS)
        share = self.shares["share"]
        parts = pd.DataFrame(
            {"size": share.abs(), "up": share.clip(lower=0), "inputs": share.notna(), "unmeasured": share.isna()}
        )
        sums = parts.groupby(self.shares["feature"].array).sum()
        found = pd.DataFrame(
            {
                "overall": (sums["size"] / (len(self.explained) - sums["unmeasured"])).where(sums["inputs"] > 0),
                "where_present": sums["size"] / sums["inputs"],
                "inputs": sums["inputs"],
                "raises": sums["up"] / sums["size"],
                "unmeasured": sums["unmeasured"],
            }
        )
        if ranking == "where_present":
            found = found[found["inputs"] >= min(FEWEST_INPUTS, found["inputs"].max())]
        return found.sort_values(ranking, ascending=False, kind="stable")

    def heads(self) -> pd.DataFrame:
        """By `maps`, `layer` and `head`: the mean size of the estimated change in score without that head."""
        sizes = self.head_values["value"].abs().groupby(self.head_values["head"].array, sort=False).mean()
        places = [name.rsplit("/", 2) for name in sizes.index]
        rows = [(maps, int(layer), int(head), size) for (maps, layer, head), size in zip(places, sizes, strict=True)]
        return pd.DataFrame(rows, columns=["maps", "layer", "head", "importance"])

    def keeping(self, positions: pd.Index) -> "Summary":
        if len(positions) == len(self.rows):
            return self
        frames = {name: getattr(self, name) for name in ("rows", "given", "slices", "shares", "head_values")}
        return replace(self, **{name: frame[frame.index.isin(positions)] for name, frame in frames.items()})

    def _kept_by(self, name: str) -> pd.Series:
        counted = {one.title: one.column for one in TALLIES if one.column in self.rows}
        require_choice("filter", name, [*FILTERS, *counted])
        return FILTERS[name](self.rows) if name in FILTERS else self.rows[counted[name]].fillna(0).gt(0).astype(bool)

    def _values_of(self, name: str) -> pd.Series:
        require_choice("slice", name, list(self.slices))
        return self.slices.loc[self.predicted.index, name].fillna(_NO_VALUE)


def outline(batch: Batch) -> list[str]:
    """A few lines on a batch of any size: how far it is, its accuracy, and what was found."""
    rows = batch.table(without=BULKY).to_pandas()
    explained, failed = rows["method"].count(), rows["error"].count()
    lines = [f"Explained {explained:,} of {len(rows):,} inputs." + f" {failed:,} failed." * bool(failed)]
    return [*lines, *filter(None, [unread_in(batch.manifest, len(rows)), accuracy_of(batch)]), *found_lines(batch)]


def unread_in(manifest: Mapping[str, Any], rows: int) -> str:
    """A sentence, if some of a run's inputs may have no row yet."""
    text = f"The run has not been through all its inputs, so these figures are of {rows:,} of them alone."
    return "" if "inputs" in manifest else text


def accuracy_of(batch: Batch) -> str:
    """Its metrics as a sentence, or nothing where no input has a label."""
    rows, scoring = batch.table(without=BULKY).to_pandas(), scoring_for(batch.manifest["task"])
    figures = ", ".join(f"{name} {measure(scoring, name, value)}" for name, value in _metrics(rows, scoring).items())
    marked, wrong = rows["correct"].count(), int(rows["correct"].eq(False).sum())
    return figures and f"{figures}{f': {wrong:,} of {marked:,} wrong' * bool(marked)}."


def is_share(scoring: Scoring, metric: str) -> bool:
    return metric in (scoring.accuracy, "F1", *(one.title for one in TALLIES))


def measure(scoring: Scoring, metric: str, value: float) -> str:
    return percent(value, counted=True) if is_share(scoring, metric) else f"{value:#.3g}"


def found_lines(batch: Batch) -> list[str]:
    if not scoring_for(batch.manifest["task"]).predicts_alone:
        return []
    if (found := Findings.stored_in(batch)) is None:
        return [UNTESTED]
    lines = [found.verdict, *(f"  {finding.summary}" for finding in found.confirmed[:_MOST_TOLD])]
    if (rest := len(found.confirmed) - _MOST_TOLD) > 0:
        lines.append(f"  And {rest:,} more.")
    if found.groups:
        lines.append(
            f"Errors gather in {counted(len(found.groups), 'group')} of rows, of {found.groups_searched:,} searched."
        )
    return [*lines, *(f"  {group.summary}" for group in found.groups)]


def _is_known_to_fit(batch: Batch) -> bool:
    """Without opening every part to count its rows."""
    inputs = batch.manifest.get("inputs")
    return isinstance(inputs, int) and inputs <= MOST_RESULTS


def _metrics(rows: pd.DataFrame, scoring: Scoring) -> dict[str, float]:
    marked = rows[rows["correct"].notna()]
    metrics = scoring.metrics(marked) if len(marked) else {}
    if len(errors := rows.get("absolute_error", pd.Series()).dropna()):
        metrics |= {"Mean absolute error": errors.mean(), "Root mean squared error": (errors**2).mean() ** 0.5}
    return {name: float(value) for name, value in metrics.items()}


def tallies_in(batch: Batch) -> dict[Tally, tuple[int, int]]:
    """As `Summary.tallies`, of a batch of any size."""
    is_chat = batch.manifest["task"] == "chat"
    return tally_counts(batch.table(without=[*COLUMNS, "output", "top_source"]).to_pandas()) if is_chat else {}


def _wilson(share: pd.Series, count: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The ends of Wilson's interval. A share of none or of all is itself an end, whatever the rounding."""
    widening = NormalDist().inv_cdf((1 + LEVEL) / 2) ** 2 / count
    centre, margin = share + widening / 2, (widening * (share * (1 - share) + widening / 4)) ** 0.5
    low, high = (centre - margin) / (1 + widening), (centre + margin) / (1 + widening)
    return low.mask(share == 0, 0.0), high.mask(share == 1, 1.0)


def _unnested(table: pa.Table, **names: str) -> pd.DataFrame:
    """A list of names and a list of numbers, with one row for each entry."""
    (labels, label_name), (numbers, number_name) = names.items()
    positions = table["position"].take(pc.list_parent_indices(table[labels]))
    columns = {
        label_name: pc.list_flatten(table[labels]).dictionary_encode(),
        number_name: pc.list_flatten(table[numbers]),
    }
    return pa.table({"position": positions, **columns}).to_pandas().set_index("position")


def _shares(values: pd.DataFrame) -> pd.DataFrame:
    pooled = values.groupby(["position", "feature"], sort=False)["value"].sum(min_count=1)
    shares = (pooled / pooled.abs().groupby("position").transform("sum")).fillna(0).where(pooled.notna())
    return shares.rename("share").reset_index("feature")


def _given_fields(table: pa.Table, positions: pd.Index) -> tuple[pd.DataFrame, bool]:
    """A column for each further field of the inputs, and whether there were too many to keep."""
    given: dict[str, dict[int, str]] = {}
    too_many = False
    for position, pairs in zip(positions, table["slices"].to_pylist(), strict=True):
        for name, value in pairs or ():
            if name in given or len(given) < MOST_SLICES:
                given.setdefault(name, {})[position] = value
            else:
                too_many = True
    return pd.DataFrame({name: pd.Series(values) for name, values in given.items()}, index=positions), too_many


def _slices(given: pd.DataFrame, rows: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """The columns in which inputs differ, and some share a value."""
    columns = {OUTCOME: rows["correct"].map({True: "right", False: "wrong"}), **dict(given.items())}
    if scoring.has_classes and rows.get("value", pd.Series()).isna().all():
        columns |= {title: rows[title.lower()] for title in ("Label", "Prediction") if title not in given}
    slices = pd.DataFrame(columns, rows.index)
    explained = slices[rows["error"].isna()]
    return slices.loc[:, (explained.nunique(dropna=False) > 1) & (explained.nunique() < explained.count())]
