"""The mini-batch update (Sculley, 2010): a center is the running mean of its rows.

Each value takes its rows in batch order, and belongs to one thread, so no thread count changes a
bit.
"""

from typing import Any

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, find_or_add, list_end
from fleetmeans_kernels.data.rows import DenseRows, SparseRows, source, unit
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    lane_of,
    load_like,
    load_pair,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
    total,
    with_lane,
    zeros_like,
)
from fleetmeans_kernels.update.entries import Entries, list_row, rare_first


@inlined
def _pull_values(
    rows: DenseRows,
    row: int,
    factor: float,
    share: float,
    center: Array,
    step: Array,
    f: int,
    squares: Any,
) -> Any:
    """Add one value's share, or a vector's, to `step`. Return `squares` with their gaps added."""
    gaps = load_like(rows.values, row + f, squares) * factor - load_like(center, f, squares)
    store(step, f, multiply_add(gaps, share, load_like(step, f, squares)))
    return multiply_add(gaps, gaps, squares)


@kernel
def pull_dense(
    queue: Array,
    rows: DenseRows,
    order: Array,
    starts: Array,
    shares: Array,
    fresh: Array,
    centers: Array,
    squares: Array,
    step: Array,
) -> None:
    """Move each float64 center by its rows' `shares` of the way to them. The queue counts centers.

    Center j's rows are `order[starts[j]:starts[j + 1]]`. A `fresh` center has no past, so it starts
    from its first row. `squares` gets each row's squared distance to where its center starts from.
    `step` is a thread's (d,) zeros.
    """
    d = step.size
    whole = d - d % LANES
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            begin, end, center = get(starts, j), get(starts, j + 1), centers[j]
            if get(fresh, j):
                i = get(order, begin)
                for f in range(d):
                    store(center, f, get_f64(rows.values, source(rows, i) * d + f) * unit(rows, i))
            for at in range(begin, end):
                i, coming = (
                    get(order, at),
                    source(rows, get(order, minimum(at + 2, order.size - 1))) * d,
                )
                row, factor, share, lanes = (
                    source(rows, i) * d,
                    unit(rows, i),
                    get(shares, i),
                    splat(0.0),
                )
                for f in range(0, whole, LANES):
                    prefetch(rows.values, coming + f)
                    lanes = _pull_values(rows, row, factor, share, center, step, f, lanes)
                square = total(lanes)
                for f in range(whole, d):
                    square = _pull_values(rows, row, factor, share, center, step, f, square)
                store(squares, i, square)
            for f in range(d if begin < end else 0):
                center[f] += step[f]
                step[f] = 0


@inlined
def _pull_row(table: TermTable, listed: Entries, r: int, j: int, change: Array) -> None:
    """Add a listed row to center j, and what its squares change by to `change`."""
    first, middle, last = rare_first(table, listed, r)
    for at in range(first, middle):
        prefetch(table.owner, get(listed.start, at) - table.postings)
    for at in range(middle, last):
        place = get(listed.start, at) + j
        store(listed.start, at, place)
        prefetch(table.values, place)
        prefetch(table.screen, place)
    for at in range(first, middle):
        place = find_or_add(table, table.owner, get(listed.start, at), j)[0]
        store(listed.start, at, place)
        prefetch(table.values, place)
        prefetch(table.screen, place)
    high = low = zeros_like(load_pair(change, 0))  # of the new squares, and of the old
    for at in range(last - 1, first - 1, -1):
        place = get(listed.start, at)
        old = get(table.values, place)
        new = old + get(listed.value, at)
        store(table.values, place, new)
        store(table.screen, place, new * table.scale)
        both = with_lane(zeros_like(high) + new, 1, old)
        high, low = add_product(high, low, both, both)
    summed = change[HIGH, j], change[LOW, j] + (lane_of(low, 0) - lane_of(low, 1))
    summed = add_product(summed[0], summed[1], lane_of(high, 0), 1.0)
    change[HIGH, j], change[LOW, j] = add_product(summed[0], summed[1], lane_of(high, 1), -1.0)


@kernel
def pull_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    shares: Array,
    parts: Array,
    changes: Array,
    listed: Entries,
) -> None:
    """Add each row times its share to its center's `values`. The table must have room for that.

    A task is the range of terms from `parts[t]` to `parts[t + 1]`, and adds its change in each
    center's sum of squares to `changes[t]`, high and low.
    """
    while True:
        part, end = claim(queue)
        if part >= end:
            return
        terms, count = (get(parts, part), get(parts, part + 1)), 0
        for i in range(labels.size):
            if stopped(queue):
                return
            coming, factor = minimum(i + 2, labels.size - 1), get(shares, i) * unit(rows, i)
            full = list_row(rows, i, coming, factor, table, terms, labels[:0], listed, count)
            count += 1
            if full or i + 1 == labels.size:
                for r in range(count):
                    _pull_row(table, listed, r, get(labels, get(listed.row, r)), changes[part])
                count = 0


@kernel
def zero_centers(
    queue: Array, table: TermTable, terms: Array, flags: Array, centers: Array
) -> None:
    """Set some centers to zero, given both as flags and as a list. The queue counts `terms`."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for at in range(first, last):
            start = get(table.start, get(terms, at))
            if start < table.postings:
                for j in centers:
                    store(table.values, start + j, 0.0)
                    store(table.screen, start + j, 0.0)
            else:
                for place in range(start, list_end(table, table.owner, start)):
                    if get(flags, get(table.owner, place - table.postings)):
                        store(table.values, place, 0.0)
                        store(table.screen, place, 0.0)
