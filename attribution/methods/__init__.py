"""Attribution methods. Each is a function of a problem, so each serves every task."""

from dataclasses import replace

import torch

from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.methods.attention import attention, attention_rollout, gradient_attention
from heedmap.attribution.methods.base import Attribution, Method, Options
from heedmap.attribution.methods.gradient import gradient, gradient_x_input
from heedmap.attribution.methods.integrated_gradients import integrated_gradients
from heedmap.attribution.methods.occlusion import occlusion
from heedmap.attribution.methods.prediction_difference import prediction_difference
from heedmap.attribution.methods.shapley import shapley
from heedmap.attribution.problem import Problem

METHODS = {
    "integrated_gradients": Method(integrated_gradients),
    "gradient": Method(gradient),
    "gradient_x_input": Method(gradient_x_input),
    "occlusion": Method(occlusion),
    "shapley": Method(shapley),
    "attention": Method(attention, needs="attention"),
    "attention_rollout": Method(attention_rollout, needs="attention"),
    "gradient_attention": Method(gradient_attention, needs="attention"),
    "prediction_difference": Method(prediction_difference, needs="running_prediction"),
}

_LACKING = {
    "attention": "this model gives no attention maps",
    "running_prediction": "this model does not predict after every step",
}


def refusal(problem: Problem, method: str) -> str | None:
    """Why a method does not apply to a problem, or None if it does."""
    if method in problem.refusals:
        return problem.refusals[method]
    needs = METHODS[method].needs
    return _LACKING[needs] if needs and getattr(problem, needs) is None else None


def methods_for(problem: Problem) -> list[str]:
    return [method for method in METHODS if refusal(problem, method) is None]


def attribute(problem: Problem, method: str, options: Options | None = None) -> Attribution:
    require_choice("method", method, METHODS)
    if reason := refusal(problem, method):
        raise InputError(f"{method} does not apply: {reason}. Choose one of: {', '.join(methods_for(problem))}.")
    with torch.inference_mode(False), torch.enable_grad():
        result = METHODS[method].run(problem, options or Options())
    if not (result.values.isfinite().all() and problem.scores.isfinite().all()):
        raise InputError(f"The model gave values that are not finite under {method}. Check its weights and the input.")
    if problem.reaches is None:
        return result
    # Later units have no effect, but batched arithmetic leaves rounding noise where there should be zeros.
    reaches = problem.reaches.to(problem.device)
    by_position = result.position_values
    return replace(
        result,
        values=result.values * reaches,
        position_values=None if by_position is None else by_position * problem.positions_kept(reaches.T).T,
    )
