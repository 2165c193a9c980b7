"""Where a result came from: freezing one with its model and input, and testing later that it is about them."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation, TargetResult, frozen
from heedmap.attribution.internals.network import TASK as INSIDE
from heedmap.attribution.methods.base import Attribution
from heedmap.attribution.options import Options
from heedmap.attribution.problem import Case, Problem, sum_by_owner
from heedmap.attribution.recording import recorded
from heedmap.attribution.units import Unit
from heedmap.attribution.version import VERSION

_SAME_SCORE = 1e-3  # another device or library version rounds differently
SAME_VALUES = 0.02  # as a share of the largest; integrated gradients may then refine its path elsewhere


@dataclass(frozen=True)
class Origin:
    """Which model a result came from."""

    task: str
    model: str
    versions: Mapping[str, Any] = field(default_factory=dict)

    def result(self, method: str, case: Case, units: Iterable[Unit], targets: Sequence[TargetResult]) -> Explanation:
        """An explanation that bears this origin."""
        return Explanation(
            task=self.task,
            model=self.model,
            method=method,
            settings=case.settings,
            warnings=tuple(case.warnings),
            versions={"heedmap": VERSION, "torch": str(torch.__version__), **self.versions},
            inputs=case.inputs,
            context=case.context,
            prediction=case.prediction,
            units=tuple(units),
            targets=targets,
        )


def explanation_of(
    problem: Problem, method: str, attribution: Attribution, origin: Origin, *, maps: bool = True
) -> Explanation:
    """Freeze an attribution with its case. `maps=False` leaves the attention maps out."""
    parts, part_values = _split_into_parts(problem, attribution)
    unmeasured = tuple(attribution.unmeasured)

    def column(values: Tensor | None, at: int) -> Any:
        return None if values is None else frozen(values[:, at].cpu().numpy())

    def entry(values: Tensor | None, at: int) -> Any:
        return None if values is None else values[at].item()

    targets = [
        TargetResult(
            target.label,
            target.score_kind,
            score=entry(problem.scores, at),
            baseline_score=entry(attribution.baseline_scores, at),
            converged=entry(attribution.converged, at),
            values=column(attribution.values, at),
            standard_error=column(attribution.standard_error, at),
            part_values=column(part_values, at),
            found=None if attribution.found is None else tuple(attribution.found[at]),
            unmeasured=unmeasured,
        )
        for at, target in enumerate(problem.targets)
    ]
    settings = {
        "baseline_name": attribution.baseline_name or problem.case.baseline_name,
        "signed": attribution.signed,
        "device": problem.device.type,
    }
    case = replace(
        problem.case,
        settings={**problem.case.settings, **attribution.settings, **settings},
        warnings=(*problem.case.warnings, *attribution.warnings),
    )
    has_maps = maps and problem.attention and problem.trace.maps  # a chat model makes them only on request
    result = origin.result(method, case, problem.units, targets)
    return replace(result, parts=parts, attention=problem.attention_records() if has_maps else ())


def with_options(result: Explanation, options: Options) -> Explanation:
    """With a record of what it was asked for, from which a later check can make it again."""
    return replace(result, settings={**result.settings, "options": recorded(options.stated())})


def require_same_case(result: Explanation, problem: Problem, origin: Origin) -> None:
    """Refuse a result from another model or input. A verdict on it would be plausible, and about nothing."""
    if result.task == INSIDE:
        raise InputError("Patching and the lens give values to parts of the model. Give a result of explain instead.")
    weights = {versions.get("weights_sha256") for versions in (result.versions, origin.versions)} - {None}
    if result.task != origin.task or len(weights) > 1:
        other = (
            "another model, or other weights," if result.model == origin.model else f"another model ({result.model})"
        )
        raise InputError(f"This result came from {other} than this study's. Explain it again.")
    if difference := _difference(result, problem):
        raise InputError(f"This result is about another input than this study's: {difference}. Explain it again.")
    if any(np.shape(target.values) != (len(problem.units),) for target in result.targets):
        raise InputError(f"Each target needs one value for each of the {len(problem.units):,} units.")
    if not np.isfinite(result.values).all():
        raise InputError("Some of this result's values are not finite numbers.")


def change_in(result: Explanation, problem: Problem, values: Tensor | None = None) -> str | None:
    """How a model now differs from the one that gave a stored result. `values` are its own, [unit, target]."""
    context = {name: value for name, value in problem.case.context.items() if name != "reading"}
    # Release 0.1 stored 0 for a part of a prediction that does not exist, such as the risk before a record began.
    prediction = {name: value for name, value in problem.case.prediction.items() if value is not None}
    if not _agree(result.prediction, json.loads(_saved(prediction))):
        return "its prediction differs"
    if not _agree(result.context, json.loads(_saved(context)), _noise(problem)):
        return "its outputs or their names differ"
    if difference := _difference(result, problem):
        return difference
    allowed = max(SAME_VALUES * np.abs(result.values).max(initial=0), 2 * _noise(problem))
    if values is not None and not np.allclose(result.values, values.detach().cpu().numpy(), atol=allowed + 1e-6):
        return "its explanation differs"
    return None


def _split_into_parts(problem: Problem, attribution: Attribution) -> tuple[tuple[Unit, ...], Tensor | None]:
    """Each part's values. A method that sees only whole units shares a unit's value evenly among its parts."""
    if problem.layout.parts is None:
        return (), None
    owners = problem.layout.parts.owners.to(problem.device)
    count = len(problem.layout.parts.units)
    unit_of_part = owners.new_zeros(count + 1).scatter_(0, owners + 1, problem.unit_of)[1:]
    parts = tuple(
        Unit(part.kind, part.label, {**part.details, "unit": unit})
        for part, unit in zip(problem.layout.parts.units, unit_of_part.tolist(), strict=True)
    )
    if attribution.position_values is not None:
        return parts, sum_by_owner(attribution.position_values, owners, count)
    reaches = problem.layout.parts.reaches
    shares = attribution.values.new_ones(count, 1) if reaches is None else reaches.to(attribution.values)
    sizes = sum_by_owner(shares, unit_of_part, len(problem.units)).clamp(min=1)
    return parts, (attribution.values / sizes)[unit_of_part.cpu()] * shares


def _difference(result: Explanation, problem: Problem) -> str | None:
    """In words, the first sign that a result is not about this problem."""
    for name, value in problem.case.inputs.items():
        if _saved(result.inputs.get(name, value)) != _saved(value):
            return f"they differ in {name}"
    if [(unit.kind, unit.label) for unit in result.units] != [(unit.kind, unit.label) for unit in problem.units]:
        return "its units differ"
    explained = [(target.label, target.score_kind) for target in result.targets]
    if explained != [(target.label, target.score_kind) for target in problem.targets]:
        return "it explains another output or score"
    scores = [target.score for target in result.targets]
    if not np.allclose(scores, problem.scores.tolist(), rtol=_SAME_SCORE, atol=max(_SAME_SCORE, _noise(problem))):
        return "its score differs"
    baseline = result.settings.get("baseline")
    if baseline not in (None, problem.case.settings.get("baseline")):
        return f"its baseline is {baseline}"
    return None


def _noise(problem: Problem) -> float:
    """How far a score may move by itself, in half precision or on a server."""
    return max(target.rounding for target in problem.targets)


def _agree(first: Any, second: Any, noise: float = 0.0) -> bool:
    """Within rounding. One may have entries that the other lacks, as a later release's results do."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        shared = first.keys() & second.keys()
        are_alike = (_agree(first[key], second[key], noise) for key in shared)
        return len(shared) == min(len(first), len(second)) and all(are_alike)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(_agree(*pair, noise) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        allowed = max(_SAME_SCORE, noise)
        return math.isclose(first, second, rel_tol=_SAME_SCORE, abs_tol=allowed) or repr(first) == repr(second)
    return bool(first == second)


def _saved(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
