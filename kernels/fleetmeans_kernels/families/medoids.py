"""K-Medoids' swaps, after Schubert and Rousseeuw, "Fast and eager k-medoids clustering" (2021).

Given each row's two nearest medoids, one pass over a candidate's distances gives the change
in the loss for swapping it with each of the k medoids. Those changes are differences of large sums,
so a swap that they leave in doubt is measured again, row by row.

A *medoid* is a row that serves as a center, and a *candidate* is a row that may become one.
`slab[c]` holds the distances from all n rows to candidate c, except in `list_nearest`. The *loss*
is the sum of the rows' distances to their nearest medoids.

`load_first(array, at, count, like)` reads a vector of the type of `like`, whose values are not
used, with zeros in the lanes from `count` on. `first_lanes(count)` is a mask of the other lanes.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: A sum is off by less than this share of its terms' sizes.
SUM_ERROR = 1e-12
#: The entry of a row's list for a medoid that is not known. Its distance is infinite.
UNKNOWN = -1


class Medoids(NamedTuple):
    """At least two medoids, and for each of n rows a list of its m nearest, the nearest first.

    A swap can shorten a list, since the medoid that would come next is not known. `nearest` and
    `distances` may be read one vector past their end.
    """

    rows: Array  # (k,) int64: the row that each medoid is
    nearest: Array  # (m, n) int32: column i is row i's list of medoids
    distances: Array  # (m, n): from row i to the medoids of its list
    removal: Array  # (k,) float64: by how much the loss would rise without each medoid
    rounding: float  # the share by which two measurements of one distance may differ


@inlined
def _insert(medoids: Medoids, i: int, known: int, j: int, distance: float) -> None:
    """Sort medoid j into row i's list, which has `known` entries and room for one more."""
    n = medoids.nearest.shape[1]
    at = known * n + i
    while at >= n and vector.get(medoids.distances, at - n) > distance:
        vector.store(medoids.nearest, at, vector.get(medoids.nearest, at - n))
        vector.store(medoids.distances, at, vector.get(medoids.distances, at - n))
        at -= n
    vector.store(medoids.nearest, at, j)
    vector.store(medoids.distances, at, distance)


@kernel
def list_nearest(medoids: Medoids, rows: Array, slab: Array) -> None:
    """Write the lists of some rows anew, from `slab` (rows, k), their distances to all medoids."""
    m, n = medoids.nearest.shape
    k = medoids.rows.size
    for r in range(rows.size):
        i = vector.get(rows, r)
        for j in range(k):
            distance = vector.get_f64(slab, r * k + j)
            if j < m or distance < vector.get(medoids.distances, (m - 1) * n + i):
                _insert(medoids, i, vector.minimum(j, m - 1), j, distance)


@inlined
def _replace(medoids: Medoids, i: int, j: int, distance: float) -> None:
    """Drop the old medoid j from row i's list, and enter the new one, which is `distance` away.

    If the new one is beyond the list's end, a medoid that is not listed may be nearer. The list
    then gets shorter instead.
    """
    m, n = medoids.nearest.shape
    known = 0
    for at in range(i, m * n, n):
        other = vector.get(medoids.nearest, at)
        if other != j and other != UNKNOWN:
            vector.store(medoids.nearest, known * n + i, other)
            vector.store(medoids.distances, known * n + i, vector.get(medoids.distances, at))
            known += 1
    lists_all_others = known == medoids.rows.size - 1 and known < m
    if lists_all_others or distance < vector.get(medoids.distances, (known - 1) * n + i):
        _insert(medoids, i, vector.minimum(known, m - 1), j, distance)
    elif known < m:
        vector.store(medoids.nearest, known * n + i, UNKNOWN)
        vector.store(medoids.distances, known * n + i, np.inf)


@inlined
def _replace_in_lists(medoids: Medoids, j: int, slab: Array, c: int) -> None:
    """Make candidate c the medoid j in every list that had the old one, or is to have the new."""
    m, n = medoids.nearest.shape
    for first in range(0, n, LANES):
        lasts = vector.load(medoids.distances, (m - 1) * n + first)
        unchanged = vector.at_most(lasts, load_first(slab, c * n + first, n - first, lasts))
        for at in range(first, m * n, n):
            unchanged &= vector.differs(vector.load(medoids.nearest, at), j)
        mask = ~unchanged & first_lanes(n - first)
        while mask:
            i = first + vector.lowest_bit(mask)
            mask = mask & (mask - 1)
            _replace(medoids, i, j, vector.get_f64(slab, c * n + i))


