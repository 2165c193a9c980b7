"""Every output token against every source or earlier output unit."""

from collections.abc import Sequence

import numpy as np

from heedmap.app.figures.blocks import Chart
from heedmap.app.figures.heatmap import heatmap
from heedmap.attribution.explanation import Explanation


def matrix_chart(result: Explanation, kind: str, rows: Sequence[str], name: str) -> Chart:
    """Rows are scaled by their largest value of either kind, so that the two matrices can be read together."""
    columns = [at for at, unit in enumerate(result.units) if unit.kind == kind]
    values = result.values.T
    largest = np.abs(values).max(axis=1, keepdims=True)
    figure = heatmap(
        (values / np.where(largest > 0, largest, 1))[:, columns],
        rows,
        [result.units[at].label for at in columns],
        signed=result.signed,
        row_title="Output",
        column_title="Source" if kind == "source" else "Earlier output",
        value_title="of row's largest",
    )
    figure.update_traces(
        zmin=-1 if result.signed else 0,
        zmax=1,
        customdata=values[:, columns].astype(np.float32),
        hovertemplate="%{y} · %{x}<br>%{customdata:.3g}<extra></extra>",
    )
    return Chart(figure, name)
