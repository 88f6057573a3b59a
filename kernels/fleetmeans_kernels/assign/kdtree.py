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
from fleetmeans_kernels.simd.masks import append_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    differs,
    get,
    get_bits,
    get_f64,
    lane_of,
    load,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    root,
    smallest,
    splat,
    store,
    where_at_most,
)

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
            value = get_f64(centers.values, j * d + f) * center_unit(centers, j) - get(
                search.origin, f
            )
            store(search.points, f * search.squares.size + j, value * search.scale)


@inlined
def _square(x: Any, y: Any, z: Any) -> Any:
    return multiply_add(x, x, multiply_add(y, y, z * z))


@inlined
def _reach(square: Any, radius: Any, size: Any, noise: np.float32) -> Any:
    """Return the squared distance beyond which a center loses to one that is this near.

    A center has rounded by a share of its length, which is at most the `size` plus its distance.
    """
    reach = multiply_add(root(square) + radius, 1 + _SLACK, multiply_add(size, _SLACK, noise))
    return reach * reach


@inlined
def _list_near(search: Search, balls: Array, leaf: int) -> int:
    """List in rising order the centers that may win a row of a leaf, and count them."""
    x, y, z = get(balls, leaf * QUAD), get(balls, leaf * QUAD + 1), get(balls, leaf * QUAD + 2)
    points, slots, least, count = search.points, search.squares.size, splat(FAR), 0
    for at in range(0, slots, LANES):
        squares = _square(
            load(points, at) - x, load(points, slots + at) - y, load(points, 2 * slots + at) - z
        )
        store(search.squares, at, squares)
        least = minimum(squares, least)
    radius = get(balls, leaf * QUAD + FEATURES)
    reach = _reach(smallest(least), radius + radius, abs(x) + abs(y) + abs(z), search.noise)
    for at in range(0, slots, LANES):
        count = append_bits(at_most(load(search.squares, at), reach), at, search.near, count)
    return count


@inlined
def _nearest(search: Search, columns: Array, at: int, count: int) -> tuple[Any, int]:
    """Return the labels of a vector of rows, and a mask of those that are in doubt."""
    points, slots, n = search.points, search.squares.size, columns.shape[1]
    x, y, z = load(columns, at), load(columns, n + at), load(columns, 2 * n + at)
    labels, best, second = splat(np.int32(0)), splat(FAR), splat(FAR)
    for near in range(count):
        j = get(search.near, near)
        squares = _square(
            x - get(points, j), y - get(points, slots + j), z - get(points, 2 * slots + j)
        )
        labels = where_at_most(squares, best, j, labels)
        best, second = minimum(squares, best), minimum(maximum(squares, best), second)
    size = magnitude(x) + magnitude(y) + magnitude(z)
    return labels, at_most(second, _reach(best, np.float32(0), size, search.noise))


@inlined
def _by_reference(rows: DenseRows, i: int, centers: CenterArray, near: Array, count: int) -> int:
    label, best = 0, np.inf
    for at in range(count):
        exact = distance(rows, i, centers, get(near, at))
        label, best = get(near, at) if exact < best else label, minimum(exact, best)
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
    numbers, done, doubts, screened, rechecks = FEATURES * leaves.columns.shape[1], 0, 0, 0, 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return screened, rechecks, False
        for leaf in range(begin, end):
            first, last = get(leaves.ranges, 2 * leaf), get(leaves.ranges, 2 * leaf + 1)
            count = _list_near(search, leaves.balls, leaf)
            for at in range(first, last, LANES):
                found, doubtful = splat(np.int32(get(search.near, 0))), 0
                if count > 1:
                    found, doubtful = _nearest(search, leaves.columns, at, count)
                mask = (differs(found, load(search.known, at)) | doubtful) & first_lanes(last - at)
                while mask:
                    lane = lowest_bit(mask)
                    i, label = (
                        get_bits(leaves.columns, numbers + at + lane),
                        np.int64(lane_of(found, lane)),
                    )
                    if doubtful >> lane & 1:
                        label = _by_reference(rows, i, centers, search.near, count)
                        doubts, rechecks = doubts + 1, rechecks + count
                    store(labels, i, label)
                    store(search.known, at + lane, label)
                    mask &= mask - 1
            done, screened = done + last - first, screened + (last - first) * count
            if doubts > TOLERATED * done + PATIENCE:
                queue[END] = 0
                return screened, rechecks, True