@inlined
def _sum_removals(medoids: Medoids) -> float:
    """Write `removal`. Return the sum of the rows' distances to their second medoids.

    That sum is infinite if some row's second medoid is not known.
    """
    n = medoids.nearest.shape[1]
    seconds = 0.0
    for j in range(medoids.rows.size):
        vector.store(medoids.removal, j, 0.0)
    for i in range(n):
        j = vector.get(medoids.nearest, i)
        rise = vector.get_f64(medoids.distances, n + i) - vector.get_f64(medoids.distances, i)
        vector.store(medoids.removal, j, vector.get(medoids.removal, j) + rise)
        seconds += vector.get_f64(medoids.distances, n + i)
    return seconds


@inlined
def _estimate_changes(medoids: Medoids, slab: Array, c: int, changes: Array) -> float:
    """Estimate the change in the loss if candidate c replaces medoid j, for each j.

    The estimate is the result plus `changes[j]`, and errs on the low side. The result is what the
    rows gain that are nearer to the candidate than to any medoid. `changes[j]` is what the rows of
    medoid j lose beyond that. `changes[k:]` is scratch.
    """
    n = medoids.nearest.shape[1]
    k = medoids.rows.size
    shared = vector.splat(0.0)
    for j in range(k):
        vector.store(changes, j, vector.get(medoids.removal, j) * (1 - SUM_ERROR))
    for first in range(0, n, LANES):
        seconds = vector.load(medoids.distances, n + first)
        as_stored = load_first(slab, c * n + first, n - first, seconds)
        mask = ~vector.at_most(seconds, as_stored) & first_lanes(n - first)
        if mask:
            nears = load_first(medoids.distances, first, n - first, vector.splat(0.0))
            to_candidate = load_first(slab, c * n + first, n - first, nears)
            shared = shared + vector.minimum(to_candidate - nears, 0.0)
            savings = vector.convert(seconds, np.float64) - vector.maximum(to_candidate, nears)
            vector.store(changes, k, savings)
        while mask:
            lane = vector.lowest_bit(mask)
            mask = mask & (mask - 1)
            j = vector.get(medoids.nearest, first + lane)
            vector.store(changes, j, vector.get(changes, j) - vector.get(changes, k + lane))
    return vector.total(shared)


@inlined
def _lowers_loss(medoids: Medoids, slab: Array, c: int, j: int) -> bool:
    """Tell whether swapping medoid j for candidate c lowers the loss by more than rounding."""
    n = medoids.nearest.shape[1]
    change = 0.0
    size = 0.0
    for i in range(n):
        # The row's nearest medoid other than j is at rank 0 or 1. The product saves a branch.
        rank = vector.get(medoids.nearest, i) == j
        other = vector.get_f64(medoids.distances, rank * n + i)
        near = vector.get_f64(medoids.distances, i)
        step = vector.minimum(vector.get_f64(slab, c * n + i), other) - near
        step = step if abs(step) > medoids.rounding * near else 0.0
        change += step
        size += abs(step)
    return change < -SUM_ERROR * size


@inlined
def _medoid_to_replace(
    medoids: Medoids, candidate: int, slab: Array, c: int, changes: Array, doubt: float
) -> int:
    """Return the medoid whose swap for candidate c lowers the loss most, or -1 if no swap does.

    `candidate` is the candidate's row; if that is a medoid already, the result is -1. An estimated
    gain of at most `doubt` is measured again. `changes` is (k + LANES,) scratch.
    """
    for j in range(medoids.rows.size):
        if vector.get(medoids.rows, j) == candidate:
            return -1
    shared = _estimate_changes(medoids, slab, c, changes)
    while True:
        best = 0
        for j in range(medoids.rows.size):
            best = j if vector.get(changes, j) < vector.get(changes, best) else best
        if not shared + vector.get(changes, best) < 0:
            return -1
        if shared + vector.get(changes, best) < -doubt or _lowers_loss(medoids, slab, c, best):
            return best
        vector.store(changes, best, np.inf)


@kernel
def swap_eagerly(
    medoids: Medoids, candidates: Array, slab: Array, first: int, changes: Array
) -> tuple[int, int]:
    """Let each candidate from index `first` on replace a medoid, if that lowers the loss.

    `slab` is (candidates, n), their distances to the rows. `changes` is (k + LANES,) scratch. It
    stops when a row's second medoid is not known. Returns the index of the next candidate, and the
    number of swaps made. All arrays of `medoids` are updated.
    """
    swaps = 0
    seconds = _sum_removals(medoids)
    for c in range(first, candidates.size):
        # An estimate is a sum of losses less a sum of gains, and each is at most `seconds`.
        doubt = (2 * SUM_ERROR + medoids.rounding) * seconds
        j = _medoid_to_replace(medoids, vector.get(candidates, c), slab, c, changes, doubt)
        if j >= 0:
            swaps += 1
            vector.store(medoids.rows, j, vector.get(candidates, c))
            _replace_in_lists(medoids, j, slab, c)
            seconds = _sum_removals(medoids)
            if seconds == np.inf:
                return c + 1, swaps
    return candidates.size, swaps
