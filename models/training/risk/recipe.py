"""Every training option, and the named sets of them. No torch, so that help texts can read it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from heedmap.attribution.errors import InputError, require_choice, require_whole


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the reference configuration."""

    width: int = 64
    attention: bool = False
    query_layer: bool = False
    key_layer: bool = False
    keep_input: float = 0.97
    keep_recurrent: float = 0.99
    keep_output: float = 0.98
    normalisation: str = "batch"  # running batch statistics, or "robust": from percentiles, skewed codes on a log scale
    clip: float = 1000.0
    horizon_hours: float = 48.0

    loss: str = "last"  # or "every" step
    last_weight: float = 0.0  # added weight of the stay's end, beside every step or the random cuts
    volatility: float = 0.0  # times the sum of squared changes in probability between steps
    cuts: int = 1  # attention variant: random times at which each stay is cut
    drop_observations: float = 0.0  # the mean share; each stay draws its own, from none to twice this
    drop_variables: float = 0.0  # the same for whole variables, so that records without some are no surprise
    noise: float = 0.0  # spread of a random shift of each variable's normalised values, one per stay

    epochs: int = 20
    batch_size: int = 128
    learning_rate: float = 0.002
    anneal: bool = False  # warm up, then let the rate fall to zero
    weight_decay: float = 0.0  # towards the starting weights
    gradient_norm: float = 6.0
    long_memory: bool = False  # start with gates that remember, and a cell that follows each variable
    averaging: float = 0.0  # keep a moving average of the weights over about this many epochs
    calibrate: bool = False  # rescale the logit on the validation stays, at times along the whole stay
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("normalisation", self.normalisation, ("batch", "robust"))
        require_choice("loss", self.loss, ("last", "every"))
        for name, least, most in _COUNTS:
            require_whole(name, getattr(self, name), least, most)
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is bool and not isinstance(value, bool):
                raise InputError(f"{option.name} must be true or false, not {value!r}.")
            low, high = _RANGES.get(option.name, (0, math.inf))
            if option.type is float and not (isinstance(value, int | float) and low <= value <= min(high, 1e9)):
                raise InputError(f"{option.name} must be a number from {low:g} to {high:g}, not {value!r}.")
        if self.attention and (self.loss == "every" or self.volatility):
            raise InputError("The attention variant gives one logit, so per-step losses do not apply. Use loss=last.")
        if self.volatility and self.loss != "every":
            raise InputError("The volatility penalty needs a prediction at every step. Set loss=every.")


_COUNTS = (
    ("width", 1, 2048),
    ("cuts", 1, 256),
    ("epochs", 1, 10_000),
    ("batch_size", 1, 8192),
    ("seed", 0, 2**32 - 1),
)
_RANGES = {
    **dict.fromkeys(["keep_input", "keep_recurrent", "keep_output"], (0.05, 1.0)),
    **dict.fromkeys(["drop_observations", "drop_variables"], (0.0, 0.5)),
    "clip": (0.1, 1e6),
    "horizon_hours": (0.1, 1e6),
    "learning_rate": (1e-6, 1.0),
}

_ICU = Recipe(
    normalisation="robust",
    clip=5.0,
    loss="every",
    last_weight=1.0,
    drop_observations=0.25,
    drop_variables=0.1,
    noise=0.2,
    epochs=8,
    batch_size=64,
    learning_rate=0.006,
    anneal=True,
    weight_decay=0.5,
    long_memory=True,
    averaging=1.0,
    calibrate=True,
)
RECIPES = {
    "icu-risk": _ICU,
    "icu-risk-attention": replace(_ICU, attention=True, query_layer=True, key_layer=True, loss="last", cuts=16),
    "reference": Recipe(),
    # Random cuts alone would never show it the stay's last observations.
    "reference-attention": Recipe(attention=True, last_weight=1.0),
}


def recipe_named(name: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    require_choice("recipe", name, RECIPES)
    for option in changes or {}:
        require_choice("option", option, [field.name for field in fields(Recipe)])
    return replace(RECIPES[name], **(changes or {}))
