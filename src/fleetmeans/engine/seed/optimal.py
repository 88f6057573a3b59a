"""The centers with the least inertia of all, for rows of one feature.

The best clusters are *runs* of the sorted numbers, each from a *start* up to but without an *end*.
*Layer* t holds, for each end, the least inertia of the numbers before it in t + 1 runs, and the
start of the last of those runs. `Layers` keeps it in row t of `inertias` and `starts`, modulo their
rows. Inertias come from running sums of w, w x and w x^2, for numbers x of weight w. *Long* sums
also keep what rounding has dropped, in as many rows again.

Here `values` always rise, and each has a weight. The search uses `data` for its threads and budget.
"""

import math

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense, index_type
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.optimal import SUMS, Layers, add_layers, sum_outwards

#: Below this share of the most that the running sums can be, an inertia has too few digits in them.
CANCELLED = 1e-9
#: The most numbers that are searched among. They take up to 100 bytes each.
MOST_NUMBERS = 2_000_000
#: The bytes of one start in a layer.
START_BYTES = 4


def _add_layers(data: Dataset, layers: Layers, first: int, last: int, which: range) -> None:
    """Fill some successive layers, for the numbers from `first` up to `last`."""
    work = tuning.OPTIMAL_LAYER((last - first) * len(which))
    data.team.run(add_layers, 1, layers, first, last, which.start, which.stop, work=work)


