"""What a view is made of. Pages and reports draw the same blocks, and all their strings are plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import plotly.graph_objects as go
from markupsafe import Markup

Tone = Literal["plain", "pass", "fail", "inconclusive", "warning", "error", "remark", "question"]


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
    title: str
    blocks: Sequence["Block"]


Block = Headline | Heading | Note | Table | Html | Chart | HeadView | Folded
