"""Rows of up to three features, put in a spatial order once: the *leaves* of a k-d tree.

A row is a *record* of four float32: its features as the screens see them, then its number's bits.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import FAR, ROUNDING, TINY
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.simd import vector

FEATURES = QUAD - 1
#: The most rows in a leaf. It has more than a quarter of that, unless its whole tree is smaller.
LEAF_ROWS = 5 * LANES
#: Each part of a range has at least an eighth of it, which bounds a tree's depth.
MAX_DEPTH = 256


class Leaves(NamedTuple):
    """The leaves of all trees. The arrays can be read a vector past their end."""

    columns: Array  # (QUAD, n) float32: the records, leaf by leaf
    ranges: Array  # (most, 2) int64: where each leaf starts and ends
    balls: Array  # (most, QUAD) float32: a point, and a radius about it that holds the leaf's rows
    used: Array  # (1,) int64: how many there are


@inlined
def _features(records: Array, at: int) -> Any:
    return vector.with_lane(vector.load_record(records, at * QUAD), FEATURES, 0)


@inlined
def _box(records: Array, first: int, last: int, step: int) -> tuple[Any, Any, Any]:
    """Return the least, the greatest and the mean features of every `step`th record."""
    sums = vector.zeros_like(_features(records, first))
    low = sums + FAR
    high = sums - FAR
    count = 0
    for at in range(first, last, step):
        features = _features(records, at)
        low = vector.minimum(features, low)
        high = vector.maximum(features, high)
        sums += features
        count += 1
    return low, high, sums / count


@inlined
def _split(records: Array, first: int, last: int) -> int:
    """Part a range at the mean of its widest feature, and return where the second part starts."""
    low, high, mean = _box(records, first, last, 1 + (last - first) // 32)
    axis = 0
    widths = high - low
    for f in range(1, FEATURES):
        axis = f if vector.lane_of(widths, f) > vector.lane_of(widths, axis) else axis
    cut = vector.lane_of(mean, axis)
    middle = first
    for at in range(first, last):  # without a branch
        record = vector.load_record(records, at * QUAD)
        below = vector.get(records, at * QUAD + axis) < cut
        vector.store(records, at * QUAD, vector.load_record(records, middle * QUAD))
        vector.store(records, middle * QUAD, record)
        middle += below
    least = vector.maximum((last - first) // 8, LEAF_ROWS // 4 + 1)
    return vector.minimum(vector.maximum(middle, first + least), last - least)


@inlined
def _add_leaf(leaves: Leaves, records: Array, first: int, last: int, offset: int) -> None:
    low, high, _ = _box(records, first, last, 1)
    point = (low + high) * 0.5
    half = (high - low) * 0.5
    radius = size = 0.0
    for f in range(FEATURES):
        radius = radius + vector.squared(np.float64(vector.lane_of(half, f)))
        size = size + abs(vector.lane_of(point, f))
    # The rows have rounded on their way to float32, and so has the point.
    radius = vector.root(radius) * (1 + 16 * ROUNDING) + 4 * ROUNDING * size + TINY
    leaf = fetch_add(leaves.used, 0, 1)
    vector.store(leaves.balls, leaf * QUAD, vector.with_lane(point, FEATURES, radius))
    vector.store(leaves.ranges, 2 * leaf, offset + first)
    vector.store(leaves.ranges, 2 * leaf + 1, offset + last)
    for column in range(QUAD):
        for at in range(first, last):
            place = column * leaves.columns.shape[1] + offset + at
            vector.store(leaves.columns, place, vector.get(records, at * QUAD + column))


@kernel
def build_kdtree(
    queue: Array,
    rows: DenseRows,
    origin: Array,
    scale: float,
    leaves: Leaves,
    records: Array,
    pending: Array,
) -> None:
    """Grow a tree over each range of rows that is claimed.

    `records` is scratch for such a range, and `pending` for MAX_DEPTH ends of ranges.
    """
    d = origin.size
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for i in range(begin, end):
            row = source(rows, i) * d
            at = (i - begin) * QUAD
            for f in range(FEATURES):
                value = (
                    vector.get_f64(rows.values, row + f) * unit(rows, i) - vector.get(origin, f)
                    if f < d
                    else 0.0
                )
                vector.store(records, at + f, value * scale)
            vector.store(records, at + FEATURES, vector.reinterpret(np.int32(i), np.float32))
        first = 0
        depth = 0
        pending[0] = end - begin
        while depth >= 0 and not stopped(queue):
            last = vector.get(pending, depth)
            if last - first > LEAF_ROWS:
                depth += 1
                vector.store(pending, depth, _split(records, first, last))
            else:
                _add_leaf(leaves, records, first, last, begin)
                first = last
                depth -= 1