def _middle_start(
    data: Dataset, sums: Array, inertias: Array, first: int, last: int, k: int
) -> int:
    """Return where run k // 2 of the best k starts, with only two layers in memory."""
    size = sums.shape[1]
    kind = index_type(size)
    layers = Layers(sums, inertias, np.zeros((2, size), kind))
    _add_layers(data, layers, first, last, range(k // 2))
    # For each end, where run k // 2 starts in the latest layer's best runs up to that end.
    middles = np.arange(size, dtype=kind)
    ends = slice(first, last + 1)
    for layer in range(k // 2, k):
        _add_layers(data, layers, first, last, range(layer, layer + 1))
        middles[ends] = middles[layers.starts[layer % 2, ends]]
    return int(middles[last])


def _run_starts(
    data: Dataset, sums: Array, inertias: Array, first: int, last: int, k: int
) -> list[int]:
    """Return where each of the best k runs starts, for the numbers from `first` up to `last`.

    If the starts of all layers do not fit, one sweep finds where the middle run starts, and the two
    sides are solved apart (Hirschberg, 1975). `sums` and `inertias` are from `_running_sums`.
    """
    size = sums.shape[1]
    if k > 2 and START_BYTES * k * size > tuning.PACKED_SHARE * data.budget:
        middle = _middle_start(data, sums, inertias, first, last, k)
        left = _run_starts(data, sums, inertias, first, middle, k // 2)
        right = _run_starts(data, sums, inertias, middle, last, k - k // 2)
        return left + right
    layers = Layers(sums, inertias, np.empty((k, size), index_type(size)))
    _add_layers(data, layers, first, last, range(k))
    starts = []
    end = last
    for layer in reversed(range(k)):
        end = int(layers.starts[layer, end])  # a run's start is the end of the run before it
        starts.append(end)
    return starts[::-1]


def _running_sums(values: Array, weights: Array, long_sums: bool) -> tuple[Array, Array]:
    """Return the running sums, and room for the inertias of two layers."""
    rows = 2 * SUMS if long_sums else SUMS
    sums = aligned_zeros((rows, len(values) + 1), np.float64)
    sum_outwards(values, weights, sums)
    return sums, aligned_zeros((2, len(values) + 1 + LANES), np.float64)


def _means_of_runs(values: Array, weights: Array, starts: Array) -> tuple[Array, float]:
    """Return the means of the runs that begin at `starts`, and their inertia."""
    sizes = np.diff(starts, append=len(values))
    moments = np.add.reduceat((values - values[starts].repeat(sizes)) * weights, starts)
    means = values[starts] + moments / np.add.reduceat(weights, starts)
    return means, float(np.sum((values - means.repeat(sizes)) ** 2 * weights))


def _best_runs(data: Dataset, values: Array, weights: Array, k: int, long_sums: bool) -> Array:
    """Return the starts of the best k runs, as far as the sums' digits can tell."""
    sums, inertias = _running_sums(values, weights, long_sums)
    return np.array(_run_starts(data, sums, inertias, 0, len(values), k))


def _gains(data: Dataset, values: Array, weights: Array, most: int) -> Array:
    """Return by how much the second run lowers the least inertia, the third, and so to `most`."""
    n = len(values)
    sums, inertias = _running_sums(values, weights, long_sums=True)
    layers = Layers(sums, inertias, np.zeros((2, n + 1), index_type(n + 1)))
    least = []
    for layer in range(min(most, n)):
        _add_layers(data, layers, 0, n, range(layer, layer + 1))
        least.append(inertias[layer % 2, n])
    return -np.diff(least)


def _certain_starts(values: Array, weights: Array, k: int) -> Array:
    """Return starts, other than 0, that the best k runs must have.

    There, to join the two neighboring numbers alone costs more than some k runs do in all.
    """
    lesser_weights = np.minimum(weights[:-1], weights[1:])
    joining_costs = np.diff(values) ** 2 * lesser_weights / 2  # lower bounds
    cuts = np.sort(1 + np.argsort(-joining_costs)[: k - 1])
    _, inertia = _means_of_runs(values, weights, np.append(0, cuts))
    return cuts[joining_costs[cuts - 1] > inertia]


def _means_by_parts(data: Dataset, values: Array, weights: Array, k: int, cuts: Array) -> Array:
    """Return the means of the best k runs, given some starts `cuts` that they must have.

    Each part between the cuts gets one run, and each further run goes to the part that gains most
    by it. That is best, since a part's gains fall with each run.
    """
    parts = list(zip(np.split(values, cuts), np.split(weights, cuts), strict=True))
    further = k - len(parts)
    gains = [_gains(data, *part, 1 + further) for part in parts]
    part_of_gain = np.arange(len(parts)).repeat([len(some) for some in gains])
    greatest = np.argsort(-np.concatenate(gains), kind="stable")[:further]
    runs = 1 + np.bincount(part_of_gain[greatest], minlength=len(parts))
    means = [
        _best_means(data, *part, count) for part, count in zip(parts, runs.tolist(), strict=True)
    ]
    return np.concatenate(means)


def _best_means(data: Dataset, values: Array, weights: Array, k: int) -> Array:
    """Return the means of the best k runs of at least k numbers.

    Far numbers can leave the sums no digits for the inertia of the others. The parts between wide
    gaps in the numbers are then solved apart, or without such gaps the sums are made long.
    """
    starts = _best_runs(data, values, weights, k, long_sums=False)
    means, inertia = _means_of_runs(values, weights, starts)
    greatest_sum = weights.sum() * (values[-1] - values[0]) ** 2
    if inertia >= CANCELLED * greatest_sum:
        return means
    cuts = _certain_starts(values, weights, k)
    if len(cuts):
        return _means_by_parts(data, values, weights, k, cuts)
    starts = _best_runs(data, values, weights, k, long_sums=True)
    means, _ = _means_of_runs(values, weights, starts)
    return means


def _group_starts(values: Array) -> Array:
    """Return where each *group* of the sorted numbers starts. A group holds the copies of a number.

    If that gives more than `MOST_NUMBERS` groups, only half that many start at the widest gaps
    between successive numbers, and half at regular steps.
    """
    is_start = np.append(True, values[1:] != values[:-1])
    different = np.count_nonzero(is_start)
    if different > MOST_NUMBERS:
        half = MOST_NUMBERS // 2
        regular = np.flatnonzero(is_start)[:: math.ceil(different / half)].copy()
        gaps = np.diff(values)
        is_start[1:] = gaps > np.partition(gaps, -half)[-half]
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
    totals = sizes.astype(np.float64) if weights is None else np.add.reduceat(weights, starts)
    if len(starts) == rows.n:
        return firsts, totals
    # A mean is taken about its group's first number, so that of equal numbers is exact.
    gaps = firsts.repeat(sizes)
    np.subtract(values, gaps, out=gaps)
    if weights is not None:
        gaps *= weights
    return firsts + np.add.reduceat(gaps, starts) / totals, totals


def optimal_centers(data: Dataset, k: int) -> Array:
    """Return the best (k, 1) centers, rising. With fewer different values, the last is repeated.

    With more than `MOST_NUMBERS` different values, they are the best that split no group.
    """
    if data.d != 1 or data.metric.scales_rows:  # the latter is the cosine metric
        raise ValueError(
            "init='optimal' needs one feature and the Euclidean metric, but X has "
            f"{data.d} features and metric={data.metric.name!r}."
        )
    values, weights = _weighted_numbers(data)
    if len(values) <= k:
        centers = values[np.minimum(np.arange(k), len(values) - 1)]
    else:
        centers = _best_means(data, values, weights, k)
    return centers[:, None].astype(data.dtype)
