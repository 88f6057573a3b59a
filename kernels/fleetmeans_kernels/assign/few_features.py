"""Assignment for few features and few centers, where bounds would cost more than they save.

Lanes run across rows, so there is no work for a single row unless the screen cannot decide it. A
*score* is the float32 estimate |c|^2 - 2 x.c, which lacks only |x|^2 to be the squared distance.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import FAR, PATIENCE, ROUNDING
from fleetmeans_kernels.distance.reference import two_nearest
from fleetmeans_kernels.runtime.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    where_at_most,
)

#: A center in reach adds this and its number to a row's vote, which below twice this names the one.
MAX_CENTERS = VOTE = 256
#: The share of rows that may go to the reference before a more precise screen is faster.
TOLERATED = 0.05


class FewFeaturesScreen(NamedTuple):
    """Rows packed in blocks of `LANES`, shared by all threads, and one thread's packed centers."""

    origin: Array  # (d,) float64
    scale: float
    noise: float  # how far the reference may be from a true distance
    blocks: Array  # (kept + threads, d + 1, LANES) float32: the features, then |x|^2
    packed: Array  # (kept,) uint8: flags
    spare: int  # the thread's own block, for rows that are not kept
    centers: Array  # (whole tiles, d + 1) float32: -2 c, then |c|^2
    scores: Array  # (whole tiles, LANES) float32


@inlined
def _pack_centers(screen: FewFeaturesScreen, centers: CenterArray) -> None:
    k, d = centers.values.shape
    for j in range(len(screen.centers)):
        square = 0.0 if j < k else np.float64(FAR)
        for f in range(d if j < k else 0):
            value = (
                get_f64(centers.values, j * d + f) * center_unit(centers, j) - get(screen.origin, f)
            ) * screen.scale
            store(screen.centers, j * (d + 1) + f, -2 * value)
            square += value * value
        store(screen.centers, j * (d + 1) + d, square)


@inlined
def _pack_rows(screen: FewFeaturesScreen, rows: DenseRows, first: int, count: int, at: int) -> None:
    d = screen.origin.size
    for r in range(count):
        row, factor, square = source(rows, first + r) * d, unit(rows, first + r), 0.0
        for f in range(d):
            value = (get_f64(rows.values, row + f) * factor - get(screen.origin, f)) * screen.scale
            store(screen.blocks, at + f * LANES + r, value)
            square += value * value
        store(screen.blocks, at + d * LANES + r, square)


@inlined
def _score(screen: FewFeaturesScreen, at: int, d: int) -> Any:
    """Fill `scores` for the block at `at`, and return each row's least."""
    packed, best = screen.centers, splat(FAR)
    for j in range(0, len(packed), TILE_ROWS):
        c0, c1, c2, c3 = j * (d + 1), (j + 1) * (d + 1), (j + 2) * (d + 1), (j + 3) * (d + 1)
        sum0, sum1 = splat(get(packed, c0 + d)), splat(get(packed, c1 + d))
        sum2, sum3 = splat(get(packed, c2 + d)), splat(get(packed, c3 + d))
        for f in range(d):
            values = load(screen.blocks, at + f * LANES)
            sum0 = multiply_add(values, get(packed, c0 + f), sum0)
            sum1 = multiply_add(values, get(packed, c1 + f), sum1)
            sum2 = multiply_add(values, get(packed, c2 + f), sum2)
            sum3 = multiply_add(values, get(packed, c3 + f), sum3)
        store(screen.scores, j * LANES, sum0)
        store(screen.scores, (j + 1) * LANES, sum1)
        store(screen.scores, (j + 2) * LANES, sum2)
        store(screen.scores, (j + 3) * LANES, sum3)
        best = minimum(minimum(minimum(sum0, sum1), minimum(sum2, sum3)), best)
    return best


@inlined
def _vote(screen: FewFeaturesScreen, best: Any, squares: Any) -> Any:
    """Add up VOTE plus the number of each center whose score is within rounding of the best.

    An estimate s is off by at most slack * (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 s.
    """
    slack = (2 * screen.origin.size + 16) * ROUNDING
    margin = multiply_add(squares, 7 * slack, 2 * screen.noise * screen.noise)
    reach = best + multiply_add(maximum(best + squares, 0), 5 * slack, margin)
    votes = none = splat(np.int32(0))
    ballots = splat(np.int32(VOTE))
    for j in range(len(screen.scores)):
        votes += where_at_most(load(screen.scores, j * LANES), reach, ballots, none)
        ballots += 1
    return votes


@kernel
def assign_few_features(
    queue: Array, rows: DenseRows, centers: CenterArray, labels: Array, screen: FewFeaturesScreen
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center. `labels` has room for a whole last block.

    The queue counts blocks. Returns the distances screened and rechecked, and whether it gave up.
    """
    _pack_centers(screen, centers)
    (k, d), done, rechecked = centers.values.shape, 0, 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return done * k, rechecked * k, False
        for block in range(first, last):
            kept, count = block < screen.packed.size, minimum(labels.size - block * LANES, LANES)
            at = (block if kept else screen.spare) * (d + 1) * LANES
            if not (kept and get(screen.packed, block)):
                _pack_rows(screen, rows, block * LANES, count, at)
                if kept:
                    store(screen.packed, block, 1)
            if d == 2:  # for places and colors, LLVM then unrolls the loop over the features
                best = _score(screen, at, 2)
            elif d == 3:
                best = _score(screen, at, 3)
            else:
                best = _score(screen, at, d)
            votes = _vote(screen, best, load(screen.blocks, at + d * LANES))
            store(labels, block * LANES, votes - VOTE)
            mask = at_most(2 * VOTE, votes) & first_lanes(count)
            done += count
            while mask:
                i = block * LANES + lowest_bit(mask)
                mask &= mask - 1
                store(labels, i, two_nearest(rows, i, centers, k)[0])
                rechecked += 1
                if rechecked > TOLERATED * done + PATIENCE / LANES:
                    queue[END] = 0
                    return done * k, rechecked * k, True
