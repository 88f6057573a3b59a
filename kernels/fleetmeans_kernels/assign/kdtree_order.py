"""Putting points in the order of a k-d tree, for K-Means' leaves and for the tree of points.

A point is a *record* of QUAD floats: FEATURES features, of which unused ones are zero, and then
the number of its row. A range of records is split along its widest feature, and so are its parts,
until each part is a leaf. A *splitter* decides where a range is split. It also holds one thread's
stack of `ends`: the ends of the ranges that are not done yet, the innermost last.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd import vector

#: The most features. A record is one short vector of QUAD = 4 lanes.
FEATURES = QUAD - 1
#: The most rows in a leaf of `AtMean`. It has over a quarter as many, unless the tree has fewer.
LEAF_ROWS = 5 * LANES
#: Under `AtMean`, each part of a range has at least one in this many of its records.
_MOST_UNEVEN = 8
#: Room in a stack of ends. The limit on uneven parts keeps every tree within this depth.
MAX_DEPTH = 256
#: About the number of records from which a range's widest feature is chosen.
_SAMPLE = 32
#: The linear congruential generator that draws pivots: its multiplier, increment and bits.
_MULTIPLIER = 1103515245
_INCREMENT = 12345
_RANDOM_BITS = 31
_INFINITY = np.float32(np.inf)


class AtMean(NamedTuple):
    """Splits at a sample's mean, which takes one pass. The leaves differ in size."""

    ends: Array  # (MAX_DEPTH,) int64


class AtMedian(NamedTuple):
    """Splits at an exact rank near the median, so that each node holds a power of LANES records.

    That takes several passes, but a node's records then follow from its number.
    """

    ends: Array  # (MAX_DEPTH,) int64


@inlined
def _features(records: Array, at: int) -> Any:
    """Return a record as a vector, with zero instead of its row's number."""
    return vector.with_lane(vector.load_record(records, at * QUAD), FEATURES, 0)


@inlined
def box_of(records: Array, first: int, last: int, step: int) -> tuple[Any, Any, Any]:
    """Return the least, the greatest and the mean features of `records[first:last:step]`."""
    sums = vector.zeros_like(_features(records, first))
    low = sums + _INFINITY
    high = sums - _INFINITY
    count = 0
    for at in range(first, last, step):
        features = _features(records, at)
        low = vector.minimum(features, low)
        high = vector.maximum(features, high)
        sums += features
        count += 1
    return low, high, sums / count


@inlined
def _widest_feature(records: Array, first: int, last: int) -> tuple[int, Any]:
    """Return the feature in which a sample of a range spreads most, and the sample's mean in it."""
    low, high, mean = box_of(records, first, last, 1 + (last - first) // _SAMPLE)
    widths = high - low
    axis = 0
    for f in range(1, FEATURES):
        axis = f if vector.lane_of(widths, f) > vector.lane_of(widths, axis) else axis
    return axis, vector.lane_of(mean, axis)


@inlined
def _partition(records: Array, first: int, last: int, axis: int, cut: float, ties: bool) -> int:
    """Move a range's records whose feature `axis` is below `cut` to its front. Return their end.

    With `ties`, the records that equal `cut` go to the front too.
    """
    end = first
    for at in range(first, last):
        record = vector.load_record(records, at * QUAD)
        value = vector.get(records, at * QUAD + axis)
        # Every record is swapped, and `end` decides if it stays: a branch would be unpredictable.
        vector.store(records, at * QUAD, vector.load_record(records, end * QUAD))
        vector.store(records, end * QUAD, record)
        end += (value < cut) | (ties & (value == cut))
    return end


@generic
def split(splitter: Any, queue: Array, records: Array, first: int, last: int) -> Any:
    """Reorder `records[first:last]` into two parts, and return where the second part starts.

    The first part has the lower values of the widest feature. `queue` is only polled for a stop.
    """


@implements(split, AtMean)
def _split_at_mean(splitter: AtMean, queue: Array, records: Array, first: int, last: int) -> int:
    """Split at the mean, and then move the border if a part would be too small.

    Some records are then on the wrong side, which only makes their leaves wider.
    """
    axis, mean = _widest_feature(records, first, last)
    middle = _partition(records, first, last, axis, mean, False)
    least = vector.maximum((last - first) // _MOST_UNEVEN, LEAF_ROWS // 4 + 1)
    return vector.minimum(vector.maximum(middle, first + least), last - least)


@inlined
def _pivot(records: Array, first: int, last: int, axis: int, random: int) -> float:
    """Return the median in feature `axis` of three records, one from each third of a range.

    `random`, below 2 ** `_RANDOM_BITS`, picks their position within the thirds.
    """
    third = (last - first) // 3
    at = first + (random * third >> _RANDOM_BITS)
    a = vector.get(records, at * QUAD + axis)
    b = vector.get(records, (at + third) * QUAD + axis)
    c = vector.get(records, (at + 2 * third) * QUAD + axis)
    return vector.maximum(vector.minimum(a, b), vector.minimum(vector.maximum(a, b), c))


@implements(split, AtMedian)
def _split_at_median(
    splitter: AtMedian, queue: Array, records: Array, first: int, last: int
) -> int:
    """Split at the multiple of `child_size` that halves the range's children, rounding down.

    A node has up to LANES *children*, and each but the last has `child_size` records.
    """
    child_size = LANES
    while child_size * LANES < last - first:
        child_size *= LANES
    children = (last - first + child_size - 1) // child_size
    middle = first + children // 2 * child_size
    axis, _ = _widest_feature(records, first, last)
    random = first + last
    while first < middle < last and not stopped(queue):  # Hoare's selection
        random = (random * _MULTIPLIER + _INCREMENT) & ((1 << _RANDOM_BITS) - 1)
        pivot = _pivot(records, first, last, axis, random)
        end = _partition(records, first, last, axis, pivot, False)
        if end == first:  # the pivot is the least value
            end = _partition(records, first, last, axis, pivot, True)
            if end > middle:
                break
        if end <= middle:
            first = end
        else:
            last = end
    return middle


@inlined
def split_off_leaf(
    splitter: Any, queue: Array, records: Array, first: int, depth: int, leaf_rows: int
) -> tuple[int, int]:
    """Split the range from `first` to `splitter.ends[depth]` until its first part is a leaf.

    A leaf has at most `leaf_rows` records. Returns the leaf's end, and the depth of the range that
    follows it, which is -1 if none does.
    """
    last = vector.get(splitter.ends, depth)
    while last - first > leaf_rows:
        last = split(splitter, queue, records, first, last)
        depth += 1
        vector.store(splitter.ends, depth, last)
    return last, depth - 1
