"""Every training option, and the named sets of them. No torch, so that help texts can read it."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from heedmap.attribution.errors import InputError
from heedmap.models.settings import Seed, between

Amount = Annotated[float, between(0, 1e9)]
KeptShare = Annotated[float, between(0.05, 1)]
DroppedShare = Annotated[float, between(0, 0.5)]


@dataclass(frozen=True, kw_only=True)
class RiskSettings:
    """The defaults are the reference configuration."""

    width: Annotated[int, between(1, 2048)] = 64
    attention: bool = False
    query_layer: bool = False
    key_layer: bool = False
    keep_input: KeptShare = 0.97
    keep_recurrent: KeptShare = 0.99
    keep_output: KeptShare = 0.98
    # Running batch statistics, or from percentiles and with skewed codes on a log scale.
    normalisation: Literal["batch", "robust"] = "batch"
    clip: Annotated[float, between(0.1, 1e6)] = 1000.0
    horizon_hours: Annotated[float, between(0.1, 1e6)] = 48.0

    loss: Literal["last", "every"] = "last"  # the steps that count
    last_weight: Amount = 0.0  # added weight of the stay's end, beside every step or the random cuts
    volatility: Amount = 0.0  # times the sum of squared changes in probability between steps
    cuts: Annotated[int, between(1, 256)] = 1  # attention variant: random times at which each stay is cut
    drop_observations: DroppedShare = 0.0  # the mean share; each stay draws its own, from none to twice this
    drop_variables: DroppedShare = 0.0  # the same for whole variables, so that records without some are no surprise
    noise: Amount = 0.0  # spread of a random shift of each variable's normalised values, one per stay

    epochs: Annotated[int, between(1, 10_000)] = 20
    batch_size: Annotated[int, between(1, 8192)] = 128
    learning_rate: Annotated[float, between(1e-6, 1)] = 0.002
    anneal: bool = False  # warm up, then let the rate fall to zero
    weight_decay: Amount = 0.0  # towards the starting weights
    gradient_norm: Amount = 6.0
    long_memory: bool = False  # start with gates that remember, and a cell that follows each variable
    averaging: Amount = 0.0  # keep a moving average of the weights over about this many epochs
    calibrate: bool = False  # rescale the logit on the validation stays, at times along the whole stay
    seed: Seed = 0

    def __post_init__(self) -> None:
        if self.attention and (self.loss == "every" or self.volatility):
            raise InputError("The attention variant gives one logit, so per-step losses do not apply. Use loss=last.")
        if self.volatility and self.loss != "every":
            raise InputError("The volatility penalty needs a prediction at every step. Set loss=every.")


_ICU = RiskSettings(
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
PRESETS = {
    "icu-risk": _ICU,
    "icu-risk-attention": replace(_ICU, attention=True, query_layer=True, key_layer=True, loss="last", cuts=16),
    "reference": RiskSettings(),
    # Random cuts alone would never show it the stay's last observations.
    "reference-attention": RiskSettings(attention=True, last_weight=1.0),
}
