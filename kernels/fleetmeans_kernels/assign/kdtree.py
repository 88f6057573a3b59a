"""Assignment leaf by leaf: only the centers that come near a leaf's ball can win a row in it."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.kdtree_build import FEATURES, Leaves
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, PATIENCE, ROUNDING
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits, first_lanes

#: The share of the rows that may go to the reference before a more precise screen is faster.
TOLERATED = 0.2
#: Far more than a float32 distance is off here, as a share of it and of the row's size.
_SLACK = np.float32(32 * ROUNDING)


class Search(NamedTuple):
    """What the leaves are searched with. The last three are one thread's own."""

    origin: Array  # (d,) float64
    scale: float
    noise: np.float32  # how far the reference may be from a true distance
    known: Array  # (n,) int32: the labels so far, or -1, in the leaves' order
    points: Array  # (FEATURES, slots) float32: the centers. Those that pad it are far away
    squares: Array  # (slots,) float32: their squared distances from the leaf in hand
    near: Array  # (slots,) int32: a list of centers


@inlined
def _pack_centers(search: Search, centers: CenterArray) -> None:
    k, d = centers.values.shape
    for j in range(k):
        for f in range(d):
            value = vector.get_f64(centers.values, j * d + f) * center_unit(
                centers, j
            ) - vector.get(search.origin, f)
            vector.store(search.points, f * search.squares.size + j, value * search.scale)


@inlined
def _square(x: Any, y: Any, z: Any) -> Any:
    return vector.multiply_add(x, x, vector.multiply_add(y, y, z * z))


@inlined
def _reach(square: Any, radius: Any, size: Any, noise: np.float32) -> Any:
    """Return the squared distance beyond which a center loses to one that is this near.

    A center has rounded by a share of its length, which is at most the `size` plus its distance.
    """
    reach = vector.multiply_add(
        vector.root(square) + radius, 1 + _SLACK, vector.multiply_add(size, _SLACK, noise)
    )
    return reach * reach


@inlined
def _list_near(search: Search, balls: Array, leaf: int) -> int:
    """List in rising order the centers that may win a row of a leaf, and count them."""
    x = vector.get(balls, leaf * QUAD)
    y = vector.get(balls, leaf * QUAD + 1)
    z = vector.get(balls, leaf * QUAD + 2)
    points = search.points
    slots = search.squares.size
    least = vector.splat(FAR)
    count = 0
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
    for at in range(0, slots, LANES):
        count = append_bits(
            vector.at_most(vector.load(search.squares, at), reach), at, search.near, count
        )
    return count


@inlined
def _nearest(search: Search, columns: Array, at: int, count: int) -> tuple[Any, int]:
    """Return the labels of a vector of rows, and a mask of those that are in doubt."""
    points = search.points
    slots = search.squares.size
    n = columns.shape[1]
    x = vector.load(columns, at)
    y = vector.load(columns, n + at)
    z = vector.load(columns, 2 * n + at)
    labels = vector.splat(np.int32(0))
    best = vector.splat(FAR)
    second = vector.splat(FAR)
    for near in range(count):
        j = vector.get(search.near, near)
        squares = _square(
            x - vector.get(points, j),
            y - vector.get(points, slots + j),
            z - vector.get(points, 2 * slots + j),
        )
        labels = vector.where_at_most(squares, best, j, labels)
        best, second = (
            vector.minimum(squares, best),
            vector.minimum(vector.maximum(squares, best), second),
        )
    size = vector.magnitude(x) + vector.magnitude(y) + vector.magnitude(z)
    return labels, vector.at_most(second, _reach(best, np.float32(0), size, search.noise))


@inlined
def _by_reference(rows: DenseRows, i: int, centers: CenterArray, near: Array, count: int) -> int:
    label = 0
    best = np.inf
    for at in range(count):
        exact = distance(rows, i, centers, vector.get(near, at))
        label = vector.get(near, at) if exact < best else label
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

    Returns the distances screened and rechecked, and whether the thread gave up.
    """
    _pack_centers(search, centers)
    numbers = FEATURES * leaves.columns.shape[1]
    done = 0
    doubts = 0
    screened = 0
    rechecks = 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return screened, rechecks, False
        for leaf in range(begin, end):
            first = vector.get(leaves.ranges, 2 * leaf)
            last = vector.get(leaves.ranges, 2 * leaf + 1)
            count = _list_near(search, leaves.balls, leaf)
            for at in range(first, last, LANES):
                found = vector.splat(np.int32(vector.get(search.near, 0)))
                doubtful = 0
                if count > 1:
                    found, doubtful = _nearest(search, leaves.columns, at, count)
                mask = (
                    vector.differs(found, vector.load(search.known, at)) | doubtful
                ) & first_lanes(last - at)
                while mask:
                    lane = vector.lowest_bit(mask)
                    i = vector.get_bits(leaves.columns, numbers + at + lane)
                    label = np.int64(vector.lane_of(found, lane))
                    if doubtful >> lane & 1:
                        label = _by_reference(rows, i, centers, search.near, count)
                        doubts += 1
                        rechecks += count
                    vector.store(labels, i, label)
                    vector.store(search.known, at + lane, label)
                    mask &= mask - 1
            done = done + last - first
            screened = screened + (last - first) * count
            if doubts > TOLERATED * done + PATIENCE:
                queue[END] = 0
                return screened, rechecks, True
