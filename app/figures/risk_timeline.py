"""A risk result's observations on their time axis, and each of them in clinical words."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.explanation import Explanation


@dataclass(frozen=True, eq=False)
class Timeline:
    result: Explanation

    @cached_property
    def curve(self) -> dict[str, NDArray[Any]]:
        """`hours`, `code`, `value` and `risk`, for every step that the model read."""
        return {name: np.array(values) for name, values in self.result.context["curve"].items()}

    @property
    def first(self) -> int:
        """The window's first step."""
        return self.result.context["steps_before"]

    @property
    def at(self) -> float:
        return self.result.inputs["at"]

    @property
    def start(self) -> float:
        """Of the window, or of the stay if that is later."""
        return max(self.at - self.result.inputs["window_hours"], float(self.curve["hours"][0]))

    @cached_property
    def origin(self) -> datetime | None:
        origin = self.result.context["origin"]
        return datetime.fromisoformat(origin) if origin else None

    @property
    def axis_title(self) -> str:
        if self.origin is None:
            return "hours since admission"
        return f"time ({self.origin.tzname()})" if self.origin.tzinfo else "time"

    def places(self, hours: Any) -> list[Any]:
        """Hours as positions on the time axis: themselves, or clock times."""
        if self.origin is None:
            return [float(one) for one in hours]
        return [(self.origin.replace(tzinfo=None) + timedelta(hours=float(one))).isoformat() for one in hours]

    def title(self, code: str) -> str:
        return self.result.context["variables"][code]["title"]

    def unit(self, code: str) -> str:
        unit = self.result.context["variables"][code]["unit"]
        return "" if unit == "fraction" else unit

    def in_words(self, index: int) -> str:
        """Lactate 1.8 to 5.2 mmol/L, 3 h ago"""
        one = self.result.units[index]
        now, before = amount(one.value), amount(one.baseline_value)
        measure = f"{now} {self.unit(one.code)}".strip()
        if not one.baseline_measured:
            change = f"{measure} (typical: {amount(float(f'{one.baseline_value:.3g}'))})"
        else:
            change = f"still {measure}" if now == before else f"{before} to {measure}"
        return f"{self.title(one.code)} {change}, {ago(self.at - one.hours)}"

    def totals(self, target: int) -> dict[str, float]:
        """Each variable's summed values, largest in size first."""
        totals: dict[str, float] = {}
        for unit, value in zip(self.result.units, self.result.targets[target].values.tolist(), strict=True):
            totals[unit.code] = totals.get(unit.code, 0.0) + value
        return dict(sorted(totals.items(), key=lambda item: -abs(item[1])))


def moment(hours: float, origin: datetime | None) -> str:
    if origin is None:
        return f"hour {round(hours, 2):g}"
    time = origin + timedelta(hours=hours)
    return f"{time.day} {time:%b %Y, %H:%M}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def ago(hours: float) -> str:
    minutes = math.floor(hours * 60 + 0.5)
    return "just now" if minutes == 0 else f"{minutes} min ago" if minutes < 60 else f"{round(hours, 1):g} h ago"


def percent(risk: float) -> str:
    return f"{risk:.0%}" if 0.095 <= risk < 0.99 else f"{risk:.1%}"
