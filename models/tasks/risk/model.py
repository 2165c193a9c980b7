"""The risk task: why did this patient's predicted risk rise lately?

The units are the observations in a window before the time of prediction. Their normalised values are the input, and all
else stays as it was: the earlier observations, the times, and which tests were ordered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.probe import ATTENTION, Edit, Maps, Probe, Site
from heedmap.attribution.problem import Case, Layout, PathPlan, Problem, rows_per_pass
from heedmap.attribution.units import Outcome, Target, Unit
from heedmap.attribution.wording import percent
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.core.encoded import Encoded, Readout, build_problem
from heedmap.models.core.model import Model
from heedmap.models.core.readouts import keeps_most
from heedmap.models.data.files.reading import ReadOptions
from heedmap.models.data.patients.reading import Events, read_records
from heedmap.models.data.patients.record import HOUR
from heedmap.models.data.patients.stay import Account, Stay, stay_of, unknown_codes, with_age
from heedmap.models.data.patients.variables import Variables
from heedmap.models.networks.observation_rnn import NetworkConfig, ObservationRNN
from heedmap.models.tasks.risk.schema import WINDOW_HOURS, Risk, RiskInputs, ago, amount, unit_of

_BASELINES = {
    "previous": "each variable's last value before the window",
    "typical": "each variable's typical value in the training data",
}
_SCORE_KINDS = {"last": "logit", "window_sum": "window_logit_sum", "window_mean": "window_logit_mean"}
_NO_STEPS = "the attention variant gives one logit for a whole stay, not one at every step"
_MAPS = "Attention over time"


class RiskModel(Model[RiskInputs, Risk]):
    """An LSTM that takes one step for each observation in the last `horizon_hours` of a stay."""

    task = "risk"
    baselines = _BASELINES
    network: ObservationRNN

    def __init__(self, name: str, network: ObservationRNN, variables: Variables, horizon_hours: float = 48.0) -> None:
        super().__init__(name, network)
        self.variables = variables
        self.horizon_hours = horizon_hours

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, name: str) -> "RiskModel":
        config, variables = NetworkConfig(**checkpoint.config["network"]), checkpoint.config["variables"]
        # Checked first, so that a manifest with absurd sizes cannot ask for more memory than its weights fill.
        shapes = [tuple(checkpoint.weights[f"lstm.weight_{side}_l0"].shape) for side in ("ih", "hh")]
        if shapes != [(4 * config.width, 1 + 2 * len(variables)), (4 * config.width, config.width)]:
            raise ValueError("its sizes do not match its weights")
        if config.codes != len(variables):
            raise ValueError("its variables do not match its network")
        network = ObservationRNN(config)
        network.load_state_dict(checkpoint.weights)
        return cls(name, network, Variables.from_config(variables), float(checkpoint.config["horizon_hours"]))

    def steepest_rise(self, *, events: Events, window_hours: float = WINDOW_HOURS, **reading: Any) -> float | None:
        """The `at` whose window holds the largest rise, or None if risk never rises over a whole window.

            model.explain(events="stay.csv", at=model.steepest_rise(events="stay.csv"))

        Args:
            events: The patient's record.
            window_hours: How long the rise may take.
            reading: How the record is read, as for `explain`: `patient`, `columns`, `codes` and so on.
        """
        account = self._read(self._typed({"events": events, "window_hours": window_hours, **reading}))
        stay, best, best_rise = account.stay, None, 0.0
        times = np.unique(stay.all_seconds)
        stride = self.horizon_hours * HOUR / 8
        with self.running():
            # A record longer than the model reads is searched in overlapping stretches, from its end. Only the end of
            # each counts, since earlier times are there predicted from less than the model would read for them.
            while True:
                progress.report("Looking for the steepest rise", int(np.sum(times > stay.at)), len(times))
                is_whole = stay.seconds[0] <= times[0]
                risks = _Window(self.network, stay, 0).risks
                ends = np.flatnonzero(np.diff(stay.seconds, append=np.inf))
                starts = np.searchsorted(stay.seconds, stay.seconds[ends] - window_hours * HOUR, side="right")
                counts = (starts > 0) & (is_whole | (stay.seconds[ends] > stay.at - stride))
                rises = np.where(counts, risks[ends] - risks[starts - 1], 0)
                if rises.max() > best_rise:
                    best, best_rise = float(stay.hours[ends[rises.argmax()]]), rises.max()
                if is_whole:
                    return best
                earlier = times[times <= max(stay.at - stride, times[0])][-1]
                stay = stay_of(account.record, account.variables, self.horizon_hours, earlier / HOUR)

    def _read(self, inputs: RiskInputs) -> Account:
        self._baseline(inputs.baseline)  # so that `predict` refuses what `explain` would
        if inputs.score != "last" and self.network.config.attention:
            raise InputError(f"score={inputs.score} does not apply: {_NO_STEPS}. Use score=last.")
        variables = self.variables.with_codes(inputs.codes).with_units(inputs.value_units)
        options = ReadOptions.of(inputs.columns, inputs.sheet, inputs.encoding)
        records = read_records(inputs.events, inputs.date_order, options, inputs.partial_bundle)
        record = with_age(records.choose(inputs.patient), variables, inputs.age)
        return Account(record, stay_of(record, variables, self.horizon_hours, inputs.at), variables)

    def _predict(self, inputs: RiskInputs) -> Risk:
        account = self._read(inputs)
        return _Window(self.network, account.stay, inputs.window_hours).prediction().warned(account.warnings())

    def _problem(self, inputs: RiskInputs) -> Problem:
        baseline, account = self._baseline(inputs.baseline), self._read(inputs)
        record, stay = account.record, account.stay
        window = _Window(self.network, stay, inputs.window_hours)
        if not len(window):
            raise InputError(
                f"Nothing was observed in the {window.hours:g} hours up to hour {stay.at / HOUR:g}, so there is "
                f"nothing to explain. Widen window_hours, or set at= to {stay.hours[-1]:g} or less."
            )
        risk = window.prediction()
        case = Case(
            inputs={"events": record.name, "patient": record.id or None, "at": risk.at, "window_hours": window.hours},
            prediction=risk.to_dict(),
            context=_context(account, window),
            settings={"score": inputs.score, "baseline": baseline},
            warnings=tuple(account.warnings()),
        )
        return build_problem(_EncodedStay(window, account, baseline).trace(), _RiskReadout(inputs.score), case)


class _Window:
    """The observations that are less than `hours` old, run from the state that the earlier ones left in the network.

    Tensors cover the window's steps, [1, step], unless they say otherwise.
    """

    @torch.no_grad()
    def __init__(self, network: ObservationRNN, stay: Stay, hours: float) -> None:
        self.network, self.stay, self.hours = network, stay, float(hours)
        self.first = first = int(np.searchsorted(stay.seconds, stay.at - round(hours * HOUR, 3), side="right"))
        latest = np.full(stay.codes.max() + 1, -1)
        np.maximum.at(latest, stay.codes[:first], np.arange(first))
        self.previous = latest[stay.codes[first:]]  # [step]: the latest of the same code before the window, or -1

        columns = torch.from_numpy(np.stack([stay.gaps, stay.codes, stay.values])[:, None])
        gaps, codes, raw = columns.to(network.output.weight)
        codes = codes.long()
        values = network.normaliser(codes, raw)
        self._gaps, self._codes, self.values = gaps[:, first:], codes[:, first:], values[:, first:]
        self.earlier_values = functional.pad(values, (0, 1))[:, self.previous]  # of the same code, or 0
        self._before, self._state = values.new_zeros(1, 0, network.config.width), None
        if first:
            self._before, self._state = network.recur(
                network.features(gaps[:, :first], codes[:, :first], values[:, :first])
            )
        both = torch.cat([self.values, self.earlier_values])
        logits = network.logits(self._whole_stay(both) if len(self) else self._before.expand(2, -1, -1))
        self.known_logits = logits[:, first:]  # [2, step]: with the real values, and with the earlier ones
        # After every step of the whole stay: as it was, and had every value in the window stayed at its earlier one.
        self.risks, self.unchanged_risks = logits.cpu().double().sigmoid().numpy()

    def __len__(self) -> int:
        return len(self.stay) - self.first

    def prediction(self) -> Risk:
        before = float(self.risks[self.first - 1]) if self.first else None
        return Risk.model_construct(
            risk=float(self.risks[-1]), risk_before=before, at=self.stay.at / HOUR, left_out=self.stay.left_out
        )

    def logits(self, values: Tensor, probe: Edit | None = None) -> Tensor:
        """[batch, step] values -> the logit after each step, or with attention only the last: [batch, 1]."""
        if not self.network.config.attention:
            return self.network.logits(self._within(values))
        outputs = self._whole_stay(values)
        return self.network.attend(outputs, self._codes.new_full((len(values), 1), outputs.shape[1] - 1), probe)

    def _within(self, values: Tensor) -> Tensor:
        return self.network.recur(self.network.features(self._gaps, self._codes, values), self._state)[0]

    def _whole_stay(self, values: Tensor) -> Tensor:
        return torch.cat([self._before.expand(len(values), -1, -1), self._within(values)], dim=1)


class _EncodedStay(Encoded):
    """A window's normalised values. The output is the logit after each step, or with attention only the last."""

    def __init__(self, window: _Window, account: Account, baseline: str) -> None:
        self.network, self.window, self.account, self.baseline = window.network, window, account, baseline
        config, values = window.network.config, window.values
        self.layout = _observations(window, account, baseline)
        starts = {"earlier" if unit.baseline_measured else "typical" for unit in self.layout}
        self.removal = f"With {{}} set back to {' or '.join(sorted(starts))} values"
        self.inputs = (values,)
        self.baselines = (window.earlier_values if baseline == "previous" else torch.zeros_like(values),)
        self.baseline_name = _BASELINES[baseline]
        floats = len(window) * (4 * config.codes + 16 * config.width)
        if config.attention:
            self.attention, self.refusals = (
                _StayAttention(window, account.variables),
                {"prediction_difference": _NO_STEPS},
            )
            floats += 4 * len(window.stay) * config.width
        else:
            self.running_prediction = self._risks
        self.chunk = rows_per_pass(floats, values.device, most=64 if values.is_cpu else 256)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self.window.logits(inputs[0], partial(probe, Site(ATTENTION, _MAPS, 0)) if probe else None)

    def on(self, network: Any) -> Self:
        network.lstm.flatten_parameters()
        return type(self)(_Window(network, self.window.stay, self.window.hours), self.account, self.baseline)

    def path(self, maps: Maps) -> PathPlan:
        return PathPlan(points=4)

    def known_outputs(self) -> dict[float, Tensor]:
        real, unchanged = self.window.known_logits.split(1)
        return {1.0: real, 0.0: unchanged} if self.baseline == "previous" else {1.0: real}

    def _risks(self) -> Tensor:
        """[step + 1, 1]: the risk before the window, or 0 where nothing came before it, and after each step."""
        risks = torch.from_numpy(self.window.risks)
        return torch.cat([risks.new_zeros(1), risks])[self.window.first :, None]


