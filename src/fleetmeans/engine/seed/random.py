"""Random rows as a start, drawn from the random stream as scikit-learn draws them."""

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array


def random_rows(data: Dataset, k: int, random_state: np.random.RandomState) -> Array:
    """Pick k different rows by weight, as `RandomState.choice` does but for a rounding's tie.

    That makes several passes over the weights, which a split of a few iterations notices.
    """
    if data.weights is not None:
        return random_state.choice(data.n, k, replace=False, p=data.weights / data.weights.sum())
    picks = np.empty(0, np.int64)
    while len(picks) < k:
        ranks = (random_state.random_sample(k - len(picks)) * (data.n - len(picks))).astype(int)
        free_before = np.sort(picks) - np.arange(len(picks))
        rows = ranks + free_before.searchsorted(ranks, "right")
        picks = np.append(picks, list(dict.fromkeys(rows.tolist())))
    return picks


def every_row(data: Dataset, k: int) -> Matrix:
    """Return k centers for at most k rows of positive weight: each is one, and some are twice."""
    return data.positive().take(np.arange(k) % data.members)
