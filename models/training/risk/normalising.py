"""The two ways to learn each code's centre and spread."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import skew
from torch import Tensor

from heedmap.models.data.patients.stay import Stay
from heedmap.models.networks.observation_rnn import Normaliser

TAIL = 0.5  # per cent at each end that is pulled in before anything is measured
SKEWED = 1.0
MOMENTUM, EPSILON = 0.75, 0.01  # the reference's batch norm


def fit_robustly(normaliser: Normaliser, stays: Sequence[Stay]) -> None:
    """A pH of 735 moves nothing, even for codes with no valid range."""
    codes, values = (np.concatenate([getattr(stay, name) for stay in stays]) for name in ("codes", "values"))
    for code in np.unique(codes):
        mine = values[codes == code]
        low, high = np.percentile(mine, TAIL, method="higher"), np.percentile(mine, 100 - TAIL, method="lower")
        mine = mine.clip(low, high) if low < high else mine
        if low >= 0 and len(np.unique(mine)) > 10 and skew(mine) > SKEWED:
            knee = np.percentile(mine[mine > 0], 5)
            normaliser.knee[code] = knee
            mine = np.arcsinh(mine / knee)
        normaliser.centre[code] = mine.mean()
        normaliser.spread[code] = mine.std() if np.ptp(mine) else 1.0


def follow_batch(normaliser: Normaliser, codes: Tensor, values: Tensor, real: Tensor) -> None:
    """Move the running statistics towards this batch's. A code's first batch sets them."""

    def totals(amounts: Tensor) -> Tensor:
        return torch.zeros_like(normaliser.centre).index_add_(0, codes.flatten(), (amounts * real).flatten())

    counts = totals(torch.ones_like(values))
    mean = totals(values) / counts.clamp(min=1)
    variance = totals((values - mean[codes]) ** 2) / counts.clamp(min=1)
    seen = (normaliser.centre != 0) | (normaliser.spread != 1)
    share = torch.where(seen, 1 - MOMENTUM, 1.0).to(mean) * (counts > 0)
    normaliser.centre.lerp_(mean, share)
    normaliser.spread.copy_((normaliser.spread**2).lerp(variance + EPSILON, share).sqrt())
