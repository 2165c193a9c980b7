"""What every method gives, also where its values were made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Problem


@dataclass(frozen=True, eq=False)
class Attribution:
    """A method's values as tensors, with what it knows about them. `explanation_of` freezes it into a result."""

    values: Tensor  # [unit, target]
    position_values: Tensor | None = None  # [position, target], where the method sees inside units
    baseline_scores: Tensor | None = None  # [target], for methods whose values sum to the change from it
    converged: Tensor | None = None  # [target] booleans
    standard_error: Tensor | None = None  # [unit, target]
    measured: Sequence[int] | None = None  # the units that have a value, if not all. The others hold 0
    found: Sequence[Sequence[int]] | None = None  # each target's evidence, from a method that searches for it
    signed: bool = True
    baseline_name: str = ""  # completes "compared with ...", where that is not the problem's baseline
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def unmeasured(self) -> list[int]:
        return [] if self.measured is None else sorted(set(range(len(self.values))).difference(self.measured))

    @classmethod
    def by_position(cls, problem: Problem, values: Tensor, **details: Any) -> "Attribution":
        """From `values` [position, target], which are summed by unit."""
        return cls(problem.pool(values.detach()), values.detach(), **details)


def given_values(problem: Problem, values: Any, *, signed: bool) -> Attribution:
    """The user's own values: by unit, by the model's positions with its special tokens, or by those without them."""
    try:
        array = np.array(values.tolist() if torch.is_tensor(values) else values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("values must be numbers: one for each unit, or for each token.") from None
    if not np.isfinite(array).all():
        raise InputError("Some of these values are not finite numbers. Give 0 to a unit that has none.")
    if not signed and (array < 0).any():
        raise InputError("Values with no sign cannot be negative. Leave signed out.")
    is_owned, units, targets = problem.unit_of.cpu() >= 0, len(problem.units), len(problem.targets)
    if targets == 1 and array.size in array.shape:  # a list, or a batch of one
        array = array.reshape(-1, 1)
    given = torch.from_numpy(array)
    if given.shape == (units, targets):
        return Attribution(given, signed=signed)
    if given.shape == (int(is_owned.sum()), targets):
        given = given.new_zeros(len(is_owned), targets).index_put((is_owned,), given)
    if given.shape != (len(is_owned), targets):
        columns = "" if targets == 1 else f", in a column for each of the {targets} targets"
        raise InputError(
            f"Give a value for each of the {units:,} {problem.layout.nouns} or for each of the model's "
            f"{len(is_owned):,} positions{columns}. These have the shape {array.shape}."
        )
    return Attribution.by_position(problem, given, signed=signed)


def removal_name(problem: Problem) -> str:
    """What a removal method compares with. A text that removal deletes still has a baseline, for gradients."""
    is_deleted = problem.removal.deletes
    return f"the text with those {problem.layout.nouns} deleted" if is_deleted else problem.case.baseline_name


def allowed_miss(change: Tensor, tolerance: float) -> Tensor:
    """How far a sum may be from the score's change: 2% of it or 0.01 at the default tolerance, whichever is larger."""
    return tolerance * change.abs().clamp(min=0.5)
