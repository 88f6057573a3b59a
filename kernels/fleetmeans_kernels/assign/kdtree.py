"""Assignment leaf by leaf: only the centers that come near a leaf's ball can win a row in it.

A *leaf* is some rows that lie close together. `leaves.ranges[leaf]` is where they start and end in
`leaves.columns`, whose four lines have each row's x, y and z, shifted and scaled like the centers,
and the bits of its int32 index. `leaves.balls[leaf]` is `QUAD` = 4 values: the x, y and z of the
leaf's middle, and a radius that holds its rows. `FEATURES` is 3, and unused features are zero.
`FAR` is a finite stand-in for infinity.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.giving_up import has_too_many_rechecks
from fleetmeans_kernels.assign.kdtree_build import Leaves
from fleetmeans_kernels.assign.kdtree_order import FEATURES
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, ROUNDING
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits, first_lanes

#: The share of the rows that may go to the reference before a more precise screen is faster.
TOLERATED = 0.2
#: A generous bound on a float32 distance's error, as a share of the distance and the row's size.
_SLACK = np.float32(32 * ROUNDING)


class Search(NamedTuple):
    """What the leaves are searched with. Each thread has its own `points`, `squares` and `near`.

    `slots` is k rounded up to whole vectors.
    """

    origin: Array  # (d,) float64: is subtracted from the rows and the centers
    scale: float  # then multiplies them
    noise: np.float32  # how far the reference may be from a true distance, times `scale`
    known: Array  # (n,) int32: the labels so far, or -1, in the leaves' order
    points: Array  # (FEATURES, slots) float32: the centers. The points that pad it are far away
    squares: Array  # (slots,) float32: the points' squared distances from the current leaf's middle
    near: Array  # (slots,) int32: the list of centers that may win a row of the current leaf


@inlined
def _pack_centers(search: Search, centers: CenterArray) -> None:
    """Write the centers into `search.points`, as (center * unit - origin) * scale."""
    k, d = centers.values.shape
    for j in range(k):
        for f in range(d):
            value = vector.get_f64(centers.values, j * d + f) * center_unit(centers, j)
            shifted = value - vector.get(search.origin, f)
            vector.store(search.points, f * search.squares.size + j, shifted * search.scale)


@inlined
def _square(x: Any, y: Any, z: Any) -> Any:
    """Return x^2 + y^2 + z^2."""
    return vector.multiply_add(x, x, vector.multiply_add(y, y, z * z))


@inlined
def _reach(square: Any, diameter: Any, size: Any, noise: np.float32) -> Any:
    """Return (sqrt(square) + diameter + margins)^2, beyond which a center has surely lost.

    `square` is the squared distance from a point to its nearest center. A center beyond the result
    loses every row in the ball of that `diameter` about the point. `size` is the point's
    |x| + |y| + |z|: a center is rounded by a share of its length, at most `size` plus its distance.
    """
    margin = vector.multiply_add(size, _SLACK, noise)
    reach = vector.multiply_add(vector.root(square) + diameter, 1 + _SLACK, margin)
    return reach * reach


@inlined
def _list_near(search: Search, balls: Array, leaf: int) -> int:
    """List in `search.near` the centers that may win a row of a leaf, rising. Return how many."""
    x = vector.get(balls, leaf * QUAD)
    y = vector.get(balls, leaf * QUAD + 1)
    z = vector.get(balls, leaf * QUAD + 2)
    points = search.points
    slots = search.squares.size
    least = vector.splat(FAR)
    for at in range(0, slots, LANES):
        squares = _square(
            vector.load(points, at) - x,
            vector.load(points, slots + at) - y,
            vector.load(points, 2 * slots + at) - z,
        )
        vector.store(search.squares, at, squares)
        least = vector.minimum(squares, least)
    radius = vector.get(balls, leaf * QUAD + FEATURES)
    reach = _reach(vector.smallest(least), radius + radius, abs(x) + abs(y) + abs(z), search.noise)
    count = 0
    for at in range(0, slots, LANES):
        in_reach = vector.at_most(vector.load(search.squares, at), reach)
        count = append_bits(in_reach, at, search.near, count)
    return count


@inlined
def _nearest(search: Search, columns: Array, at: int, count: int) -> tuple[Any, int]:
    """Find the nearest of the `count` listed centers for LANES rows, from `columns[:, at]` on.

    Returns a vector of labels, and a mask of the rows whose second center is too close to call.
    """
    points = search.points
    slots = search.squares.size
    n = columns.shape[1]
    x = vector.load(columns, at)
    y = vector.load(columns, n + at)
    z = vector.load(columns, 2 * n + at)
    labels = vector.splat(np.int32(0))
    best = vector.splat(FAR)
    second = vector.splat(FAR)
    for position in range(count):
        j = vector.get(search.near, position)
        squares = _square(
            x - vector.get(points, j),
            y - vector.get(points, slots + j),
            z - vector.get(points, 2 * slots + j),
        )
        labels = vector.where_at_most(squares, best, j, labels)
        second = vector.minimum(vector.maximum(squares, best), second)
        best = vector.minimum(squares, best)
    size = vector.magnitude(x) + vector.magnitude(y) + vector.magnitude(z)
    return labels, vector.at_most(second, _reach(best, np.float32(0), size, search.noise))


@inlined
def _by_reference(rows: DenseRows, i: int, centers: CenterArray, near: Array, count: int) -> int:
    """Return the center of `near[:count]` with the least reference distance to row i."""
    label = 0
    best = np.inf
    for position in range(count):
        j = vector.get(near, position)
        exact = distance(rows, i, centers, j)
        label = j if exact < best else label
        best = vector.minimum(exact, best)
    return label


@kernel
def assign_kdtree(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    leaves: Leaves,
    search: Search,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center. The queue counts leaves.

    `search.known` mirrors `labels` in the leaves' order, so that a row whose label surely stays is
    not written. Returns the distances screened and rechecked, and whether the thread gave up. It
    does so once more than `TOLERATED` of its rows, and a fixed allowance, have needed rechecks.
    """
    _pack_centers(search, centers)
    row_numbers = FEATURES * leaves.columns.shape[1]  # their offset in `leaves.columns`
    rows_done = 0
    rows_in_doubt = 0
    screened = 0
    rechecks = 0
    for begin, end in claims(queue):
        for leaf in range(begin, end):
            first = vector.get(leaves.ranges, 2 * leaf)
            last = vector.get(leaves.ranges, 2 * leaf + 1)
            count = _list_near(search, leaves.balls, leaf)
            for at in range(first, last, LANES):
                found = vector.splat(np.int32(vector.get(search.near, 0)))
                doubtful = 0
                if count > 1:
                    found, doubtful = _nearest(search, leaves.columns, at, count)
                changed = vector.differs(found, vector.load(search.known, at))
                mask = (changed | doubtful) & first_lanes(last - at)
                while mask:
                    lane = vector.lowest_bit(mask)
                    i = vector.get_bits(leaves.columns, row_numbers + at + lane)
                    label = np.int64(vector.lane_of(found, lane))
                    if doubtful >> lane & 1:
                        label = _by_reference(rows, i, centers, search.near, count)
                        rows_in_doubt += 1
                        rechecks += count
                    vector.store(labels, i, label)
                    vector.store(search.known, at + lane, label)
                    mask &= mask - 1
            rows_done = rows_done + last - first
            screened = screened + (last - first) * count
            if has_too_many_rechecks(rows_in_doubt, rows_done, TOLERATED):
                queue[END] = 0  # stops the other threads
                return screened, rechecks, True
    return screened, rechecks, False
