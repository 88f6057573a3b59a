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
#: The most numbers that are searched among. They take up to 100 bytes each.
MOST_NUMBERS = 2_000_000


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
    size = sums.shape[1]
    kind = index_type(sums.shape[1])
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


def _running_sums(values: Array, weights: Array, rows: int) -> tuple[Array, Array]:
    """Return so many rows of running sums, and room for the inertias of two layers."""
    sums = aligned_zeros((rows, len(values) + 1), np.float64)
    sum_outwards(values, weights, sums)
    return sums, aligned_zeros((2, len(values) + 1 + LANES), np.float64)


def _means_of_runs(values: Array, weights: Array, starts: Array) -> tuple[Array, float]:
    """Return the means of the runs that begin at some starts, and their inertia."""
    sizes = np.diff(starts, append=len(values))
    moments = np.add.reduceat((values - values[starts].repeat(sizes)) * weights, starts)
    means = values[starts] + moments / np.add.reduceat(weights, starts)
    return means, float(np.sum((values - means.repeat(sizes)) ** 2 * weights))


def _best_runs(data: Dataset, values: Array, weights: Array, k: int, rows: int) -> Array:
    """Return the starts of the best runs, by so many rows of running sums."""
    return np.array(_run_starts(data, *_running_sums(values, weights, rows), 0, len(values), k))


def _gains(data: Dataset, values: Array, weights: Array, most: int) -> Array:
    """Return by how much each further run lowers the least inertia, for up to `most` runs."""
    sums, inertias = _running_sums(values, weights, 2 * SUMS)
    starts = np.zeros((2, len(values) + 1), index_type(len(values) + 1))
    least = []
    for layer in range(min(most, len(values))):
        _layers(data, sums, 0, len(values), inertias, starts, layer, layer + 1)
        least.append(inertias[layer % 2, len(values)])
    return -np.diff(least)


def _certain_starts(values: Array, weights: Array, k: int) -> Array:
    """Return where runs must start, since to join the two sides costs more than some k runs do."""
    lesser = np.minimum(weights[:-1], weights[1:])
    costs = np.diff(values) ** 2 * lesser / 2
    starts = np.sort(np.append(0, 1 + np.argsort(-costs)[: k - 1]))
    enough = _means_of_runs(values, weights, starts)[1]
    return starts[1:][costs[starts[1:] - 1] > enough]


def _best_means(data: Dataset, values: Array, weights: Array, k: int) -> Array:
    """Return the means of the best k runs of at least as many rising numbers.

    Far numbers leave no digits for the inertia of the others. The two are then solved apart, and
    each further run goes to the part that gains most by it. That is best, since the gains fall.
    """
    means, inertia = _means_of_runs(values, weights, _best_runs(data, values, weights, k, SUMS))
    extent = weights.sum() * (values[-1] - values[0]) ** 2
    if inertia >= CANCELLED * extent:
        return means
    if not len(cuts := _certain_starts(values, weights, k)):
        return _means_of_runs(values, weights, _best_runs(data, values, weights, k, 2 * SUMS))[0]
    parts = list(zip(np.split(values, cuts), np.split(weights, cuts), strict=True))
    further = k - len(parts)
    gains = [_gains(data, *part, 1 + further) for part in parts]
    owners = np.arange(len(parts)).repeat(list(map(len, gains)))
    winners = owners[np.argsort(-np.concatenate(gains), kind="stable")[:further]]
    shares = (1 + np.bincount(winners, minlength=len(parts))).tolist()
    return np.concatenate(
        [_best_means(data, *one, share) for one, share in zip(parts, shares, strict=True)]
    )


def _group_starts(values: Array) -> Array:
    """Return where each group of sorted numbers starts. A group holds the copies of a number.

    If that gives too many groups, each holds a few close neighbors too.
    """
    is_start = np.append(True, values[1:] != values[:-1])
    if np.count_nonzero(is_start) > MOST_NUMBERS:
        regular = np.flatnonzero(is_start)[
            :: -(-2 * np.count_nonzero(is_start) // MOST_NUMBERS)
        ].copy()
        gaps = np.diff(values)
        is_start[1:] = gaps > np.partition(gaps, -MOST_NUMBERS // 2)[-MOST_NUMBERS // 2]
        is_start[regular] = True
    return np.flatnonzero(is_start)


def _weighted_numbers(data: Dataset) -> tuple[Array, Array]:
    """Return the mean and the weight of each group of the rows' numbers, in rising order."""
    rows = data.positive()
    weights = None
    values = np.concatenate([as_dense(rows.take(some)).ravel() for some in rows.slabs()])
    if rows.weights is not None:
        weights = rows.weights[values.argsort(kind="stable")]
    values.sort()
    starts = _group_starts(values)
    sizes = np.diff(starts, append=rows.n)
    firsts = values[starts].astype(np.float64)
    totals = sizes * 1.0 if weights is None else np.add.reduceat(weights, starts)
    if len(starts) == rows.n:
        return firsts, totals
    gaps = firsts.repeat(sizes)
    np.subtract(values, gaps, out=gaps)
    if weights is not None:
        gaps *= weights
    return firsts + np.add.reduceat(gaps, starts) / totals, totals


def optimal_centers(data: Dataset, k: int) -> Array:
    """Return them in rising order. If there are fewer different values, the last is repeated."""
    if data.d != 1 or data.metric.scales_rows:
        raise ValueError(
            "init='optimal' needs one feature and the Euclidean metric, but X has "
            f"{data.d} features and metric={data.metric.name!r}."
        )
    values, weights = _weighted_numbers(data)
    if len(values) <= k:
        return values[np.minimum(np.arange(k), len(values) - 1), None].astype(data.dtype)
    return _best_means(data, values, weights, k)[:, None].astype(data.dtype)
