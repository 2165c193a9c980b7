"""Attention as a small page with layer and head pickers, which needs no kernel and no network."""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heedmap.app.figures.theme import WEIGHT_RGB
from heedmap.app.report.document import TEMPLATES
from heedmap.attribution.maps import AttentionMaps, AttentionRecord, EdgeAttention, Floats

MOST_BYTES = 300_000  # of packed weights; base64 adds a third
LEVELS = (255, 31)  # shades to round weights to; the second is for when the first packs too large
MOST_EDGES = 1_000
TALLEST_MAP, LARGEST_CELL, ROOM_AROUND_MAP = 480, 26, 270  # pixels


@dataclass(frozen=True)
class Grid:
    """Heads that share their rows and columns."""

    caption: str
    rows: Sequence[str]
    columns: Sequence[str]
    heads: dict[tuple[str, str, int], Floats]  # (maps, layer, head) -> [row, column]


def explorer_page(records: Sequence[AttentionRecord]) -> tuple[str, int]:
    """The page, and its height in pixels."""
    grids = [_of_edges(record) if isinstance(record, EdgeAttention) else _of_maps(record) for record in records]
    attention = _packed_small(grids) | {"colour": WEIGHT_RGB, "tallest": TALLEST_MAP}
    height = ROOM_AROUND_MAP + min(TALLEST_MAP, LARGEST_CELL * max(len(grid.rows) for grid in grids))
    return TEMPLATES.get_template("explorer.html.jinja").render(attention=attention), height


def _of_maps(maps: AttentionMaps) -> Grid:
    caption = f"Rows ({maps.query.name}) attend to columns ({maps.key.name})."
    if len(maps.heads) < len(maps.layers) * maps.head_count:
        caption += " To stay small, this saved result keeps only these heads."
    heads = {(maps.name, maps.layers[layer], head): weights for (layer, head), weights in maps.heads.items()}
    return Grid(caption, maps.query.labels, maps.key.labels, heads)


def _of_edges(layer: EdgeAttention) -> Grid:
    caption = "Each row is a node, and attends to the nodes that send it a message."
    kept = np.sort(np.argsort(-layer.weights.max(axis=0), kind="stable")[:MOST_EDGES])
    if len(kept) < len(layer.source):
        caption += f" These are the {len(kept):,} strongest of {len(layer.source):,} edges."
    (rows, row), (columns, column) = (
        np.unique(np.array(ends, dtype=str)[kept], return_inverse=True) for ends in (layer.target, layer.source)
    )
    weights = np.zeros((len(layer.weights), len(rows), len(columns)), dtype=np.float32)
    np.add.at(weights.T, (column, row), layer.weights[:, kept].T)  # the copies of a repeated edge add up
    heads = {("Edges", layer.name, head): matrix for head, matrix in enumerate(weights)}
    return Grid(caption, rows.tolist(), columns.tolist(), heads)


def _packed_small(grids: Sequence[Grid]) -> dict[str, Any]:
    """Shades are given up before positions are."""
    for levels in LEVELS:
        packed = _packed(grids, levels)
        if len(packed["weights"]) <= MOST_BYTES:
            break
    side = max(max(len(grid.rows), len(grid.columns)) for grid in grids)
    while len(packed["weights"]) > MOST_BYTES and side > 1:
        side = int(0.95 * side * math.sqrt(MOST_BYTES / len(packed["weights"]))) or 1
        packed = _packed([_pooled(grid, side) for grid in grids], levels)
    return packed | {"weights": base64.b64encode(packed["weights"]).decode()}


def _packed(grids: Sequence[Grid], levels: int) -> dict[str, Any]:
    heads, shades = [], bytearray()
    for index, grid in enumerate(grids):
        for (maps, layer, head), weights in grid.heads.items():
            largest = float(weights.max(initial=0))
            names = {"maps": maps, "layer": layer, "head": str(head + 1)}
            heads.append(names | {"axes": index, "start": len(shades), "largest": round(largest, 6)})
            shades += np.rint(weights * (levels / (largest or 1))).astype(np.uint8).tobytes()
    axes = [{"caption": grid.caption, "rows": list(grid.rows), "columns": list(grid.columns)} for grid in grids]
    return {"axes": axes, "heads": heads, "levels": levels, "weights": zlib.compress(shades)}


def _pooled(grid: Grid, side: int) -> Grid:
    """Neighbouring positions share a cell, which shows the largest of their weights."""
    row_step, column_step = (math.ceil(len(labels) / side) for labels in (grid.rows, grid.columns))
    if row_step == column_step == 1:
        return grid
    rows, columns = range(0, len(grid.rows), row_step), range(0, len(grid.columns), column_step)
    note = (
        f" To keep the notebook small, a cell shows the largest of {row_step} × {column_step} weights; "
        'export(result, "map.svg", view="attention", heads=...) draws a head in full.'
    )
    return replace(
        grid,
        caption=grid.caption + note,
        rows=[" ".join(grid.rows[start : start + row_step]) for start in rows],
        columns=[" ".join(grid.columns[start : start + column_step]) for start in columns],
        heads={
            name: np.maximum.reduceat(np.maximum.reduceat(weights, rows, axis=0), columns, axis=1)
            for name, weights in grid.heads.items()
        },
    )
