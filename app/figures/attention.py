"""Dense attention: an overview of all heads, one head in full, and one word's attention painted on the text."""

import base64
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from markupsafe import Markup
from PIL import Image

from heedmap.app.figures.blocks import Chart, Html
from heedmap.app.figures.heatmap import heatmap
from heedmap.app.figures.markup import number
from heedmap.app.figures.painted_text import Text, marks_by_kind, painted
from heedmap.app.figures.theme import WEIGHT_RGB
from heedmap.attribution.maps import AttentionMaps, Floats
from heedmap.attribution.units import Unit

At = tuple[int, int]  # layer, head

OVERVIEW_CAPTION = "Each tile is one head, coarsened and on its own scale: rows attend to columns."


def head_name(maps: AttentionMaps, at: At) -> str:
    layer = maps.layers[at[0]]
    return layer if maps.head_count == 1 else f"{layer}, head {at[1] + 1}"


def overview(maps: AttentionMaps, chosen: Collection[At] = ()) -> Html:
    """A row per layer and a column per head."""
    heads = range(maps.head_count)
    cells = [Markup("<span></span>"), *(Markup("<span>{}</span>").format(head + 1) for head in heads)]
    for layer, name in enumerate(maps.layers):
        cells.append(Markup('<span class="hm-row">{}</span>').format(name))
        cells += [_tile(maps, (layer, head), chosen) for head in heads]
    return _grid(f"max-content repeat({maps.head_count}, minmax(16px, 54px))", cells)


def ranked_overview(maps: AttentionMaps, importance: Mapping[At, float], chosen: Collection[At] = ()) -> Html:
    """The heads whose loss lowers the score most come first."""
    tile = Markup("<figure>{}<figcaption>{}<br><b>{}</b></figcaption></figure>")
    cells = [
        tile.format(_tile(maps, at, chosen), head_name(maps, at), number(importance[at], sign=True))
        for at in sorted(importance, key=lambda at: -importance[at])
    ]
    return _grid("repeat(auto-fill, minmax(68px, 1fr))", cells)


def head_chart(maps: AttentionMaps, at: At) -> Chart:
    figure = heatmap(
        maps.heads[at],
        maps.query.labels,
        maps.key.labels,
        signed=False,
        row_title=f"{maps.query.name} (attends)",
        column_title=f"{maps.key.name} (attended to)",
        value_title="attention",
    )
    return Chart(figure, f"{maps.name}, {head_name(maps, at)}")


def query_choices(maps: AttentionMaps, units: Sequence[Unit]) -> list[tuple[str, list[int]]]:
    """Each word on the query axis with its rows. A row that belongs to no word stands alone."""
    choices: list[tuple[str, list[int]]] = []
    for row, (text, unit) in enumerate(zip(maps.query.labels, maps.query.units, strict=True)):
        if unit >= 0 and row and maps.query.units[row - 1] == unit:
            choices[-1][1].append(row)
        else:
            choices.append((units[unit].label if unit >= 0 else text, [row]))
    return choices


def attended_by(maps: AttentionMaps, at: At, rows: Sequence[int], units: Sequence[Unit]) -> tuple[Floats, float]:
    """The rows' mean attention to each unit, and the share that goes to no unit (special tokens)."""
    weights = maps.heads[at][list(rows)].mean(axis=0)
    totals = np.bincount(np.asarray(maps.key.units) + 1, weights, minlength=len(units) + 1)
    return totals[1:].astype(float), float(totals[0])


def painted_attention(
    maps: AttentionMaps, weights: Floats, rows: Sequence[int], units: Sequence[Unit], texts: Mapping[str, Text]
) -> Html:
    """`weights` [unit] on the texts that the keys come from, with the attending word underlined."""
    keys = sorted({unit for unit in maps.key.units if unit >= 0})
    marks = marks_by_kind([units[unit] for unit in keys], weights[keys].tolist())
    own = maps.query.units[rows[0]]
    outlines = {units[own].kind: (units[own].start, units[own].end)} if own >= 0 else {}
    shown = {kind: replace(text, outline=outlines.get(kind)) for kind, text in texts.items() if kind in marks}
    return painted(shown, marks, signed=False)


def _grid(columns: str, cells: Sequence[Markup]) -> Html:
    return Html(
        Markup('<div class="hm-tiles" style="grid-template-columns: {}">{}</div>').format(columns, Markup().join(cells))
    )


def _tile(maps: AttentionMaps, at: At, chosen: Collection[At]) -> Markup:
    weights = maps.overview[at]
    pixels = np.empty((*weights.shape, 4), dtype=np.uint8)
    pixels[..., :3] = WEIGHT_RGB
    pixels[..., 3] = 255 * weights / (weights.max() or 1)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return Markup('<img class="{0}" alt="{1}" title="{1}" src="data:image/png;base64,{2}">').format(
        "hm-chosen" * (at in chosen), head_name(maps, at), base64.b64encode(file.getvalue()).decode()
    )
