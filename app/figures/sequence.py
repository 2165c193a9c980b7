"""A sequence's values by time and feature, with the total of each step above and of each feature beside it."""

from collections.abc import Sequence

import plotly.graph_objects as go

from heedmap.app.figures.heatmap import bar_trace, marked_heatmap
from heedmap.app.figures.marks import Mark, total

MOST_TIME_LABELS = 16
TOTALS_HEIGHT, ROW_HEIGHT, TALLEST_ROWS, MARGINS = 80, 30, 560, 90  # pixels


def time_by_feature(marks: Sequence[Mark], times: Sequence[str], features: Sequence[str], *, signed: bool) -> go.Figure:
    """`marks` has each feature at the first time, then each at the second, and so on."""
    width = len(features)
    cells = {(at % width, at // width): mark for at, mark in enumerate(marks)}
    figure = marked_heatmap(cells, features, times, signed=signed, value_title="value")
    by_time = [total(marks[start : start + width]) for start in range(0, len(marks), width)]
    by_feature = [total(marks[feature::width]) for feature in range(width)]
    figure.add_trace(bar_trace(figure.data[0].x, by_time, signed=signed, upright=True).update(yaxis="y2"))
    figure.add_trace(bar_trace(figure.data[0].y, by_feature, signed=signed).update(xaxis="x2"))
    rows = min(ROW_HEIGHT * len(features), TALLEST_ROWS)
    share = rows / (rows + TOTALS_HEIGHT)
    totals = {"title": {"text": "Total", "font": {"size": 12}}, "nticks": 3, "showgrid": False, "zeroline": True}
    return figure.update_layout(
        height=rows + TOTALS_HEIGHT + MARGINS,
        showlegend=False,
        xaxis={"domain": [0, 0.84], "dtick": -(-len(times) // MOST_TIME_LABELS)},
        yaxis={"domain": [0, share - 0.04]},
        xaxis2=totals | {"domain": [0.86, 1], "anchor": "y"},
        yaxis2=totals | {"domain": [share, 1], "anchor": "x"},
    )
