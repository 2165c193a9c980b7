"""Charts of what a model leans on over a whole data set, and of how two runs differ."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from heedmap.app.figures import theme
from heedmap.app.figures.blocks import Chart
from heedmap.app.figures.charts import bars, cell_hover, heatmap

MEASURES = {"overall": "mean share of attribution", "where_present": "mean share where it is present"}
# As chat.css has them for one answer.
STATUS_COLOURS = {
    "Supported": "rgb(0, 158, 115)",
    "Unsupported": "rgb(219, 170, 0)",
    "Contradicted": "rgb(214, 54, 72)",
}


def feature_chart(features: pd.DataFrame, ranking: str, *, signed: bool) -> Chart:
    """Each bar is split into the part that raises the score and the part that lowers it."""
    figure = bars(list(features.index), features[ranking], signed=False, title=MEASURES[ranking])
    hover = "%{y}: %{x:.1%}<br>in %{customdata:,} inputs<extra></extra>"
    figure.update_traces(customdata=features["inputs"], hovertemplate=hover)
    if signed:
        whole, shares, raises = figure.data[0], features[ranking], features["raises"].fillna(0)
        figure.add_trace(go.Bar(whole, x=shares * (1 - raises), marker_color=theme.LOWERS, name="Lowers the score"))
        whole.update(x=shares * raises, marker_color=theme.RAISES, name="Raises the score")
    figure.update_layout(barmode="stack", legend_traceorder="normal", xaxis_tickformat=".1~%")
    return Chart(figure, "What matters most")


def slice_chart(shares: Mapping[str, pd.Series], slice_name: str, ranking: str) -> Chart:
    """`shares` has a column for each value of the slice, indexed by feature."""
    frame = pd.DataFrame(shares)
    figure = heatmap(frame, list(frame.index), list(frame), signed=False, column_title=slice_name, value_title="share")
    figure.update_traces(texttemplate="%{z:.1%}", hovertemplate=cell_hover("z:.1%"), showscale=False, opacity=0.85)
    figure.update_traces(textfont_color=None, zmax=2.2 * figure.data[0].zmax)  # pale enough to read the numbers on
    return Chart(figure.update_xaxes(side="top"), f"{MEASURES[ranking].capitalize()}, by slice")


def support_chart(counts: Mapping[str, int]) -> Chart:
    """One bar of all the sentences, divided by their status."""
    parts = [
        go.Bar(x=[count], name=status, marker_color=STATUS_COLOURS.get(status, theme.MUTED), text=f"{count:,}")
        for status, count in counts.items()
        if count
    ]
    hidden = {"visible": False, "fixedrange": True}
    figure = theme.styled(parts, 96, barmode="stack", showlegend=True, legend_traceorder="normal", bargap=0)
    figure.update_traces(orientation="h", textposition="inside", insidetextanchor="middle", textangle=0)
    figure.update_traces(textfont_color="black", hovertemplate="%{x:,} sentences")
    return Chart(figure.update_xaxes(hidden, range=[0, sum(counts.values())]).update_yaxes(hidden), "Support")


def head_chart(heads: pd.DataFrame) -> Chart:
    grid = heads.pivot_table("importance", ["maps", "layer"], "head", sort=False)
    layers = heads.groupby("maps")["layer"].nunique()
    rows = [f"{maps} {layer + 1}" if layers[maps] > 1 else maps for maps, layer in grid.index]
    columns = [str(head + 1) for head in grid.columns]
    figure = heatmap(grid, rows, columns, signed=False, column_title="head", value_title="change in score")
    names = dict(zip(figure.layout.yaxis.labelalias, (theme.label(row, 48) for row in rows), strict=True))
    return Chart(figure.update_yaxes(labelalias=names), "Head importance")


def head_names(heads: pd.DataFrame) -> list[str]:
    places = zip(heads["maps"], heads["layer"], heads["head"], strict=True)
    return [f"{maps} {layer + 1}, head {head + 1}" for maps, layer, head in places]


def change_chart(names: Sequence[str], changes: pd.DataFrame, title: str, number_format: str) -> Chart:
    """A pair of bars for each row: its value in run A, and in run B."""
    figure = bars(names, changes["a"], signed=False, title=title)
    figure.update_traces(name="A", marker_color=theme.MUTED, hovertemplate=f"%{{y}}: %{{x:{number_format}}}")
    figure.add_trace(go.Bar(figure.data[0], x=changes["b"].to_numpy(), name="B", marker_color=theme.WEIGHT))
    figure.update_layout(barmode="group", bargap=0.3, xaxis_tickformat=number_format, height=120 + 30 * len(names))
    return Chart(figure, f"{title.capitalize()}, in each run")


def correlation_chart(correlations: pd.Series) -> Chart:
    counts, edges = np.histogram(correlations.clip(-1, 1), bins=20, range=(-1, 1))
    columns = go.Bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=counts,
        marker_color=theme.WEIGHT,
        hovertemplate="%{y:,} inputs near %{x:.2f}<extra></extra>",
    )
    figure = theme.styled(columns, 240, xaxis_title="rank correlation", yaxis_title="inputs", bargap=0.08)
    return Chart(figure, "How far rankings moved")
