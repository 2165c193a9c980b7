"""Whether a result is about the input and the model at hand."""

import json
from typing import Any

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.attribution.explain import Origin
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.inside.network import TASK as INSIDE
from heedmap.attribution.problem import Problem

SAME_SCORE = 1e-3  # another device or library version rounds differently


def require_same_case(result: Explanation, problem: Problem, origin: Origin) -> None:
    """A verdict on values from elsewhere would be about nothing, however plausible it looked."""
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


def _difference(result: Explanation, problem: Problem) -> str | None:
    for name, value in problem.case.inputs.items():
        if _saved(result.inputs.get(name, value)) != _saved(value):
            return f"they differ in {name}"
    if [(unit.kind, unit.label) for unit in result.units] != [(unit.kind, unit.label) for unit in problem.units]:
        return "its units differ"
    explained = [(target.label, target.score_kind) for target in result.targets]
    if explained != [(target.label, target.score_kind) for target in problem.targets]:
        return "it explains another output or score"
    scores = [target.score for target in result.targets]
    if not np.allclose(scores, problem.scores.tolist(), rtol=SAME_SCORE, atol=SAME_SCORE):
        return "its score differs"
    baseline = result.settings.get("baseline")
    if baseline not in (None, _baseline_of(problem)) and baseline != _baseline_of(problem.for_removal):
        return f"its baseline is {baseline}"
    return None


def _baseline_of(problem: Problem) -> Any:
    return problem.case.settings.get("baseline")


def _saved(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
