"""What every method takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from heedmap.attribution.errors import InputError, require_choice, require_whole
from heedmap.attribution.problem import Problem

RULES = ("gauss_legendre", "equal_weights")
MOST_STEPS = 20_000
MOST_HOURS = 10**9


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings of the methods. Each method reads those that concern it."""

    steps: int | None = None  # integrated gradients: exactly this many points, with no refinement
    rule: str = "gauss_legendre"  # or equal_weights: evenly spaced, both ends included, 10 points by default
    budget: int | None = None  # the most points for refining integrated gradients, or removals for auto
    tolerance: float = 0.02  # the share of the score's change by which the sum may miss
    samples: int = 10  # Shapley: random orders
    seed: int = 0
    max_hours: float = 1  # work that its first passes show to need longer is refused

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, RULES)
        require_whole("samples", self.samples, 2, 10_000)
        require_whole("seed", self.seed, 0, 2**32)
        for name, count in (("steps", self.steps), ("budget", self.budget)):
            if count is not None:
                require_whole(name, count, 2, MOST_STEPS)
        if not isinstance(self.tolerance, int | float) or not 0 < self.tolerance < 1:
            raise InputError(f"tolerance must lie between 0 and 1, not {self.tolerance!r}.")
        if not isinstance(self.max_hours, int | float) or not 0 < self.max_hours <= MOST_HOURS:
            raise InputError(f"max_hours must be above 0 and at most {MOST_HOURS:,}, not {self.max_hours!r}.")


@dataclass(frozen=True, eq=False)
class Attribution:
    values: Tensor  # [unit, target]
    position_values: Tensor | None = None  # [position, target], where the method sees inside units
    baseline_scores: Tensor | None = None  # [target], for methods whose values sum to the change from it
    converged: Tensor | None = None  # [target] booleans
    standard_error: Tensor | None = None  # [unit, target]
    measured: Sequence[int] | None = None  # the units that have a value, if not all. The others hold 0
    found: Sequence[Sequence[int]] | None = None  # each target's evidence, from a method that searches for it
    signed: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def unmeasured(self) -> list[int]:
        return [] if self.measured is None else sorted(set(range(len(self.values))).difference(self.measured))

    @classmethod
    def by_position(cls, problem: Problem, values: Tensor, **details: Any) -> "Attribution":
        return cls(problem.pool(values.detach()), values.detach(), **details)


@dataclass(frozen=True)
class Method:
    run: Callable[[Problem, Options], Attribution]
    needs: str | None = None  # the optional field of the problem that must be there


def allowed_miss(change: Tensor, tolerance: float) -> Tensor:
    """How far a sum may be from the score's change: 2% of it or 0.01 at the default tolerance, whichever is larger."""
    return tolerance * change.abs().clamp(min=0.5)
