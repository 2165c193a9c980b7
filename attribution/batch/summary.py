"""What a batch's results say together: accuracy, and what the model leans on.

A feature's *share* of one input is the sum of its units' values there, over the sum of all features' sizes. So every
input counts the same, however large its scores are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heedmap.attribution.batch.folder import Batch
from heedmap.attribution.batch.scoring import Scoring, scoring_for
from heedmap.attribution.errors import InputError, require_choice

MOST_RESULTS = 100_000
CONFIDENT = 0.8
FEWEST_INPUTS = 5  # a feature's mean over fewer inputs is mostly luck
MOST_SLICE_VALUES = 8
MOST_SLICES = 50
LISTS = ("features", "values", "heads", "head_values", "slices")

FILTERS = {
    "All": lambda rows: pd.Series(True, rows.index),
    "Wrong": lambda rows: rows["correct"].eq(False),
    "Confident and wrong": lambda rows: rows["correct"].eq(False) & (rows["confidence"] >= CONFIDENT),
    "Failed its checks": lambda rows: rows["verdict"].eq("fail") | rows["converged"].eq(False),
    "Not explained": lambda rows: rows["error"].notna(),
}
RANKINGS = ("overall", "where_present")


@dataclass(frozen=True, eq=False)
class Summary:
    """Every frame is indexed by the input's position."""

    manifest: Mapping[str, Any]
    rows: pd.DataFrame  # the results' plain columns, and `leans_on`: the feature with the largest share
    slices: pd.DataFrame  # one column for each way to group the inputs
    shares: pd.DataFrame  # `feature`, `share`
    head_values: pd.DataFrame  # `head`, `value`

    @classmethod
    def of(cls, batch: Batch) -> "Summary":
        if (count := batch.count()) > MOST_RESULTS:
            raise InputError(
                f"This batch has {count:,} results, and a summary takes up to {MOST_RESULTS:,}. Read it with pandas."
            )
        table = batch.table(without=("units", "warnings"))
        rows = table.drop_columns(list(LISTS)).to_pandas().set_index("position")
        shares = _shares(_unnested(table, features="feature", values="value"))
        sizes = shares["share"].abs()
        leading = shares["feature"][(sizes > 0) & (sizes == sizes.groupby("position").transform("max"))]
        rows["leans_on"] = leading[~leading.index.duplicated()].astype("str")
        heads = _unnested(table, heads="head", head_values="value")
        return cls(batch.manifest, rows, _slices(table, rows, scoring_for(batch.manifest["task"])), shares, heads)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def explained(self) -> pd.DataFrame:
        return self.rows[self.rows["error"].isna()]

    @property
    def scoring(self) -> Scoring:
        return scoring_for(self.manifest["task"])

    @property
    def signed(self) -> bool:
        return bool(self.explained["signed"].all())

    def count(self, name: str) -> int:
        return int(FILTERS[name](self.rows).sum())

    def filtered(self, name: str = "All", search: str = "") -> "Summary":
        """`search` is looked for in the id, input, prediction, label and leading feature, in any letter case."""
        require_choice("filter", name, FILTERS)
        keep = FILTERS[name](self.rows)
        if search := search.strip():
            columns = (self.rows[column] for column in ("id", "input", "prediction", "label", "leans_on"))
            keep &= np.any([texts.astype("str").str.contains(search, case=False, regex=False) for texts in columns], 0)
        return self._keeping(self.rows.index[keep])

    def by_slice(self, name: str) -> dict[str, "Summary"]:
        """The commonest values of one slice, each with its inputs."""
        require_choice("slice", name, list(self.slices))
        values = self.slices.loc[self.explained.index, name]
        commonest = values.value_counts().head(MOST_SLICE_VALUES).index
        return {value: self._keeping(values.index[values == value]) for value in sorted(commonest)}

    def metrics(self) -> dict[str, float]:
        """Over the explained inputs that have a label."""
        marked = self.explained[self.explained["correct"].notna()]
        metrics = (
            {self.scoring.accuracy: marked["correct"].mean(), **self.scoring.metrics(marked)} if len(marked) else {}
        )
        if len(errors := self.explained.get("absolute_error", pd.Series()).dropna()):
            metrics |= {"Mean absolute error": errors.mean(), "Root mean squared error": (errors**2).mean() ** 0.5}
        return {name: float(value) for name, value in metrics.items()}

    def features(self, ranking: str = "overall") -> pd.DataFrame:
        """By feature, highest first: its mean size of share `overall` (an absent feature's share is 0) and
        `where_present`, the `inputs` that have it, and the part of its weight that `raises` the score.
        """
        require_choice("ranking", ranking, RANKINGS)
        share = self.shares["share"]
        parts = pd.DataFrame({"size": share.abs(), "up": share.clip(lower=0), "inputs": 1})
        sums = parts.groupby(self.shares["feature"].array).sum()
        found = pd.DataFrame(
            {
                "overall": sums["size"] / len(self.explained),
                "where_present": sums["size"] / sums["inputs"],
                "inputs": sums["inputs"],
                "raises": sums["up"] / sums["size"],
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

    def _keeping(self, positions: pd.Index) -> "Summary":
        if len(positions) == len(self.rows):
            return self
        frames = {name: getattr(self, name) for name in ("rows", "slices", "shares", "head_values")}
        return replace(self, **{name: frame[frame.index.isin(positions)] for name, frame in frames.items()})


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
    pooled = values.groupby(["position", "feature"], sort=False)["value"].sum()
    shares = (pooled / pooled.abs().groupby("position").transform("sum")).fillna(0)
    return shares.rename("share").reset_index("feature")


def _slices(table: pa.Table, rows: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """Those with at least two values, and with a value that some inputs share."""
    given: dict[str, dict[int, str]] = {}
    for position, pairs in zip(rows.index, table["slices"].to_pylist(), strict=True):
        for name, value in pairs or ():
            if name in given or len(given) < MOST_SLICES:
                given.setdefault(name, {})[position] = value
    columns = {
        "Right or wrong": rows["correct"].map({True: "right", False: "wrong"}),
        **({"Label": rows["label"], "Prediction": rows["prediction"]} if scoring.has_classes else {}),
        **{name: pd.Series(values) for name, values in given.items()},
    }
    useful = {name: column for name, column in columns.items() if 1 < column.nunique() < column.count()}
    return pd.DataFrame(useful, index=rows.index)
