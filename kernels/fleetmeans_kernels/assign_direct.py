"""Assignment by the reference distance alone, for so few centers or rows that no screen pays.

Its one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.centers import Centers, DenseCenters
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import AHEAD, DenseRows, Rows, prefetch_row, source
from fleetmeans_kernels.screen import ROUNDING, first_lanes
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    at_most,
    get,
    holds_float32,
    load,
    load_like,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    root,
    splat,
    store,
    total,
)

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24
#: What a float32 sum of squares may lose at its small end, and a value safely below its large end.
UNDERFLOW, OVERFLOW = 1e-30, 1e38


@inlined
def two_nearest(rows: Rows, i: int, centers: Centers, k: int) -> tuple[int, float, float]:
    """Return a row's label, its squared distance, and that of the next center."""
    label, best, second = 0, np.inf, np.inf
    for j in range(k):
        exact = distance(rows, i, centers, j)
        label = j if exact < best else label
        best, second = minimum(exact, best), minimum(maximum(exact, best), second)
    return label, best, second


@inlined
def _add_square_gap(x: Array, at: int, c: Array, other: int, total: Any) -> Any:
    gap = load_like(x, at, total) - load_like(c, other, total)
    return multiply_add(gap, gap, total)


@inlined
def _two_nearest_roughly(
    rows: DenseRows, i: int, centers: DenseCenters, coming: int
) -> tuple[int, float, float]:
    """Do as `two_nearest` in float32, and ask for the `coming` row along the way.

    The distances are moved towards each other by their rounding, so the label holds if they differ.
    """
    (k, d), x, c = centers.values.shape, rows.values, centers.values
    row, later, whole = source(rows, i) * d, source(rows, coming) * d, d - d % LANES
    label, best, second = 0, np.float32(np.inf), np.float32(np.inf)
    for j in range(k):
        even = odd = splat(np.float32(0))
        for f in range(0, whole, LANES):  # two sums hide the latency of the additions
            prefetch(x, later + f)
            even, odd = odd, _add_square_gap(x, row + f, c, j * d + f, even)
        square = total(even + odd)
        for f in range(whole, d):
            square = _add_square_gap(x, row + f, c, j * d + f, square)
        label += (j - label) * (square < best)
        best, second = minimum(square, best), minimum(maximum(square, best), second)
    error = (d / LANES + 32) * ROUNDING
    return (
        label,
        best * (1 + error) + UNDERFLOW,
        minimum(second, OVERFLOW) * (1 - error) - UNDERFLOW,
    )


@kernel
def assign_direct(
    queue: Array,
    rows: DenseRows,
    centers: DenseCenters,
    labels: Array,
    due: Array,
    clock: float,
    noise: float,
    waiting: Array,
) -> tuple[int, int, bool]:
    """Label the rows that are `due` by the clock, and count the distances. `waiting` is scratch."""
    first = last = scanned = 0
    k, single = len(centers.values), holds_float32(rows.values) and holds_float32(centers.values)
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return scanned * k, 0, False
        count = 0
        while first < last and count + LANES <= waiting.size:
            mask = at_most(load(due, first), clock) & first_lanes(last - first)
            while mask:
                store(waiting, count, first + lowest_bit(mask))
                count, mask = count + 1, mask & (mask - 1)
            first += LANES
        for at in range(count):
            i, coming = get(waiting, at), get(waiting, minimum(at + AHEAD, count - 1))
            label, best, second = 0, 0.0, 0.0
            if single and not rows.units.size:  # converting to float64 would take most of the time
                label, best, second = _two_nearest_roughly(rows, i, centers, coming)
            if second <= best:
                prefetch_row(rows, coming)
                label, best, second = two_nearest(rows, i, centers, k)
            store(labels, i, label)
            store(
                due,
                i,
                (clock + root(second)) * (1 - MARGIN) - root(best) * (1 + MARGIN) - 2 * noise,
            )
        scanned += count
