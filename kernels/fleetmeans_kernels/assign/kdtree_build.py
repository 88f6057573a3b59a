"""Rows of up to three features, put in a spatial order once: the *leaves* of a k-d tree.

A *record* is `QUAD` = 4 float32: a row's `FEATURES` = 3 features as the screens see them, of which
unused ones are zero, and then the bits of its number as an int32. `ROUNDING` is the relative
error of one float32 operation, and `TINY` a small length that covers underflow.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.assign.kdtree_order import (
    FEATURES,
    LEAF_ROWS,
    AtMean,
    box_of,
    split_off_leaf,
)
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import ROUNDING, TINY
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.simd import vector

#: A ball's radius grows by this factor, for the rounding of its leaf's box.
_RADIUS_GROWTH = 1 + 16 * ROUNDING
#: It also grows by this share of its middle's size, since the rows and the middle are float32.
_SIZE_SHARE = 4 * ROUNDING


class Leaves(NamedTuple):
    """The leaves of all trees. The arrays can be read a vector past their end."""

    columns: Array  # (QUAD, n) float32: the records, transposed, leaf by leaf
    ranges: Array  # (room, 2) int64: where each leaf starts and ends in `columns`
    balls: Array  # (room, QUAD) float32: a point, and a radius about it that holds the leaf's rows
    used: Array  # (1,) int64: how many leaves there are


@inlined
def _write_records(
    rows: DenseRows, begin: int, end: int, origin: Array, scale: float, records: Array
) -> None:
    """Write the rows from `begin` to `end` as records of (x * unit - origin) * scale."""
    d = origin.size
    for i in range(begin, end):
        row = source(rows, i) * d  # where it starts in `rows.values`
        at = (i - begin) * QUAD
        for f in range(FEATURES):
            value = 0.0
            if f < d:
                value = vector.get_f64(rows.values, row + f) * unit(rows, i) - vector.get(origin, f)
            vector.store(records, at + f, value * scale)
        vector.store(records, at + FEATURES, vector.reinterpret(np.int32(i), np.float32))


@inlined
def _add_leaf(leaves: Leaves, records: Array, first: int, last: int, offset: int) -> None:
    """Append `records[first:last]` as a leaf. Its tree starts at `offset` in `leaves.columns`."""
    # Each feature's least and greatest value. The ball must hold every row, so none is skipped.
    low, high, _ = box_of(records, first, last, 1)  # 1 is the step between the records read
    middle = (low + high) * 0.5
    half_widths = (high - low) * 0.5
    square = 0.0
    size = 0.0
    for f in range(FEATURES):
        square = square + vector.squared(np.float64(vector.lane_of(half_widths, f)))
        size = size + abs(vector.lane_of(middle, f))
    radius = vector.root(square) * _RADIUS_GROWTH + _SIZE_SHARE * size + TINY
    leaf = fetch_add(leaves.used, 0, 1)  # atomically adds one, and returns the old count
    vector.store(leaves.balls, leaf * QUAD, vector.with_lane(middle, FEATURES, radius))
    vector.store(leaves.ranges, 2 * leaf, offset + first)
    vector.store(leaves.ranges, 2 * leaf + 1, offset + last)
    for column in range(QUAD):
        start = column * leaves.columns.shape[1] + offset
        for at in range(first, last):
            vector.store(leaves.columns, start + at, vector.get(records, at * QUAD + column))


@kernel
def build_kdtree(
    queue: Array,
    rows: DenseRows,
    origin: Array,
    scale: float,
    leaves: Leaves,
    records: Array,
    splitter: AtMean,
) -> None:
    """Build a tree over each range of rows that is claimed, and append its leaves to `leaves`.

    `records` is (rows in a claim, QUAD) float32 scratch. `splitter.ends` is the thread's stack of
    the ends of the ranges that are not done yet, and `depth` the index of its top.
    """
    for begin, end in claims(queue):
        _write_records(rows, begin, end, origin, scale, records)
        first = 0
        depth = 0
        splitter.ends[0] = end - begin
        while depth >= 0 and not stopped(queue):
            # This reorders the records until those from `first` to `last` are a leaf.
            last, depth = split_off_leaf(splitter, queue, records, first, depth, LEAF_ROWS)
            _add_leaf(leaves, records, first, last, begin)
            first = last
