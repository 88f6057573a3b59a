"""The mini-batch update of sparse centers (Sculley, 2010), which costs only the batch's entries.

A center's stored values are the sum of its rows, and its factor makes that their mean. Each value
takes its rows in batch order, and belongs to one thread, so no thread count changes a bit.
"""

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, find_or_add, list_end
from fleetmeans_kernels.data.rows import SparseRows, unit
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.vector import (
    get,
    lane_of,
    load_pair,
    minimum,
    prefetch,
    store,
    with_lane,
    zeros_like,
)
from fleetmeans_kernels.update.entries import Entries, list_row, rare_first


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
