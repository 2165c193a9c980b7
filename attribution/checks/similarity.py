"""How alike two rankings of the same units are."""

import numpy as np
import scipy  # loads scipy.stats, which takes a second, only when it is used
from torch import Tensor

from heedmap.attribution.checks.deletion import FEWEST_UNITS, SIGNIFICANCE
from heedmap.attribution.maps import Floats


def rank_correlation(first: Tensor, second: Tensor) -> float | None:
    """Spearman's correlation, or None where too few units, or a flat ranking, leave nothing to compare."""
    pair = _compared(first, second)
    if pair.shape[1] < FEWEST_UNITS or (np.ptp(pair, axis=1) == 0).any():
        return None
    return float(np.corrcoef(scipy.stats.rankdata(pair, axis=1))[0, 1])


def units_ranked(first: Tensor, second: Tensor) -> int:
    return int(_compared(first, second).shape[1])


def beyond_chance(correlation: float, units: int, *, tries: int) -> bool:
    """Whether a random ranking would rarely correlate so well with any of `tries` others."""
    return bool(scipy.stats.norm.sf(correlation * (units - 1) ** 0.5) <= SIGNIFICANCE / tries)


def _compared(first: Tensor, second: Tensor) -> Floats:
    """Units that both rankings score as exactly zero are left out: they agree by construction, not on their merits."""
    pair = np.stack([first.cpu().numpy(), second.cpu().numpy()])
    return pair[:, (pair != 0).any(axis=0)]
