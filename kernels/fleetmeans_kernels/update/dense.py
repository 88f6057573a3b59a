"""The center update for dense rows: dividing the sums into means."""

from typing import Any

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.dense_sums import HALF, DenseSums
from fleetmeans_kernels.update.ledger import (
    COUNT,
    INERTIA,
    LEDGER,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    WEIGHT,
    needs_rebuild,
)

#: A mean of unit vectors that is shorter than this is zero but for rounding.
NO_DIRECTION = 2.0**-36


@inlined
def _average(
    sums: DenseSums,
    j: int,
    members: float,
    old: Array,
    mean: Array,
    f: int,
    sizes: tuple[Any, Any, Any],
) -> tuple[Any, Any, Any]:
    """Write one feature's `mean`, or a vector's. Add its squared gaps to anchor, `old` and zero."""
    to_anchor, to_old, to_zero = sizes
    _, k, width = sums.totals.shape
    at = j * mean.size
    summed = vector.load_like(sums.totals, j * width + f, to_zero)
    for chunk in range(1, len(sums.totals)):
        summed += vector.load_like(sums.totals, (chunk * k + j) * width + f, to_zero)
    step = summed / members
    anchor = vector.load_like(sums.anchors, at + f, to_zero)
    gap = anchor - vector.load_like(old, at + f, to_zero) + step
    value = anchor + step
    vector.store(mean, f, value)
    return to_anchor + step * step, to_old + gap * gap, to_zero + value * value


@inlined
def _replace(
    centers: Array, at: int, mean: Array, f: int, factor: float, sizes: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Replace one value of a center, or a vector. Add its squared gaps to the old and to `mean`."""
    to_old, to_mean = sizes
    exact = vector.load_like(mean, f, to_old)
    value = vector.rounded_like(exact * factor, centers)
    step = value - vector.load_like(centers, at + f, to_old)
    vector.store(centers, at + f, value)
    return to_old + step * step, to_mean + (value - exact) * (value - exact)


@inlined
def _mean_of(
    sums: DenseSums, j: int, weight: float, centers: Array, mean: Array
) -> tuple[Any, Any, Any]:
    """Write cluster j's `mean`. Return its squared distances to the anchor, the center and zero."""
    d = mean.size
    zeros = vector.zeros_like(vector.load_quad(sums.totals, 0))
    quads = zeros, zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _average(sums, j, weight, centers, mean, f, quads)
    sizes = vector.total(quads[0]), vector.total(quads[1]), vector.total(quads[2])
    for f in range(d - d % QUAD, d):
        sizes = _average(sums, j, weight, centers, mean, f, sizes)
    return sizes


@inlined
def _move_center(centers: CenterArray, j: int, mean: Array, factor: float) -> tuple[float, float]:
    """Make center j a multiple of the mean. Return its squared shift, and its squared rounding."""
    d = mean.size
    zeros = vector.total_by_quad(vector.splat(0.0))
    quads = zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _replace(centers.values, j * d, mean, f, factor, quads)
    gaps = vector.total(quads[0]), vector.total(quads[1])
    for f in range(d - d % QUAD, d):
        gaps = _replace(centers.values, j * d, mean, f, factor, gaps)
    measure_center(centers, j)
    return gaps


@kernel
def dense_means(
    queue: Array,
    sums: DenseSums,
    ledger: Array,
    centers: CenterArray,
    report: Array,
    pending: Array,
    again: bool,
    mean: Array,
) -> tuple[int, int, int]:
    """Move each center to its cluster's mean. The queue counts clusters; `mean` is (d,) scratch.

    Under the cosine metric the mean is scaled to length one, and a center stays if it has no
    direction. Fills the (REPORT, k) `report`. A cluster whose sum needs a rebuild is only flagged
    as `pending`, and the third count is of those. `again` is the call for just those, after that.
    """
    k = len(ledger)
    count = 0
    cosine = centers.units.size > 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return 0, 0, count
        for j in range(first, last):
            if again and not vector.get(pending, j):
                continue
            weight = (
                vector.get(ledger, j * LEDGER + WEIGHT)
                if vector.get(ledger, j * LEDGER + COUNT)
                else 1.0
            )
            to_anchor, to_old, square = _mean_of(sums, j, weight, centers.values, mean)
            scatter = vector.get(ledger, j * LEDGER + SQUARE) - weight * to_anchor
            inexact = not again and needs_rebuild(ledger, j, scatter)
            vector.store(pending, j, inexact)
            count += inexact
            if inexact:
                continue
            length = vector.root(square) if cosine else 1.0
            shift = 0.0
            rounding = 0.0
            if length >= NO_DIRECTION:
                shift, rounding = _move_center(centers, j, mean, 1 / length)
            vector.store(report, SHIFT * k + j, shift)
            vector.store(report, SCATTER * k + j, scatter)
            vector.store(report, INERTIA * k + j, scatter + weight * to_old)
            # The float64 mean is off by 2^-53 of its length. That must not show beside the spread,
            # nor, times the center's own rounding, beside the inertia.
            settled = scatter + weight * rounding
            error = weight * (2 * vector.root(square * rounding) + square * 2.0**-53) * 2.0**-53
            vector.store(
                report, SETTLED * k + j, settled if error <= 2.0**-46 * settled else np.nan
            )


@kernel
def pull_dense(
    queue: Array,
    sums: DenseSums,
    ledger: Array,
    centers: CenterArray,
    masses: Array,
    inertias: Array,
    travel: Array,
    mean: Array,
) -> None:
    """Make mini-batch's centers, which are the anchors, the means of their mass and of a batch.

    `inertias` gets those of the batch to the centers before, and the sums are emptied. The queue
    counts clusters, and `mean` is (d,) scratch.
    """
    chunks, k, width = sums.totals.shape
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            gained = vector.get(ledger, j * LEDGER + WEIGHT)
            vector.store(inertias, j, vector.get(ledger, j * LEDGER + SQUARE))
            if gained > 0:
                mass = vector.get(masses, j) + gained
                square = _mean_of(sums, j, mass, centers.values, mean)[2]
                length = vector.root(square) if centers.units.size else 1.0
                if length >= NO_DIRECTION:
                    _move_center(centers, j, mean, 1 / length)
                vector.store(masses, j, mass * length if length >= NO_DIRECTION else 0.0)
                vector.store(
                    travel, j, vector.get(travel, j) + 1
                )  # has it packed again. No bound relies on that
                for chunk in range(chunks):
                    vector.store(
                        sums.ledger,
                        (chunk * k + j) * LEDGER,
                        vector.zeros_like(vector.load_half(ledger, 0)),
                    )
                    for f in range(0, width, HALF):
                        vector.store(
                            sums.totals,
                            (chunk * k + j) * width + f,
                            vector.zeros_like(vector.load_half(ledger, 0)),
                        )
