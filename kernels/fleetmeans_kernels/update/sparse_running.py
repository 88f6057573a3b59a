"""The mini-batch update of sparse centers (Sculley, 2010), which costs only the batch's entries.

A center's stored values are the sum of its rows, and its factor makes that their mean. Each value
takes its rows in batch order, and belongs to one thread, so no thread count changes a bit.
"""

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, find_or_add, list_end
from fleetmeans_kernels.data.rows import SparseRows, unit
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.vector import (
    get,
    load_pair,
    load_quad,
    prefetch,
    store,
    with_lane,
    zeros_like,
)
from fleetmeans_kernels.update.entries import (
    Listing,
    Round,
    add_to_round,
    finish_round,
    list_entries,
    listed_entry,
    part_of,
)


@inlined
def _pull_value(table: TermTable, place: int, j: int, value: float, change: Array) -> None:
    """Add to a value of center j, and what its square changes by to `change`."""
    old, zeros = get(table.values, place), zeros_like(load_pair(change, 0))
    store(table.values, place, old + value)
    store(table.screen, place, (old + value) * table.scale)
    both = with_lane(zeros + (old + value), 1, old)
    high, low = add_product(load_pair(change, 4 * j), load_pair(change, 4 * j + 2), both, both)
    store(change, 4 * j, high)
    store(change, 4 * j + 2, low)


@kernel
def apply_pulls(
    queue: Array, rows: SparseRows, table: TermTable, work: Round, changes: Array, own: Listing
) -> None:
    """Add a round's entries to their centers. The table must have room. The queue counts parts.

    `changes` is (2 * parts, k, 2, 2): for the lines and for the lists of each part, the high and
    the low sums of the new and of the old squares.
    """
    while True:
        parts, r = claim(queue), 0
        if parts[0] >= parts[1]:
            return
        while r < get(work.size, 0):
            r, counts = list_entries(rows, table, work, r, parts, own)
            for is_list in range(2):
                order, count = own.order[is_list], counts[is_list]
                for at in range(count if is_list else 0):
                    prefetch(table.owner, listed_entry(own, get(order, at))[0] - table.postings)
                for at in range(count):
                    start, _, _, j = listed_entry(own, get(order, at))
                    place = find_or_add(table, table.owner, start, j)[0] if is_list else start + j
                    store(own.start, get(order, at), place)
                    prefetch(table.values, place)
                    prefetch(table.screen, place)
                for at in range(count):
                    place, value, _, j = listed_entry(own, get(order, at))
                    change = changes[2 * part_of(work, get(own.term, get(order, at))) + is_list]
                    _pull_value(table, place, j, value, change)


@kernel
def pull_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    shares: Array,
    work: Round,
    apply: Array,
    changes: Array,
) -> None:
    """Add each row times its share to its center's `values`, and follow with the sums of squares.

    `apply` is the job of a round, and `changes` is as for `apply_pulls`: zeros.
    """
    filled = 0
    for i in range(labels.size):
        filled = add_to_round(work, rows, i, get(shares, i) * unit(rows, i), get(labels, i), filled)
        if filled < 0 or i + 1 == labels.size:
            if not finish_round(queue, work, apply):
                return
            filled = 0
    parts, k = changes.shape[:2]
    for j in range(k):
        high, low = table.square[HIGH, j], table.square[LOW, j]
        for at in range(4 * j, 4 * k * parts, 4 * k):
            high, low = add_product(
                high, low + (get(changes, at + 2) - get(changes, at + 3)), get(changes, at), 1.0
            )
            high, low = add_product(high, low, get(changes, at + 1), -1.0)
            store(changes, at, zeros_like(load_quad(changes, 0)))
        table.square[HIGH, j], table.square[LOW, j] = high, low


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
