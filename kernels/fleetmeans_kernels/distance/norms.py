"""The steps from which distances between pairs are summed, for the Euclidean and Manhattan norms.

A *gap* is the difference of two values of one feature. The *sum* of a pair of rows is their
squared Euclidean distance, or their Manhattan distance. Every sum runs over the features in order.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


class Norm(NamedTuple):
    """What a gap adds to a sum. It is a value and not a type, so one compiled kernel has both."""

    squares: bool  # its square; otherwise its absolute value


class Strided(NamedTuple):
    """Evenly spaced items of a flat array: item f starts at `values[start + f * step]`."""

    values: Array
    start: int
    step: int


@inlined
def add_gaps(norm: Norm, sums: Any, gaps: Any) -> Any:
    """Return the sums with one feature's gaps added, by a fused multiply-add if the CPU has one."""
    if norm.squares:
        return vector.multiply_add(gaps, gaps, sums)
    return sums + vector.magnitude(gaps)


@inlined
def add_gaps_unfused(norm: Norm, sums: Any, gaps: Any) -> Any:
    """Return the sums with one feature's gaps added. Each square is rounded first, as in SciPy."""
    return sums + (gaps * gaps if norm.squares else vector.magnitude(gaps))


@inlined
def interval_gaps(lows: Any, highs: Any, low: float, high: float) -> Any:
    """Return how far each interval [lows, highs] of a vector is from [low, high]; 0 on overlap."""
    return vector.maximum(vector.maximum(lows - high, low - highs), 0.0)


@inlined
def gap_tile(norm: Norm, lanes: Strided, rows: Strided, row_step: int, d: int, zeros: Any) -> Any:
    """Return four vectors of sums over d features: from each of four rows to a vector of points.

    Item f of `lanes` is feature f of the points, as a vector of the type of `zeros`. Item f of
    `rows` is feature f of the first row, and each further row lies `row_step` values later.
    `zeros` is a vector of zeros, from which the sums start.
    """
    sum0 = zeros
    sum1 = zeros
    sum2 = zeros
    sum3 = zeros
    for f in range(d):
        points = vector.load_like(lanes.values, lanes.start + f * lanes.step, zeros)
        at = rows.start + f * rows.step
        sum0 = add_gaps(norm, sum0, points - vector.get(rows.values, at))
        sum1 = add_gaps(norm, sum1, points - vector.get(rows.values, at + row_step))
        sum2 = add_gaps(norm, sum2, points - vector.get(rows.values, at + 2 * row_step))
        sum3 = add_gaps(norm, sum3, points - vector.get(rows.values, at + 3 * row_step))
    return sum0, sum1, sum2, sum3
