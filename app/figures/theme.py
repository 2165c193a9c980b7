"""One set of colours, one chart style and one set of marks, legible on light and dark backgrounds.

Every picture takes its units from `marks_of`, and explains them with `key`, so that they look alike everywhere.
"""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
from markupsafe import Markup
from numpy.typing import ArrayLike

from heedmap.app.figures.blocks import Html, number
from heedmap.attribution.explanation import Explanation, deciding_units

# Orange against blue survives every common kind of colour blindness. Zero is transparent, so it suits any background.
RAISES_RGB, LOWERS_RGB, WEIGHT_RGB = (230, 110, 20), (36, 125, 215), (135, 85, 215)
RAISES, LOWERS, WEIGHT = (f"rgb{colour}" for colour in (RAISES_RGB, LOWERS_RGB, WEIGHT_RGB))
MUTED = "rgb(135, 140, 150)"
FAINT = "rgba(135, 140, 150, 0.22)"
CATEGORIES = ("#009E73", "#CC79A7", "#56B4E9", "#E6C229", "#8C6BB1", "#A6761D", "#7F8C99", "#D55E00", "#0072B2")
STRONGEST_PAINT = 0.72  # text of either theme stays readable on it

# Reports may hold patient data, so no chart offers Plotly's cloud service.
CHART_CONFIG = {"showSendToCloud": False, "displaylogo": False, "modeBarButtonsToRemove": ["lasso2d", "select2d"]}

_AXIS = {"gridcolor": FAINT, "zerolinecolor": MUTED, "automargin": True, "title": {"standoff": 10}}
_TEMPLATE = go.layout.Template(layout={"xaxis": _AXIS, "yaxis": _AXIS, "colorway": CATEGORIES})

# Each state's look and meaning. Its style in HTML is the class `hm-<state>`.
STATES = {
    "evidence": ("Solid box", "the evidence that decides the result"),
    "missed": ("Dashed box", "it matters more than is shown"),
    "struck": ("Dotted box", "removed"),
    "unmeasured": ("Hatched", "not measured"),
    "unknown": ("Wavy underline", "the model cannot read it"),
}
# The boxes in a chart. In a page, blocks.css turns the evidence's grey into the colour of the text.
OUTLINES: dict[str, dict[str, Any]] = {
    "evidence": {"color": "rgb(108, 114, 126)", "width": 2, "dash": "solid"},
    "missed": {"color": "rgb(214, 54, 72)", "width": 2, "dash": "5px,3px"},
    "struck": {"color": MUTED, "width": 2, "dash": "2px,3px"},
}


def rgba(colour: tuple[int, int, int], alpha: float) -> str:
    return f"rgba({colour[0]},{colour[1]},{colour[2]},{alpha:.3f})"


DIVERGING = [
    [0, rgba(LOWERS_RGB, 1)],
    [0.5, rgba(LOWERS_RGB, 0)],
    [0.5, rgba(RAISES_RGB, 0)],
    [1, rgba(RAISES_RGB, 1)],
]
SEQUENTIAL = [[0, rgba(WEIGHT_RGB, 0)], [1, rgba(WEIGHT_RGB, 1)]]


@dataclass(frozen=True)
class Scale:
    """Colours for values: centred on zero where they have a sign."""

    limit: float
    signed: bool

    @classmethod
    def of(cls, values: ArrayLike, signed: bool) -> "Scale":
        return cls(float(np.nanmax(np.abs(values), initial=0)) or 1.0, signed)

    def share(self, value: float) -> float:
        """Of the scale's length. A value that was not measured takes none."""
        return 0.0 if math.isnan(value) else min(abs(value) / self.limit, 1)

    def colour(self, value: float, strongest: float = STRONGEST_PAINT) -> str:
        hue = WEIGHT_RGB if not self.signed else RAISES_RGB if value >= 0 else LOWERS_RGB
        return rgba(hue, strongest * self.share(value))

    def legend(
        self, what: str = "score", strongest: float = STRONGEST_PAINT, ends: tuple[str, str] | None = None
    ) -> Markup:
        """`ends` say what the two signs mean, where that is more than lowering and raising `what`."""
        lowers, raises = ends or (f"lowers the {what}", "raises it")
        stops = [-self.limit, -1e-30, 0, self.limit] if self.signed else [0, self.limit]
        places = (0, 50, 50, 100) if self.signed else (0, 100)
        ramp = ", ".join(f"{self.colour(stop, strongest)} {at}%" for stop, at in zip(stops, places, strict=True))
        low = f"{lowers} {number(-self.limit)}" if self.signed else "0"
        high = f"{number(self.limit, sign=True)} {raises}" if self.signed else f"{number(self.limit)} most weight"
        return Markup(
            '<div class="hm-legend"><span>{}</span><i style="background: linear-gradient(90deg, {})"></i>'
            "<span>{}</span></div>"
        ).format(low, ramp, high)


