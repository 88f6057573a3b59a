"""The center update for dense rows: dividing the sums into means.

`sums.totals`, (chunks, k, padded d), has each chunk's weighted sum of x - anchor for each cluster.
The `ledger`, (k, LEDGER), has a cluster's WEIGHT, and as SQUARE its weighted sum of |x - anchor|^2.
Only the cosine metric has `centers.units`. Features are taken QUAD (four) at a time, and the last
few one by one.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.distance.margins import ROUNDING_F64
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.dense_sums import VECTOR_FEATURES, DenseSums
from fleetmeans_kernels.update.ledger import (
    INERTIA,
    LEDGER,
    NEW_INERTIA,
    SCATTER,
    SHIFT,
    SQUARE,
    WEIGHT,
    divisor_of,
    needs_rebuild,
)

#: A mean of unit vectors that is shorter than this is zero but for rounding.
NO_DIRECTION = 2.0**-36
#: The greatest relative error of an inertia that is reported as NEW_INERTIA.
SETTLED_ERROR = 2.0**-46


class DenseOutcome(NamedTuple):
    """What an update tells its caller."""

    #: (REPORT, k) float64. Its rows are each center's squared SHIFT, and its cluster's inertia to
    #: the old center (INERTIA), to the mean (SCATTER) and to the new center (NEW_INERTIA, or NaN).
    report: Array
    inexact: Array  # (k,) bool: the clusters that were left out, as their sums must be built anew


class Pull(NamedTuple):
    """What a mini-batch step writes besides the centers. Each array is (k,) float64."""

    masses: Array  # the weight of each center's rows so far; for the cosine, their sum's length
    inertias: Array  # of the batch's rows, to their centers before the step
    travel: Array  # the centers' travel, which here only marks that a center has changed


@inlined
def _average(
    sums: DenseSums,
    j: int,
    weight: float,
    centers: Array,
    mean: Array,
    f: int,
    squares: tuple[Any, Any, Any],
) -> tuple[Any, Any, Any]:
    """Write `mean[f]` for cluster j: its anchor, plus its totals of all chunks over `weight`.

    `squares` are running sums of the mean's squared distances to the anchor, to center j and to the
    origin. They are returned with this feature added. If they are vectors, so is the feature.
    """
    to_anchor, to_center, to_origin = squares
    chunks, k, width = sums.totals.shape
    at = j * mean.size
    summed = vector.load_like(sums.totals, j * width + f, to_origin)
    for chunk in range(1, chunks):
        summed += vector.load_like(sums.totals, (chunk * k + j) * width + f, to_origin)
    step = summed / weight
    anchor = vector.load_like(sums.anchors, at + f, to_origin)
    gap = anchor - vector.load_like(centers, at + f, to_origin) + step
    value = anchor + step
    vector.store(mean, f, value)
    return to_anchor + step * step, to_center + gap * gap, to_origin + value * value


@inlined
def _write_mean(
    sums: DenseSums, j: int, weight: float, centers: Array, mean: Array
) -> tuple[Any, Any, Any]:
    """Write the mean of cluster j, which has this `weight`, to `mean`.

    Returns its squared distances to the cluster's anchor, to `centers[j]` and to the origin.
    """
    d = mean.size
    zeros = vector.zeros_like(vector.load_quad(sums.totals, 0))
    quads = zeros, zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _average(sums, j, weight, centers, mean, f, quads)
    to_anchor, to_center, to_origin = quads
    squares = vector.total(to_anchor), vector.total(to_center), vector.total(to_origin)
    for f in range(d - d % QUAD, d):
        squares = _average(sums, j, weight, centers, mean, f, squares)
    return squares


@inlined
def _replace(
    centers: Array, at: int, mean: Array, f: int, factor: float, squares: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Write `factor * mean[f]` to feature f of the center that begins at offset `at`.

    `squares` are running sums of the new center's squared distances to the old one and to `mean`.
    They are returned with this feature added. If they are vectors, so is the feature.
    """
    to_old, to_mean = squares
    exact = vector.load_like(mean, f, to_old)
    value = vector.rounded_like(exact * factor, centers)
    step = value - vector.load_like(centers, at + f, to_old)
    vector.store(centers, at + f, value)
    return to_old + step * step, to_mean + (value - exact) * (value - exact)


@inlined
def _move_center(centers: CenterArray, j: int, mean: Array, factor: float) -> tuple[float, float]:
    """Set center j to `factor * mean`, rounded to the centers' type.

    Returns its squared shift, and its squared distance to `mean`. Its unit is updated too.
    """
    d = mean.size
    zeros = vector.total_by_quad(vector.splat(0.0))  # QUAD float64 zeros
    quads = zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _replace(centers.values, j * d, mean, f, factor, quads)
    to_old, to_mean = quads
    squares = vector.total(to_old), vector.total(to_mean)
    for f in range(d - d % QUAD, d):
        squares = _replace(centers.values, j * d, mean, f, factor, squares)
    measure_center(centers, j)
    return squares


