"""The centers with the least inertia of all, for rows of one feature."""

import itertools

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense, index_type
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.optimal import SUMS, add_layers, sum_outwards

#: Below this share of the most that the running sums can be, an inertia has too few digits in them.
CANCELLED = 1e-9


def _layers(
    data: Dataset,
    sums: Array,
    first: int,
    last: int,
    inertias: Array,
    starts: Array,
    done: int,
    until: int,
) -> None:
    work = tuning.OPTIMAL_LAYER((last - first) * (until - done))
    data.team.run(add_layers, 1, sums, first, last, inertias, starts, done, until, work=work)


def _run_starts(
    data: Dataset, sums: Array, inertias: Array, first: int, last: int, k: int
) -> list[int]:
    """Return where each of the best k runs starts, for the numbers from `first` to `last`.

    If the starts of all layers do not fit, one sweep finds where the middle run starts, and the two
    sides are solved apart (Hirschberg, 1975).
    """
    size, kind = sums.shape[1], index_type(sums.shape[1])
    if k <= 2 or 4 * k * size <= tuning.PACKED_SHARE * data.budget:
        _layers(data, sums, first, last, inertias, starts := np.empty((k, size), kind), 0, k)
        ends = itertools.accumulate(starts[::-1], lambda end, layer: int(layer[end]), initial=last)
        return list(ends)[:0:-1]
    _layers(
        data, sums, first, last, inertias, starts := np.zeros((2, size), kind), 0, half := k // 2
    )
    middles = np.arange(size, dtype=kind)
    for layer in range(half, k):
        _layers(data, sums, first, last, inertias, starts, layer, layer + 1)
        middles[first : last + 1] = middles[starts[layer % 2, first : last + 1]]
    middle = int(middles[last])
    del starts, middles
    return _run_starts(data, sums, inertias, first, middle, half) + _run_starts(
        data, sums, inertias, middle, last, k - half
    )


def _best_means(
    data: Dataset, values: Array, weights: Array, k: int, rows: int
) -> tuple[Array, float]:
    """Return the means of the best runs, and their inertia, by so many rows of running sums."""
    sums = aligned_zeros((rows, len(values) + 1), np.float64)
    sum_outwards(values, weights, sums)
    inertias = aligned_zeros((2, len(values) + 1 + LANES), np.float64)
    starts = np.array(_run_starts(data, sums, inertias, 0, len(values), k))
    del sums, inertias
    sizes = np.diff(starts, append=len(values))
    moments = np.add.reduceat((values - values[starts].repeat(sizes)) * weights, starts)
    means = values[starts] + moments / np.add.reduceat(weights, starts)
    return means, float(np.sum((values - means.repeat(sizes)) ** 2 * weights))


def optimal_centers(data: Dataset, k: int) -> Array:
    """Return them in rising order. If there are fewer different values, the last is repeated."""
    if data.d != 1 or data.metric.scales_rows:
        raise ValueError(
            "init='optimal' needs one feature and the Euclidean metric, but X has "
            f"{data.d} features and metric={data.metric.name!r}."
        )
    rows = data.positive()
    values = as_dense(rows.take(np.arange(rows.n))).ravel()
    order = None if rows.weights is None else values.argsort(kind="stable")
    values = np.sort(values) if order is None else values[order]
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    weights = (
        np.diff(firsts, append=rows.n) * 1.0
        if rows.weights is None
        else np.add.reduceat(rows.weights[order], firsts)
    )
    values = values[firsts].astype(np.float64)
    del order, firsts
    if len(values) <= k:
        return values[np.minimum(np.arange(k), len(values) - 1), None].astype(data.dtype)
    means, inertia = _best_means(data, values, weights, k, SUMS)
    if inertia < CANCELLED * weights.sum() * (values[-1] - values[0]) ** 2:
        means = _best_means(data, values, weights, k, 2 * SUMS)[0]
    return means[:, None].astype(data.dtype)
