"""Means, medians and commonest values of some groups of rows. Gaps are left out."""

import numpy as np

from fleetmeans_kernels.runtime.jit import Array


def means_and_medians(columns: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return both for each line of a float64 array, which gets sorted; NaN if it has none."""
    lines = np.arange(len(columns))
    if not columns.size:
        return np.full(len(lines), np.nan), np.full(len(lines), np.nan)
    if weights is None:
        columns.sort(axis=1)  # gaps come last
        present = columns == columns
        totals = np.count_nonzero(present, axis=1)
        low = (totals - 1) // 2
        high = totals // 2
        terms = columns
    else:
        order = columns.argsort(axis=1)
        columns = np.take_along_axis(columns, order, axis=1)
        present = columns == columns
        ends = (weights[order] * present).cumsum(axis=1)
        totals = ends[:, -1]
        terms = columns * weights[order]
        low = (ends >= totals[:, None] / 2).argmax(axis=1)
        high = (ends > totals[:, None] / 2).argmax(axis=1)
    with np.errstate(invalid="ignore"):
        means = terms.sum(axis=1, where=present) / totals
        return means, (columns[lines, low] + columns[lines, high]) / 2


def commonest(codes: Array, weights: Array | None) -> tuple[int, float]:
    """Return the heaviest code but -1, and its share of those; without one, -1 and NaN."""
    found, places = np.unique(codes, return_inverse=True)
    counts = np.bincount(places, weights)
    if not (known := counts * (found >= 0)).any():
        return -1, np.nan
    return int(found[known.argmax()]), float(known.max() / known.sum())
