"""Means, medians and commonest values of some groups of rows. Missing ones are left out."""

import numpy as np

from fleetmeans_kernels.runtime.jit import Array


def means_and_medians(columns: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the mean and the median of each feature, or NaN for one that has no value.

    `columns` is float64 of shape (features, rows), with NaN for a missing value, and may be sorted
    in place. `weights` has a number for each row, or is None if all are one.
    """
    features = np.arange(len(columns))
    if not columns.size:
        return np.full(len(features), np.nan), np.full(len(features), np.nan)
    # `low` and `high` are the sorted positions on each side of the middle, and may be the same one.
    if weights is None:
        columns.sort(axis=1)  # NaN comes last
        present = ~np.isnan(columns)
        totals = np.count_nonzero(present, axis=1)
        low = (totals - 1) // 2
        high = totals // 2
        terms = columns
    else:
        order = columns.argsort(axis=1)
        columns = np.take_along_axis(columns, order, axis=1)
        present = ~np.isnan(columns)
        ends = (weights[order] * present).cumsum(axis=1)
        totals = ends[:, -1]
        terms = columns * weights[order]
        low = (ends >= totals[:, None] / 2).argmax(axis=1)
        high = (ends > totals[:, None] / 2).argmax(axis=1)
    with np.errstate(invalid="ignore"):
        means = terms.sum(axis=1, where=present) / totals
        return means, (columns[features, low] + columns[features, high]) / 2


def commonest(codes: Array, weights: Array | None) -> tuple[int, float]:
    """Return the code with the most weight, and its share of the weight of all codes.

    The code -1 is a missing value, and does not count. If there is no other, return -1 and NaN.
    """
    distinct, indices = np.unique(codes, return_inverse=True)
    counts = np.where(distinct >= 0, np.bincount(indices, weights), 0)
    if not counts.any():
        return -1, np.nan
    return int(distinct[counts.argmax()]), float(counts.max() / counts.sum())
