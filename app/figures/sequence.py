"""A sequence's values by time and feature, with the total of each step above and of each feature beside it."""

from collections.abc import Sequence

import plotly.graph_objects as go

from heedmap.app.figures import theme
from heedmap.app.figures.heatmap import heatmap
from heedmap.attribution.maps import Floats

MOST_TIME_LABELS = 16
TOTALS_HEIGHT, ROW_HEIGHT, TALLEST_ROWS, MARGINS = 80, 30, 560, 90  # pixels


def time_by_feature(values: Floats, times: Sequence[str], features: Sequence[str], *, signed: bool) -> go.Figure:
    """`values` is [feature, time]."""
    figure = heatmap(values, features, times, signed=signed, value_title="value")
    cells = figure.data[0]
    by_time, by_feature = values.sum(axis=0), values.sum(axis=1)

    def colours(totals: Floats) -> list[str]:
        return [theme.WEIGHT if not signed else theme.RAISES if total >= 0 else theme.LOWERS for total in totals]

    figure.add_bar(x=cells.x, y=by_time, yaxis="y2", marker_color=colours(by_time))
    figure.add_bar(x=by_feature, y=cells.y, xaxis="x2", orientation="h", marker_color=colours(by_feature))
    figure.data[1].hovertemplate = "%{x}: %{y:.3g}<extra></extra>"
    figure.data[2].hovertemplate = "%{y}: %{x:.3g}<extra></extra>"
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
