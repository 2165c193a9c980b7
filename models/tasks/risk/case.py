"""What a result says about a stay: its observations, its risks, and how its record was read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from heedmap.attribution.problem import Case
from heedmap.attribution.units import Unit
from heedmap.models.data.patients.account import Account, unknown_codes
from heedmap.models.data.patients.record import HOUR, Record
from heedmap.models.data.patients.variables import Variables
from heedmap.models.tasks.risk.passes import Window, WindowPass
from heedmap.models.tasks.risk.schema import ago, amount, unit_of


@dataclass(frozen=True, eq=False)
class Request:
    """What was asked, checked and read, before the network has run."""

    record: Record
    variables: Variables  # with the user's own codes and units
    window: Window
    score: str = "last"
    baseline: str = "previous"

    @cached_property
    def account(self) -> Account:
        return Account(self.record, self.window.stay, self.variables)


@dataclass(frozen=True)
class RiskPrediction:
    risk: float
    risk_before: float | None  # at the window's start; None if nothing was observed before it
    at: float  # hours
    left_out: Sequence[dict[str, Any]]
    warnings: tuple[str, ...] = ()


def prediction_of(request: Request, run: WindowPass) -> RiskPrediction:
    first, stay = request.window.first, request.window.stay
    before = float(run.risks[first - 1]) if first else None
    return RiskPrediction(
        float(run.risks[-1]), before, stay.at / HOUR, stay.left_out, tuple(request.account.warnings())
    )


def units_of(request: Request, typical: np.ndarray) -> list[Unit]:
    window, stay, variables = request.window, request.window.stay, request.variables
    codes = stay.codes[window.first :]
    measured = (window.previous >= 0) & (request.baseline == "previous")
    starts = np.where(measured, stay.values[window.previous], typical[codes])
    columns = (stay.hours[window.first :], codes, stay.values[window.first :], starts, measured)
    written = request.account.written
    return [
        Unit(
            "observation",
            f"{variables.all[code].title} {written['bound'][step]}{value:.4g} at {hours:.1f} h",
            {
                "hours": hours,
                "code": variables.all[code].code,
                "value": value,
                "value_unit": variables.all[code].unit,
                "baseline_value": start,
                "baseline_measured": known,
                **{name: column[step] for name, column in written.items()},
            },
        )
        for step, (hours, code, value, start, known) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), window.first
        )
    ]


def name_of(observation: Unit, request: Request) -> str:
    """As the user's file has it: Lactate 5.2 mmol/L, 3 h ago."""
    title = next(variable.title for variable in request.variables.all if variable.code == observation.code)
    unit = unit_of(observation.value_unit) if observation.file_value == observation.value else observation.file_unit
    measured = f"{title} {observation.bound}{amount(observation.file_value)} {unit}".strip()
    return f"{measured}, {ago(request.window.stay.at / HOUR - observation.hours)}"


def case_of(request: Request, run: WindowPass) -> Case:
    record, window, stay, variables = request.record, request.window, request.window.stay, request.variables
    prediction = prediction_of(request, run)
    codes = stay.codes.tolist()
    used = [variables.all[code] for code in sorted(set(codes))]
    return Case(
        inputs={"events": record.name, "patient": record.id or None, "at": prediction.at, "window_hours": window.hours},
        prediction={"risk": prediction.risk, "risk_before": prediction.risk_before},
        context={
            "curve": {
                "hours": stay.hours.tolist(),
                "code": [variables.all[code].code for code in codes],
                "value": stay.values.tolist(),
                "risk": run.risks.tolist(),
                **request.account.written,
            },
            "steps_before": window.first,
            "risks_with_values_unchanged": run.unchanged_risks[window.first :].tolist(),
            "variables": {one.code: {"title": one.title, "unit": one.unit} for one in used},
            "origin": stay.origin and stay.origin.isoformat(),
            "left_out": list(stay.left_out),
            "unknown_codes": unknown_codes(record, variables),
            "reading": request.account.reading().to_dict(),
        },
        settings={"score": request.score, "baseline": request.baseline},
        warnings=prediction.warnings,
    )