@inlined
def _settled_inertia(scatter: float, weight: float, square: float, rounding: float) -> float:
    """Return a cluster's inertia to its stored center, or NaN if that is not sure enough.

    `scatter` is its inertia to its mean, `square` is |mean|^2, and `rounding` is |center - mean|^2.
    The float64 mean is itself off by the share ROUNDING_F64 of its length, which must not show
    beside the inertia.
    """
    inertia = scatter + weight * rounding
    error = weight * (2 * vector.root(square * rounding) + square * ROUNDING_F64) * ROUNDING_F64
    return inertia if error <= SETTLED_ERROR * inertia else np.nan


@kernel
def dense_means(
    queue: Array,
    sums: DenseSums,
    ledger: Array,
    centers: CenterArray,
    outcome: DenseOutcome,
    after_rebuild: bool,
    mean: Array,
) -> tuple[int, int, int]:
    """Move each center to its cluster's mean. The queue counts clusters; `mean` is (d,) scratch.

    Under the cosine metric the mean is scaled to length one, and a center stays if its mean has no
    direction. A cluster whose sum has gathered too much rounding is only flagged in
    `outcome.inexact`, and the third count says how many are. A call `after_rebuild` moves just the
    flagged centers. The other two counts are zero.
    """
    k = len(ledger)
    report, inexact = outcome
    cosine = centers.units.size > 0
    left_out = 0
    for first, last in claims(queue):
        for j in range(first, last):
            if after_rebuild and not vector.get(inexact, j):
                continue
            weight = divisor_of(ledger, j)  # one for an empty cluster
            to_anchor, to_old, square = _write_mean(sums, j, weight, centers.values, mean)
            scatter = vector.get(ledger, j * LEDGER + SQUARE) - weight * to_anchor
            is_inexact = not after_rebuild and needs_rebuild(ledger, j, scatter)
            vector.store(inexact, j, is_inexact)
            if is_inexact:
                left_out += 1
                continue
            length = vector.root(square) if cosine else 1.0
            shift = 0.0
            rounding = 0.0
            if length >= NO_DIRECTION:
                shift, rounding = _move_center(centers, j, mean, 1 / length)
            settled = _settled_inertia(scatter, weight, square, rounding)
            vector.store(report, SHIFT * k + j, shift)
            vector.store(report, SCATTER * k + j, scatter)
            vector.store(report, INERTIA * k + j, scatter + weight * to_old)
            vector.store(report, NEW_INERTIA * k + j, settled)
    return 0, 0, left_out


@inlined
def _clear_cluster(sums: DenseSums, j: int) -> None:
    """Set the totals and the ledger of cluster j to zero in every chunk."""
    chunks, k, width = sums.totals.shape
    zeros = vector.zeros_like(vector.load_half(sums.ledger, 0))
    for chunk in range(chunks):
        vector.store(sums.ledger, (chunk * k + j) * LEDGER, zeros)
        for f in range(0, width, VECTOR_FEATURES):
            vector.store(sums.totals, (chunk * k + j) * width + f, zeros)


@kernel
def pull_dense(
    queue: Array, sums: DenseSums, ledger: Array, centers: CenterArray, pull: Pull, mean: Array
) -> None:
    """Make a mini-batch step: add to each center (its rows' sum of x - center) / (new mass).

    The centers are the anchors of `sums`, which hold one batch and are left empty. The queue counts
    clusters, and `mean` is (d,) scratch. Under the cosine metric the center is then scaled to
    length one. If it would have no direction, it stays and gets mass zero.
    """
    for first, last in claims(queue):
        for j in range(first, last):
            gained = vector.get(ledger, j * LEDGER + WEIGHT)
            vector.store(pull.inertias, j, vector.get(ledger, j * LEDGER + SQUARE))
            if gained > 0:
                mass = vector.get(pull.masses, j) + gained
                _, _, square = _write_mean(sums, j, mass, centers.values, mean)
                length = vector.root(square) if centers.units.size else 1.0
                if length >= NO_DIRECTION:
                    _move_center(centers, j, mean, 1 / length)
                    vector.store(pull.masses, j, mass * length)
                else:
                    vector.store(pull.masses, j, 0.0)
                # Any change in its travel has a center packed again. No bound reads the amount.
                vector.store(pull.travel, j, vector.get(pull.travel, j) + 1)
                _clear_cluster(sums, j)
