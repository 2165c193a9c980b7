"""How alike two rankings of the same units are."""

import numpy as np
from scipy.stats import rankdata
from torch import Tensor

from heedmap.attribution.checks.deletion import FEWEST_UNITS


def rank_correlation(first: Tensor, second: Tensor) -> float | None:
    """Spearman's correlation, or None where too few units, or a flat ranking, leave nothing to compare.

    Units that both rankings score as exactly zero are left out: they agree by construction, not on their merits.
    """
    pair = np.stack([first.cpu().numpy(), second.cpu().numpy()])
    pair = pair[:, (pair != 0).any(axis=0)]
    if pair.shape[1] < FEWEST_UNITS or (np.ptp(pair, axis=1) == 0).any():
        return None
    return float(np.corrcoef(rankdata(pair, axis=1))[0, 1])
