"""Attribution methods. Each is a function of a problem, so each serves every task, and so does any Captum class."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from heedmap.attribution import progress
from heedmap.attribution.catalogue import LAYER_METHODS, METHODS, MethodChoice, title_of
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.methods import attention, gradients, integrated_gradients, removal
from heedmap.attribution.methods.adapter import captum_attribution
from heedmap.attribution.methods.base import Attribution
from heedmap.attribution.methods.classes import CaptumCall
from heedmap.attribution.options import Options
from heedmap.attribution.problem import Problem
from heedmap.attribution.recording import captums_own

# The function of each row of `METHODS`. That table cannot hold them, since it must not import torch.
FUNCTIONS: Mapping[str, Callable[[Problem, Options], Attribution]] = {
    "auto": removal.auto,
    "integrated_gradients": integrated_gradients.integrated_gradients,
    "gradient": gradients.gradient,
    "gradient_x_input": gradients.gradient_x_input,
    "occlusion": removal.occlusion,
    "shapley": removal.shapley,
    "gradient_shap": gradients.gradient_shap,
    "kernel_shap": removal.kernel_shap,
    "smoothgrad": gradients.smoothgrad,
    "attention": attention.raw_attention,
    "attention_rollout": attention.attention_rollout,
    "gradient_attention": attention.gradient_attention,
    "prediction_difference": attention.prediction_difference,
    "key_masking": removal.key_masking,
}


def attribute(problem: Problem, method: MethodChoice, options: Options | None = None) -> Attribution:
    """Run a method within the limit on time, and clear its values of rounding noise."""
    options = options or Options()
    require_method(method, options)
    problem, name = ready_for(problem, method), name_of(method)
    if reason := refusal(problem, method, options):
        raise InputError(f"{name} does not apply: {reason}. Choose one of: {', '.join(methods_for(problem))}.")
    limit = progress.limited(title_of(name), options.max_hours, _cheaper_than(problem, method))
    with limit, torch.inference_mode(False), torch.enable_grad():
        if isinstance(method, str):
            result = FUNCTIONS[method](problem, options)
        else:
            result = captum_attribution(problem, method, options, stage=f"Running {name}")
    if not (result.values.isfinite().all() and problem.scores.isfinite().all()):
        raise InputError(f"The model gave values that are not finite under {name}. Check its weights and the input.")
    return _without_noise(result, problem)


def require_method(method: Any, options: Options) -> None:
    """Refuse a method, or its options, that would be wrong on every input."""
    if not isinstance(method, str):
        CaptumCall.of(method, options.method_options or {})
        return
    if method not in METHODS and method[:1].isupper() and captums_own(method):
        raise InputError(f"Give Captum's class itself, as in method=captum.attr.{method}, and not its name.")
    require_choice("method", method, METHODS)
    if options.method_options and not METHODS[method].is_sampled:
        takers = ", ".join(name for name, row in METHODS.items() if row.is_sampled)
        raise InputError(f"{method} takes no method_options. They are for a Captum class, and for {takers}.")


def refusal(problem: Problem, method: MethodChoice, options: Options | None = None) -> str | None:
    """Why a method does not apply to a problem, or None if it does."""
    if not isinstance(method, str):
        call = CaptumCall.of(method, (options and options.method_options) or {})
        of_layers = problem.refusals.get(LAYER_METHODS) if call.on_layer else None
        return None if call.on_switches else refusal(problem, "gradient") or of_layers
    if method in problem.refusals:
        return problem.refusals[method]
    match METHODS[method].needs:
        case "attention" if problem.attention is None:
            return "this model gives no attention maps"
        case "running_prediction" if problem.removal.running is None:
            return "this model does not predict after every step"
        case "estimate" if problem.removal.estimate is None:
            return "it is for the documents that a chat model reads"
    return None


def methods_for(problem: Problem) -> list[str]:
    """The names of the methods that apply."""
    return [method for method in METHODS if refusal(problem, method) is None]


def is_on_request(problem: Problem, method: MethodChoice | None) -> bool:
    """Whether a method waits for maps that are made only on request. Nothing runs such a method unasked."""
    needs_maps = isinstance(method, str) and METHODS[method].needs == "attention"
    return needs_maps and problem.mapped is not None and method not in problem.refusals


def ready_for(problem: Problem, method: MethodChoice | None) -> Problem:
    """With its maps, if the method waits for them."""
    return problem.with_maps() if is_on_request(problem, method) else problem


def name_of(method: MethodChoice) -> str:
    """A method's name, as a result records it."""
    return method if isinstance(method, str) else method.__name__


def values_only(problem: Problem) -> Problem:
    """The same problem, on which no evidence is sought."""
    return replace(problem, targets=[replace(target, has_source=False) for target in problem.targets])


def _without_noise(result: Attribution, problem: Problem) -> Attribution:
    """Half precision blurs small values, and batched arithmetic gives some to units that come after their target."""
    values, by_position = result.values, result.position_values
    rounding = [target.rounding for target in problem.targets]
    if any(rounding) and result.signed:
        values = values * (values.abs() > values.new_tensor(rounding))
    if problem.layout.reaches is not None:
        reaches = problem.layout.reaches.to(problem.device)
        values = values * reaches
        by_position = None if by_position is None else by_position * problem.positions_kept(reaches.T).T
    return replace(result, values=values, position_values=by_position)


def _cheaper_than(problem: Problem, method: MethodChoice) -> str:
    """What to advise when a method is too slow."""
    if method in ("occlusion", "shapley", "kernel_shap") or not isinstance(method, str):
        return "the method auto, which needs a few hundred passes"
    one_pass = [name for name in ("gradient_attention", "gradient_x_input") if refusal(problem, name) is None]
    if one_pass and method not in one_pass:
        return f"the method {one_pass[0]}, which needs one pass"
    return "a shorter input"