def one_line(text: object, most: int | None = None) -> str:
    plain = " ".join(str(text).split()) or "␣"
    return plain if most is None or len(plain) <= most else plain[: most - 1] + "…"


def label(text: object, most: int | None = None) -> str:
    """A user's text as a Plotly label, hover text or title, all of which Plotly would otherwise read as markup."""
    # Plotly takes $...$ for mathematics where a notebook has loaded MathJax, and %{...} for a template field.
    return html.escape(one_line(text, most), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def styled(traces: Any, height: int, **layout: Any) -> go.Figure:
    """Traces as a figure with Heedmap's look. It names its template, since importing Streamlit changes the default."""
    figure = go.Figure(traces).update_layout(
        template=_TEMPLATE,
        height=height,
        margin={"l": 10, "r": 10, "t": 30, "b": 10},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font={"family": "system-ui, sans-serif", "size": 13},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    )
    return figure.update_layout(**layout)


@dataclass(frozen=True)
class Mark:
    """A unit's value, or the total of several. It is NaN where nothing was measured, and so cannot pass for 0."""

    value: float
    states: frozenset[str] = frozenset()

    @property
    def size(self) -> float:
        """To rank by. What was not measured comes last."""
        return -1.0 if math.isnan(self.value) else abs(self.value)

    @property
    def classes(self) -> str:
        return "".join(f" hm-{state}" for state in STATES if state in self.states)

    def text(self, signed: bool) -> str:
        is_partial = "unmeasured" in self.states and not math.isnan(self.value)
        return "partly measured, " * is_partial + number(self.value, sign=signed)


def marks_of(result: Explanation, target: int, *, of_parts: bool = False) -> list[Mark]:
    """One for each unit, or for each of their parts."""
    found, off = result.targets[target], result.experiments.get("switched_off", ())
    members = {
        "evidence": set(() if off else deciding_units(found)),  # with units off, the prediction is another
        "missed": set(found.checks.get("challenge", {}).get("missed", ())),
        "struck": set(off),
        "unmeasured": set(found.unmeasured).difference(off),
    }
    owners = [part.unit for part in result.parts] if of_parts else range(len(result.units))
    values = np.asarray(found.part_values if of_parts else found.values).tolist()
    states = [frozenset(state for state, units in members.items() if unit in units) for unit in owners]
    return [Mark(math.nan if "unmeasured" in own else value, own) for value, own in zip(values, states, strict=True)]


def total(marks: Iterable[Mark]) -> Mark:
    """The sum of those that were measured, with the states of all."""
    marks = list(marks)
    values = [mark.value for mark in marks if not math.isnan(mark.value)]
    return Mark(sum(values) if values else math.nan, frozenset().union(*(mark.states for mark in marks)))


def strongest(marks: Sequence[Mark], most: int | None = None) -> list[int]:
    """Their indices, the largest first. One that has a box is listed however weak it is alone."""
    order = sorted(range(len(marks)), key=lambda at: -marks[at].size)
    return [at for rank, at in enumerate(order) if most is None or rank < most or marks[at].states & OUTLINES.keys()]


def scale_of(marks: Iterable[Mark], signed: bool) -> Scale:
    return Scale.of([mark.value for mark in marks], signed)


def key(marks: Iterable[Mark]) -> Markup:
    """A legend entry for each state among the marks."""
    states = total(marks).states
    entry = Markup('<span><span class="hm-{}">{}</span> {}</span>')
    entries = Markup(" ").join(entry.format(state, *STATES[state]) for state in STATES if state in states)
    return entries and Markup('<p class="hm-caption hm-key">{}</p>').format(entries)


def legend(marks: Iterable[Mark]) -> list[Html]:
    """The key, to stand under a chart, if there is anything in it."""
    return [Html(markup)] if (markup := key(marks)) else []
