"""Agreement: do other methods, raw attention among them, rank the units alike?"""

from typing import Any

from torch import Tensor

from heedmap.attribution.checks.similarity import rank_correlation
from heedmap.attribution.methods import attribute, methods_for
from heedmap.attribution.problem import Problem

# These share the problem's one forward pass.
ONE_PASS_METHODS = ("gradient", "gradient_x_input", "attention", "gradient_attention", "prediction_difference")
AGREES = 0.3


def agreement(problem: Problem, method: str, values: Tensor, *, signed: bool) -> list[dict[str, Any]]:
    """Passes where some other method agrees, and fails where every other method leans the opposite way."""
    others = {
        name: attribute(problem, name) for name in methods_for(problem) if name in ONE_PASS_METHODS and name != method
    }
    checks = []
    for at in range(len(problem.targets)):
        correlations = {}
        for name, other in others.items():
            pair = values[:, at], other.values[:, at]
            # Beside a method with no sign, only sizes can be compared.
            correlations[name] = rank_correlation(*(pair if signed and other.signed else map(Tensor.abs, pair)))
        best = max((value for value in correlations.values() if value is not None), default=None)
        verdict = "inconclusive" if best is None or 0 <= best < AGREES else "pass" if best > 0 else "fail"
        checks.append({"correlations": correlations, "verdict": verdict})
    return checks
