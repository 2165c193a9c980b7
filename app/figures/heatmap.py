"""A labelled matrix, and a ranked bar chart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from heedmap.app.figures import theme
from heedmap.app.figures.theme import Scale, label, styled

EVERY_LABEL_UP_TO = 48
COLOUR_BAR = {"thickness": 12, "outlinewidth": 0, "tickfont": {"size": 11}}


def heatmap(
    values: ArrayLike,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    signed: bool,
    row_title: str = "",
    column_title: str = "",
    value_title: str = "score",
) -> go.Figure:
    """`values` is [row, column]; NaN leaves a cell empty. Labels are plain text and may repeat."""
    matrix = np.asarray(values, dtype=np.float32)
    limit = Scale.of(np.nan_to_num(matrix), signed).limit
    gap = 1 if max(matrix.shape) <= EVERY_LABEL_UP_TO else 0
    cells = go.Heatmap(
        z=matrix,
        x=_keys(columns),
        y=_keys(rows),
        zmin=-limit if signed else 0,
        zmax=limit,
        xgap=gap,
        ygap=gap,
        colorscale=theme.DIVERGING if signed else theme.SEQUENTIAL,
        colorbar=COLOUR_BAR | {"title": {"text": label(value_title), "side": "right", "font": {"size": 12}}},
        hovertemplate="%{y} · %{x}<br>%{z:.3g}<extra></extra>",
        hoverongaps=False,
    )
    return styled(
        go.Figure(cells),
        height=min(150 + 24 * len(rows), 760),
        xaxis=labelled_axis(columns, column_title),
        yaxis=labelled_axis(rows, row_title) | {"autorange": "reversed"},
    )


def bars(labels: Sequence[str], values: ArrayLike, *, signed: bool, title: str = "score") -> go.Figure:
    """Horizontal bars in the order given, from the top."""
    lengths = np.asarray(values, dtype=float)
    colours = [theme.WEIGHT if not signed else theme.RAISES if length >= 0 else theme.LOWERS for length in lengths]
    drawn = go.Bar(
        x=lengths, y=_keys(labels), orientation="h", marker_color=colours, hovertemplate="%{y}: %{x:.3g}<extra></extra>"
    )
    axis = labelled_axis(labels, longest=48) | {"autorange": "reversed"}
    return styled(go.Figure(drawn), height=90 + 26 * len(labels), xaxis_title=label(title), yaxis=axis)


def labelled_axis(labels: Sequence[str], title: str = "", longest: int = 24) -> dict[str, Any]:
    """Positions are the categories, since Plotly merges repeated labels. Long axes show more labels when zoomed."""
    return {
        "type": "category",
        "labelalias": {key: label(text, longest) for key, text in zip(_keys(labels), labels, strict=True)},
        "title": {"text": label(title) if title else None},
        "showgrid": False,
        **({"dtick": 1} if len(labels) <= EVERY_LABEL_UP_TO else {}),
    }


def _keys(labels: Sequence[str]) -> list[str]:
    return [f"at{position}" for position in range(len(labels))]
