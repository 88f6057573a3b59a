"""Assignment for few features and few centers, where bounds would cost more than they save.

Lanes run across rows, so there is no work for a single row unless the screen cannot decide it. A
score is the float32 estimate |x|^2 + |c|^2 - 2 x.c with the center's number in its lowest bits:
as an integer, the least score then names the winner.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign import PATIENCE
from fleetmeans_kernels.assign_direct import two_nearest
from fleetmeans_kernels.centers import DenseCenters, center_unit
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.rows import DenseRows, source, unit
from fleetmeans_kernels.screen import FAR, ROUNDING, first_lanes
from fleetmeans_kernels.tasks import END, claim
from fleetmeans_kernels.vector import (
    at_most,
    get,
    get_wide,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
)

MAX_CENTERS = 256
#: The share of rows that may go to the reference before a more precise screen is faster.
TOLERATED = 0.05


class NarrowScreen(NamedTuple):
    """Rows packed in blocks of `LANES`, shared by all threads, and one thread's packed centers."""

    origin: Array  # (d,) float64
    scale: float
    noise: float  # how far the reference may be from a true distance
    blocks: Array  # (kept + threads, d + 1, LANES) float32: the features, then |x|^2
    packed: Array  # (kept,) uint8: flags
    spare: int  # the thread's own block, for rows that are not kept
    centers: Array  # (whole tiles, d + 1) float32: -2 c, then |c|^2


@inlined
def _pack_centers(screen: NarrowScreen, centers: DenseCenters) -> None:
    k, d = centers.values.shape
    for j in range(len(screen.centers)):
        square = 0.0 if j < k else np.float64(FAR)
        for f in range(d if j < k else 0):
            value = (
                get_wide(centers.values, j * d + f) * center_unit(centers, j)
                - get(screen.origin, f)
            ) * screen.scale
            store(screen.centers, j * (d + 1) + f, -2 * value)
            square += value * value
        store(screen.centers, j * (d + 1) + d, square)


@inlined
def _pack_rows(screen: NarrowScreen, rows: DenseRows, first: int, count: int, at: int) -> None:
    d = screen.origin.size
    for r in range(count):
        row, factor, square = source(rows, first + r) * d, unit(rows, first + r), 0.0
        for f in range(d):
            value = (get_wide(rows.values, row + f) * factor - get(screen.origin, f)) * screen.scale
            store(screen.blocks, at + f * LANES + r, value)
            square += value * value
        store(screen.blocks, at + d * LANES + r, square)


@inlined
def _two_best(screen: NarrowScreen, at: int) -> tuple[Any, Any]:
    """Return the two least scores of each row in the block at `at`."""
    d, packed = screen.origin.size, screen.centers
    squares = load(screen.blocks, at + d * LANES)
    best = second = reinterpret(splat(FAR), np.int32)
    for j in range(0, len(packed), TILE_ROWS):
        c0, c1, c2, c3 = j * (d + 1), (j + 1) * (d + 1), (j + 2) * (d + 1), (j + 3) * (d + 1)
        sum0, sum1 = squares + get(packed, c0 + d), squares + get(packed, c1 + d)
        sum2, sum3 = squares + get(packed, c2 + d), squares + get(packed, c3 + d)
        for f in range(d):
            values = load(screen.blocks, at + f * LANES)
            sum0 = multiply_add(values, get(packed, c0 + f), sum0)
            sum1 = multiply_add(values, get(packed, c1 + f), sum1)
            sum2 = multiply_add(values, get(packed, c2 + f), sum2)
            sum3 = multiply_add(values, get(packed, c3 + f), sum3)
        best, second = _enter(sum0, j, best, second)
        best, second = _enter(sum1, j + 1, best, second)
        best, second = _enter(sum2, j + 2, best, second)
        best, second = _enter(sum3, j + 3, best, second)
    return best, second


@inlined
def _enter(estimates: Any, j: int, best: Any, second: Any) -> tuple[Any, Any]:
    scores = reinterpret(estimates, np.int32) & -MAX_CENTERS | j
    return minimum(scores, best), minimum(maximum(scores, best), second)


@inlined
def _doubtful(best: Any, second: Any, squares: Any, screen: NarrowScreen) -> int:
    """Return a mask of the rows whose two least scores are within rounding of each other.

    An estimate s is off by at most slack * (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 s. Negative
    scores sort backwards as integers, but then lie within that error of zero.
    """
    slack = (2 * screen.origin.size + 16) * ROUNDING
    share = 4 * MAX_CENTERS * ROUNDING + 5 * slack
    reach = reinterpret(best, np.float32) + multiply_add(
        squares, 7 * slack, screen.noise * screen.noise
    )
    return at_most(reinterpret(second, np.float32) * (1 - share), reach)


@kernel
def assign_narrow(
    queue: Array, rows: DenseRows, centers: DenseCenters, labels: Array, screen: NarrowScreen
) -> tuple[int, bool]:
    """Give each row the label of its nearest center. `labels` has room for a whole last block.

    The queue counts blocks. Returns the rows rechecked, and whether the thread gave up.
    """
    _pack_centers(screen, centers)
    d, done, rechecked = screen.origin.size, 0, 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return rechecked, False
        for block in range(first, last):
            kept, count = block < screen.packed.size, minimum(labels.size - block * LANES, LANES)
            at = (block if kept else screen.spare) * (d + 1) * LANES
            if not (kept and get(screen.packed, block)):
                _pack_rows(screen, rows, block * LANES, count, at)
                if kept:
                    store(screen.packed, block, 1)
            best, second = _two_best(screen, at)
            store(labels, block * LANES, best & (MAX_CENTERS - 1))
            mask = _doubtful(
                best, second, load(screen.blocks, at + d * LANES), screen
            ) & first_lanes(count)
            done += count
            while mask:
                i = block * LANES + lowest_bit(mask)
                mask &= mask - 1
                store(labels, i, two_nearest(rows, i, centers, len(centers.values))[0])
                rechecked += 1
                if rechecked > TOLERATED * done + PATIENCE / LANES:
                    queue[END] = 0
                    return rechecked, True
