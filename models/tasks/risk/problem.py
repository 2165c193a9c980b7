"""A window of observations as a problem: its normalised values are the inputs, and all else stays as it was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.problem import Case, HeadStart, Outcome, PathPlan, Problem, Trace
from heedmap.attribution.units import Target, Unit
from heedmap.models.data.patients.account import Account, unknown_codes
from heedmap.models.data.patients.record import HOUR, Record
from heedmap.models.data.patients.variables import Variables
from heedmap.models.task import scrambled_copy
from heedmap.models.tasks.risk.passes import SCORES, Pass, Window, run_windows, score_of

BASELINES = {
    "previous": "each variable's last value before the window",
    "typical": "each variable's typical value in the training data",
}
MOST_REMAINS = 0.5
NO_STEPS = "the attention variant gives one logit for a whole stay, not one at every step"


@dataclass(frozen=True, eq=False)
class Request:
    """What was asked, checked and read, before the network has run."""

    record: Record
    variables: Variables  # with the user's own codes
    window: Window
    score: str = "last"
    baseline: str = "previous"

    @cached_property
    def account(self) -> Account:
        return Account(self.record, self.window.stay, self.variables)


@dataclass(frozen=True)
class RiskPrediction:
    risk: float
    risk_before: float  # at the window's start; 0 if nothing was observed before it
    at: float  # hours
    left_out: Sequence[dict[str, Any]]


def prediction_of(window: Window, run: Pass) -> RiskPrediction:
    before = float(run.risks[window.first - 1]) if window.first else 0.0
    return RiskPrediction(float(run.risks[-1]), before, window.stay.at / HOUR, window.stay.left_out)


def problem_of(request: Request, run: Pass) -> Problem:
    window, variables, network = request.window, request.variables, run.network
    typical = network.normaliser.typical().cpu().numpy()
    units = _units(request, variables, typical)
    baseline = run.earlier_values if request.baseline == "previous" else torch.zeros_like(run.values)

    def predict_without(keep: Tensor) -> list[Outcome]:
        rows = torch.cat([baseline, torch.where(keep, run.values, baseline)])
        start, *risks = run.logits(rows)[:, -1].double().sigmoid().tolist()
        change = float(run.risks[-1]) - start
        return [
            Outcome(f"risk {one:.1%}", abs(change) < 1e-6 or (one - start) / change > MOST_REMAINS) for one in risks
        ]

    def scrambled(seed: int) -> Problem:
        twin = scrambled_copy(network, seed)
        twin.lstm.flatten_parameters()
        return problem_of(request, run_windows(twin, [window])[0])

    def running_prediction() -> Tensor:
        return torch.from_numpy(np.append(0.0, run.risks)[window.first :, None]).to(run.values.device)

    real, unchanged = score_of(run.known_logits, request.score)
    attends = network.config.attention
    floats = len(window) * (4 * network.config.codes + 16 * network.config.width)
    floats += attends * 4 * len(window.stay) * network.config.width
    return Problem(
        inputs=(run.values,),
        baselines=(baseline,),
        score=lambda values: run.score(values, request.score),
        units=units,
        targets=[Target("risk", SCORES[request.score])],
        baseline_name=BASELINES[request.baseline],
        chunk=rows_per_pass(floats, run.values.device, most=256 if run.values.is_cuda else 64),
        path=PathPlan(points=4),
        case=_case(request, run, variables),
        predict_without=predict_without,
        attention=_StayAttention(run, lambda: _steps_axis(window, variables)) if attends else None,
        scrambled=scrambled,
        two_sided=True,
        running_prediction=None if attends else running_prediction,
        head_start=HeadStart({1.0: real, 0.0: unchanged} if request.baseline == "previous" else {1.0: real}),
        refusals={"prediction_difference": NO_STEPS} if attends else {},
    )


def _units(request: Request, variables: Variables, typical: np.ndarray) -> list[Unit]:
    window, stay = request.window, request.window.stay
    codes = stay.codes[window.first :]
    measured = (window.previous >= 0) & (request.baseline == "previous")
    starts = np.where(measured, stay.values[window.previous], typical[codes])
    columns = (stay.hours[window.first :], codes, stay.values[window.first :], starts, measured)
    return [
        Unit(
            "observation",
            f"{variables.all[code].title} {value:.4g} at {hours:.1f} h",
            {
                "hours": hours,
                "code": variables.all[code].code,
                "value": value,
                "value_unit": variables.all[code].unit,
                "baseline_value": start,
                "baseline_measured": known,
                **{name: column[step] for name, column in request.account.written.items()},
            },
        )
        for step, (hours, code, value, start, known) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), window.first
        )
    ]


def _case(request: Request, run: Pass, variables: Variables) -> Case:
    record, window, stay = request.record, request.window, request.window.stay
    prediction = prediction_of(window, run)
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
        warnings=tuple(request.account.warnings()),
    )


def _steps_axis(window: Window, variables: Variables) -> Axis:
    steps = zip(window.stay.codes.tolist(), window.stay.hours.tolist(), strict=True)
    labels = [f"{variables.all[code].code} {hours:.1f} h" for code, hours in steps]
    return Axis("observation", labels, [-1] * window.first + list(range(len(window))))


@dataclass(frozen=True, eq=False)
class _StayAttention:
    """The one map of the attention variant. It covers the whole stay, so the window's weights sum to less than 1."""

    run: Pass
    steps: Callable[[], Axis]
    head_axis = 1

    @cached_property
    def _trace(self) -> Trace:
        values = self.run.values.detach().requires_grad_()
        with torch.enable_grad():
            logit, weights = self.run.attend(values)
            return Trace((values,), logit[0], [weights])

    def trace(self) -> Trace:
        return self._trace

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return mixed[0][0, 0, -self.run.values.shape[1] :]

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return self.direct(mixed, target)  # one layer, with no residual path

    def records(self) -> list[AttentionMaps]:
        weights = self._trace.maps[0][0].detach().cpu().numpy()
        query = Axis("prediction", ["risk"], [-1])
        return [AttentionMaps.of("Attention over time", ["Attention"], query, self.steps(), [weights])]
