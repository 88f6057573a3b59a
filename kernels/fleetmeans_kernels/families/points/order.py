"""Putting points in the order of a k-d tree whose nodes hold powers of LANES points.

A point is a *record* of QUAD float64: its features, and last the number of its row.
"""

from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd import vector


@inlined
def _widest_axis(records: Array, first: int, last: int) -> int:
    low = high = vector.load_record(records, first * QUAD)
    for at in range(first, last, 1 + (last - first) // 32):
        record = vector.load_record(records, at * QUAD)
        low = vector.minimum(record, low)
        high = vector.maximum(record, high)
    axis = 0
    widths = high - low
    for f in range(1, QUAD - 1):
        axis = f if vector.lane_of(widths, f) > vector.lane_of(widths, axis) else axis
    return axis


@inlined
def _partition(records: Array, first: int, last: int, axis: int, cut: float, ties: bool) -> int:
    """Bring the records below a cut, and with `ties` those on it, to the front. Return the end."""
    end = first
    for at in range(first, last):  # without a branch
        record = vector.load_record(records, at * QUAD)
        value = vector.get(records, at * QUAD + axis)
        vector.store(records, at * QUAD, vector.load_record(records, end * QUAD))
        vector.store(records, end * QUAD, record)
        end += (value < cut) | (ties & (value == cut))
    return end


@inlined
def _split(queue: Array, records: Array, first: int, last: int) -> int:
    """Part a range along its widest feature, near its middle, and return where."""
    unit = LANES
    while unit * LANES < last - first:
        unit *= LANES
    middle = first + (last - first + unit - 1) // unit // 2 * unit
    axis = _widest_axis(records, first, last)
    seed = first + last
    while first < middle < last and not stopped(queue):  # Hoare's selection
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        size = last - first
        at = first + (seed * (size // 3) >> 31)
        third = size // 3
        a = vector.get(records, at * QUAD + axis)
        b = vector.get(records, (at + third) * QUAD + axis)
        c = vector.get(records, (at + 2 * third) * QUAD + axis)
        cut = vector.maximum(vector.minimum(a, b), vector.minimum(vector.maximum(a, b), c))
        end = _partition(records, first, last, axis, cut, False)
        if end == first:
            end = _partition(records, first, last, axis, cut, True)
            if end > middle:
                break
        first, last = (end, last) if end <= middle else (first, end)
    return middle


@kernel
def order_points(
    queue: Array, records: Array, bounds: Array, middles: Array, pending: Array
) -> None:
    """Split each range between two `bounds` once and write its middle, or without `middles` fully.

    `pending` is scratch for 64 ends of ranges.
    """
    while True:
        part, end = claim(queue)
        if part >= end:
            return
        first = vector.get(bounds, part)
        depth = 0
        vector.store(pending, 0, vector.get(bounds, part + 1))
        if middles.size:
            vector.store(middles, part, _split(queue, records, first, vector.get(pending, 0)))
            continue
        while depth >= 0 and not stopped(queue):
            last = vector.get(pending, depth)
            if last - first > LANES:
                depth += 1
                vector.store(pending, depth, _split(queue, records, first, last))
            else:
                first = last
                depth -= 1
