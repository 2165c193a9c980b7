"""What a view is made of. Pages and reports draw the same blocks, and all their strings are plain text."""

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import plotly.graph_objects as go
from markupsafe import Markup
from PIL import Image

Tone = Literal["plain", "pass", "fail", "inconclusive", "warning", "error", "remark", "question"]

STYLE = "".join(sheet.read_text(encoding="utf-8") for sheet in sorted(Path(__file__).parent.glob("*.css")))

# The tone is said in a word as well as a colour.
_TAGS = {
    "pass": "Passed",
    "fail": "Failed",
    "inconclusive": "Inconclusive",
    "warning": "Caution",
    "error": "Problem",
    "remark": "Note",
    "question": "Question",
}
NOT_MEASURED = "not measured"
_NUMBER = re.compile(rf"[-+−<>]?[\d.,]+(e[-+]?\d+)? ?(%|m?s|h|×)?|–|{NOT_MEASURED}|")


@dataclass(frozen=True)
class Headline:
    """The prediction, large: label "Answer", text "1932", detail "93% likely"."""

    label: str
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """A caption, or with a tone, a call-out."""

    text: str
    tone: Tone = "plain"
    lead: str = ""  # the text's opening, where that says the tone in its own words


@dataclass(frozen=True)
class Table:
    """Columns of numbers, percentages among them, are aligned right. Floats get three significant digits."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]
    statuses: Sequence[str] = ()  # one for each row, if a filter is to hide some


@dataclass(frozen=True)
class Html:
    """Build it with `Markup("<b>{}</b>").format(text)`, which escapes its arguments."""

    markup: Markup


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure that has been through `theme.styled`. `name` is its text alternative and its download's name."""

    figure: go.Figure
    name: str


@dataclass(frozen=True, eq=False)
class HeadView:
    """One attention head to point at, which a script draws from `data`. A still figure leaves it out."""

    data: Mapping[str, Any]


@dataclass(frozen=True)
class Folded:
    """Blocks that show once their title is clicked."""

    title: str
    blocks: Sequence["Block"]


Block = Headline | Heading | Note | Table | Html | Chart | HeadView | Folded


def to_markup(block: Headline | Heading | Note | Table | Html) -> Markup:
    """The HTML of a block that needs no script. All text is escaped here."""
    match block:
        case Html():
            return block.markup
        case Heading():
            return Markup('<h3 class="hm-heading">{}</h3>').format(block.text)
        case Headline():
            return Markup(
                '<div class="hm-headline"><div class="hm-label">{}</div><div class="hm-answer{}" dir="auto">{}</div>'
                '<div class="hm-detail">{}</div></div>'
            ).format(block.label, " hm-long" if len(block.text) > 60 else "", block.text, block.detail)
        case Note(tone="plain"):
            return caption(block.text)
        case Note():
            return Markup('<p class="hm-note hm-{}" role="{}"><strong>{}</strong> <span>{}</span></p>').format(
                block.tone,
                "alert" if block.tone == "error" else "status",
                block.lead or _TAGS[block.tone],
                block.text.removeprefix(block.lead).lstrip(),
            )
        case Table():
            return _table(block)


def caption(text: str) -> Markup:
    return Markup('<p class="hm-caption">{}</p>').format(text)


def number(value: float, *, sign: bool = False) -> str:
    """Three significant digits, with whole thousands written out."""
    if math.isnan(value):
        return NOT_MEASURED
    digits = ",.0f" if 999.5 <= abs(value) < 1e9 else ".3g"
    return re.sub("^-", "−", format(value, f"+{digits}" if sign else digits))


def data_url(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def image_url(image: Image.Image) -> str:
    """A JPEG, unless the image is partly transparent."""
    file, image_type = io.BytesIO(), "png" if image.has_transparency_data else "jpeg"
    image.save(file, image_type, quality=85, compress_level=1)
    return data_url(file.getvalue(), image_type)


def _table(table: Table) -> Markup:
    rows = [[_cell(value) for value in row] for row in table.rows]
    numeric = [bool(rows) and all(_NUMBER.fullmatch(row[at]) for row in rows) for at in range(len(table.columns))]

    def line(tag: str, cells: list[str], status: str | None = None) -> Markup:
        cell = Markup('<{0} class="{1}"><bdi>{2}</bdi></{0}>')
        inside = (
            cell.format(tag, "hm-number" if right else "", text) for text, right in zip(cells, numeric, strict=True)
        )
        attribute = Markup(' data-status="{}"').format(status) if status else ""
        return Markup("<tr{}>{}</tr>").format(attribute, Markup().join(inside))

    return Markup('<div class="hm-table"><table><thead>{}</thead><tbody>{}</tbody></table></div>').format(
        line("th", list(table.columns)), Markup().join(line("td", *row) for row in zip_longest(rows, table.statuses))
    )


def _cell(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return number(value)
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)
