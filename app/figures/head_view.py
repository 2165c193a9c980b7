"""One head as head_view.js draws it: lines between the tokens, and a text on which pointing at a word paints."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from heedmap.app.figures.blocks import HeadView
from heedmap.app.figures.painted_text import Text
from heedmap.attribution.maps import AttentionMaps, Axis, Floats
from heedmap.attribution.units import Unit

SCRIPT = (Path(__file__).parent / "head_view.js").read_text(encoding="utf-8")

Piece = tuple[str, list[int]]  # some text, and the positions on an axis that it covers


def head_view(
    maps: AttentionMaps, at: tuple[int, int], units: Sequence[Unit], texts: Mapping[str, Text], row: int | None = None
) -> HeadView:
    """It opens on the word that holds `row`."""
    return HeadView({**axes_of(maps.query, maps.key, units, texts), **packed(maps.heads[at]), "row": row})


def axes_of(query: Axis, key: Axis, units: Sequence[Unit], texts: Mapping[str, Text]) -> dict[str, Any]:
    """Self-attention has one text, which is both pointed at and painted."""
    return {
        "rows": list(query.labels),
        "columns": list(key.labels),
        "attending": _passages(query, units, texts),
        "attended": None if key == query else _passages(key, units, texts),
    }


def packed(weights: Floats, floor: float = 0) -> dict[str, Any]:
    """A byte for each weight above `floor`. It holds the square root, so that small weights still add up rightly."""
    largest = float(weights.max(initial=0))
    levels = np.rint(255 * np.sqrt(np.where(weights > floor, weights, 0) / (largest or 1))).astype(np.uint8)
    return {"largest": round(largest, 6), "levels": base64.b64encode(zlib.compress(levels.tobytes())).decode()}


def _passages(axis: Axis, units: Sequence[Unit], texts: Mapping[str, Text]) -> list[tuple[str, list[Piece]]]:
    """Each text that the axis covers, under its title, and then the tokens that are in none of them."""
    in_texts: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    elsewhere = []
    for position, unit in enumerate(axis.units):
        if 0 <= unit < len(units) and units[unit].kind in texts and "start" in units[unit].details:
            in_texts[units[unit].kind][unit].append(position)
        else:
            elsewhere.append(position)
    passages = [(texts[kind].title, _in_text(texts[kind].text, units, held)) for kind, held in in_texts.items()]
    if elsewhere:
        passages.append(("Other tokens" if passages else axis.name, _from_labels(axis, elsewhere)))
    return passages


def _in_text(text: str, units: Sequence[Unit], positions: Mapping[int, list[int]]) -> list[Piece]:
    pieces: list[Piece] = []
    reached = min(units[unit].start for unit in positions)
    for unit in sorted(positions, key=lambda unit: units[unit].start):
        start, end = max(units[unit].start, reached), max(units[unit].end, reached)
        pieces += [(text[reached:start], []), (text[start:end], positions[unit])]
        reached = end
    return pieces


def _from_labels(axis: Axis, positions: Sequence[int]) -> list[Piece]:
    """The tokens of one unit make one word, and a token of no unit stands alone."""
    pieces: list[Piece] = []
    for _, run in groupby(positions, lambda position: (axis.units[position], axis.units[position] < 0 and position)):
        word = list(run)
        pieces += [("".join(axis.labels[position].removeprefix("##") for position in word), word), (" ", [])]
    return pieces
