"""K-Medoids' swaps, after Schubert and Rousseeuw, "Fast and eager k-medoids clustering" (2021).

With each row's two nearest medoids at hand, one pass over a candidate's distances gives the change
in the loss for swapping it with each of the k medoids.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
)

#: A swap must lower the loss by this share, which rounding does not.
LEAST_GAIN = 1e-12


class Medoids(NamedTuple):
    """At least two medoids, and what the n rows know of them."""

    rows: Array  # (k,) int64
    distances: Array  # (n, k)
    nearest: Array  # (2, n) int32: each row's nearest medoid, and its second
    near: Array  # (n,): the distance to the nearest
    second: Array  # (n,) and padded with minus infinity to whole vectors
    removal: Array  # (k + 1,) float64: what taking each away would cost; then the loss


@inlined
def _rank(medoids: Medoids, i: int) -> None:
    k, first, second, near, far = medoids.rows.size, 0, 0, np.inf, np.inf
    for j in range(k):
        value = get_f64(medoids.distances, i * k + j)
        if value < near:
            first, second, near, far = j, first, value, near
        elif value < far:
            second, far = j, value
    medoids.nearest[0, i], medoids.nearest[1, i], medoids.near[i], medoids.second[i] = (
        first,
        second,
        near,
        far,
    )


@inlined
def _sum_up(medoids: Medoids, changed: int) -> None:
    """Bring all up to date with the distances to one medoid, or with -1 to all."""
    n, k = medoids.distances.shape
    for j in range(k + 1):
        store(medoids.removal, j, 0.0)
    loss = 0.0
    for i in range(n):
        if (
            changed < 0
            or changed == get(medoids.nearest, i)
            or changed == get(medoids.nearest, n + i)
            or get(medoids.distances, i * k + changed) < get(medoids.second, i)
        ):
            _rank(medoids, i)
        j, near = get(medoids.nearest, i), get_f64(medoids.near, i)
        store(medoids.removal, j, get(medoids.removal, j) + (get_f64(medoids.second, i) - near))
        loss += near
    store(medoids.removal, k, loss)


@kernel
def rank_medoids(medoids: Medoids) -> None:
    """Fill in all that follows from `distances`."""
    _sum_up(medoids, -1)


@kernel
def swap_eagerly(medoids: Medoids, candidates: Array, slab: Array, changes: Array) -> int:
    """Let each candidate replace a medoid if that lowers the loss, and return how many did.

    `slab` is (candidates, n), their distances to the rows. `changes` is (k,) scratch.
    """
    (n, k), swaps = medoids.distances.shape, 0
    for c in range(candidates.size):
        shared, best = 0.0, 0
        for j in range(k):
            store(changes, j, get(medoids.removal, j))
        for first in range(0, n, LANES):
            seconds = load(medoids.second, first)
            mask = ~at_most(
                seconds, load_first(slab, c * n + first, n - first, seconds)
            ) & first_lanes(LANES)
            while mask:
                i, mask = first + lowest_bit(mask), mask & (mask - 1)
                new, near, j = (
                    get_f64(slab, c * n + i),
                    get_f64(medoids.near, i),
                    get(medoids.nearest, i),
                )
                shared += minimum(new - near, 0.0)
                store(
                    changes, j, get(changes, j) + (maximum(new, near) - get_f64(medoids.second, i))
                )
        taken = False
        for j in range(k):
            best = j if get(changes, j) < get(changes, best) else best
            taken |= get(medoids.rows, j) == get(candidates, c)
        scale = get(medoids.removal, k) + get(medoids.removal, best)
        if not taken and shared + get(changes, best) < -LEAST_GAIN * scale:
            store(medoids.rows, best, get(candidates, c))
            for i in range(n):
                store(medoids.distances, i * k + best, get(slab, c * n + i))
            _sum_up(medoids, best)
            swaps += 1
    return swaps