class _RiskReadout(Readout):
    """The log-odds of the risk: at the time of prediction, or summed or averaged over the window."""

    two_sided = True

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.targets = [Target("risk", _SCORE_KINDS[kind], "the predicted risk")]

    def score(self, output: Tensor) -> Tensor:
        if self._kind == "last":
            return output[:, -1:]
        return output.mean(dim=1, keepdim=True) if self._kind == "window_mean" else output.sum(dim=1, keepdim=True)

    def outcomes(self, encoded: _EncodedStay, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        logits = torch.cat([encoded.run(encoded.baselines), encoded.run_keeping(keep, probe)])
        start, *risks = logits[:, -1].cpu().double().sigmoid().tolist()
        real = float(encoded.window.risks[-1])
        predicted = encoded.window.prediction()
        return [
            Outcome(
                f"risk {percent(risk)}",
                keeps_most(risk, start, real),
                _change_in_words(real, risk, start),
                predicted.model_copy(update={"risk": risk}),
            )
            for risk in risks
        ]


def _change_in_words(real: float, risk: float, start: float) -> str:
    """The values may explain little of a risk, so the scale of what they do explain is given, in enough digits."""
    digits = next((digits for digits in range(1, 6) if abs(real - start) > 10 ** -(digits + 1)), 6)
    real_text, risk_text, start_text = (f"{share:.{digits}%}" for share in (real, risk, start))
    return f"the risk goes from {real_text} to {risk_text} ({start_text} with every observation set back)"


@dataclass(frozen=True)
class _StayAttention:
    """The attention variant's map covers the whole stay, so the window's weights sum to less than 1."""

    window: _Window
    variables: Variables

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        (weights,) = maps.values()
        return weights[0, self.window.first :]

    rollout = direct  # one layer, with no residual path

    def records(self, maps: Maps) -> list[AttentionMaps]:
        window, variables = self.window, self.variables.all
        steps = zip(window.stay.codes.tolist(), window.stay.hours.tolist(), strict=True)
        labels = [f"{variables[code].code} {hours:.1f} h" for code, hours in steps]
        key = Axis("observation", labels, [-1] * window.first + list(range(len(window))))
        query = Axis("prediction", ["risk"], [-1])
        return [AttentionMaps.of(_MAPS, ["Attention"], query, key, [weights.numpy() for weights in maps.values()])]


def _observations(window: _Window, account: Account, baseline: str) -> Layout:
    """A unit for each step of the window. A sentence names it as the user's file does: Lactate 5.2 mmol/L, 3 h ago."""
    stay, first = window.stay, window.first
    codes, typical = stay.codes[first:], window.network.normaliser.typical().cpu().numpy()
    measured = (window.previous >= 0) & (baseline == "previous")
    starts = np.where(measured, stay.values[window.previous], typical[codes])
    columns = (column.tolist() for column in (stay.hours[first:], codes, stay.values[first:], starts, measured))
    units, names = [], []
    for step, (hours, code, value, start, is_measured) in enumerate(zip(*columns, strict=True), first):
        variable, written = account.variables.all[code], {name: one[step] for name, one in account.written.items()}
        details = {"hours": hours, "code": variable.code, "value": value, "value_unit": variable.unit}
        details |= {"baseline_value": start, "baseline_measured": is_measured, **written}
        opening = f"{variable.title} {written['bound']}"
        units.append(Unit("observation", f"{opening}{value:.4g} at {hours:.1f} h", details))
        value_unit = unit_of(variable.unit) if written["file_value"] == value else written["file_unit"]
        result = f"{opening}{amount(written['file_value'])} {value_unit}".strip()
        names.append(f"{result}, {ago(stay.at / HOUR - hours)}")
    return Layout(units, torch.arange(len(units)), nouns="observations", names=names)


def _context(account: Account, window: _Window) -> dict[str, Any]:
    """All that the view draws, as the schema's `RiskContext` has it."""
    stay, variables, codes = account.stay, account.variables.all, account.stay.codes.tolist()
    used = [variables[code] for code in sorted(set(codes))]
    return {
        "curve": {
            "hours": stay.hours.tolist(),
            "code": [variables[code].code for code in codes],
            "value": stay.values.tolist(),
            "risk": window.risks.tolist(),
            **account.written,
        },
        "steps_before": window.first,
        "risks_with_values_unchanged": window.unchanged_risks[window.first :].tolist(),
        "variables": {one.code: {"title": one.title, "unit": one.unit} for one in used},
        "origin": stay.origin and stay.origin.isoformat(),
        "left_out": list(stay.left_out),
        "unknown_codes": unknown_codes(account.record, account.variables),
        "reading": account.reading().to_dict(),
    }
