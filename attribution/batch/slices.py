"""Ways to group a batch's inputs, and how well the model does in each group."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtri, stdtrit

MOST_SLICES = 50
NO_VALUE = "(no value)"
LEVEL = 0.95  # of every interval


def given_slices(table: pa.Table, positions: pd.Index) -> tuple[pd.DataFrame, bool]:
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


def divides(column: pd.Series) -> bool:
    """Whether inputs differ in it, and some share a value."""
    return bool(column.nunique(dropna=False) > 1 and column.nunique() < column.count())


def scores_by(values: pd.Series, rows: pd.DataFrame) -> pd.DataFrame:
    """For each value, worst first: its `inputs`, how many are `labelled`, and a `score` between `low` and `high`.

    The score is the accuracy, with Wilson's interval and a count of the `wrong`. For a regression it is the mean
    absolute error, with Student's interval.
    """
    is_regression = "absolute_error" in rows and rows["absolute_error"].notna().any()
    marks = rows["absolute_error" if is_regression else "correct"].astype(float).groupby(values)
    count, mean = marks.count(), marks.mean()
    scores = pd.DataFrame({"inputs": marks.size(), "labelled": count, "score": mean})
    if is_regression:
        margin = stdtrit(count - 1, (1 + LEVEL) / 2) * marks.sem()
        scores = scores.assign(low=(mean - margin).clip(lower=0), high=mean + margin)
        return scores.sort_values(["score", "inputs"], ascending=False, kind="stable")
    weight = ndtri((1 + LEVEL) / 2) ** 2 / count
    centre = (mean + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    low, high = (centre - margin).mask(mean == 0, 0), (centre + margin).mask(mean == 1, 1)
    scores = scores.assign(wrong=count - marks.sum().astype(int), low=low, high=high)
    return scores.sort_values(["score", "inputs"], ascending=[True, False], kind="stable")
