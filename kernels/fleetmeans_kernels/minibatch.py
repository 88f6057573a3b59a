"""The mini-batch update (Sculley, 2010): a center is the running mean of its rows.

Each value takes its rows in batch order, and belongs to one thread, so no thread count changes a
bit.
"""

from fleetmeans_kernels.centers import TermTable, find_or_add, list_end
from fleetmeans_kernels.compiler import Array, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import add_product
from fleetmeans_kernels.rows import (
    AHEAD,
    DenseRows,
    SparseRows,
    entries,
    prefetch_row,
    source,
    unit,
)
from fleetmeans_kernels.sums_sparse import HIGH, LOW
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    load,
    load_wide,
    minimum,
    multiply_add,
    prefetch,
    store,
)


@kernel
def pull_dense(
    queue: Array,
    rows: DenseRows,
    order: Array,
    starts: Array,
    shares: Array,
    fresh: Array,
    centers: Array,
    step: Array,
) -> None:
    """Move each float64 center by its rows' `shares` of the way to them. The queue counts centers.

    Center j's rows are `order[starts[j]:starts[j + 1]]`. A `fresh` center has no past, so it starts
    from its first row. `step` is a thread's (d,) scratch.
    """
    d = step.size
    whole = d - d % LANES
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            begin, end = get(starts, j), get(starts, j + 1)
            if begin == end:
                continue
            for f in range(d):
                store(step, f, 0.0)
            if get(fresh, j):
                i = get(order, begin)
                for f in range(d):
                    store(
                        centers,
                        j * d + f,
                        get_wide(rows.values, source(rows, i) * d + f) * unit(rows, i),
                    )
            for at in range(begin, end):
                prefetch_row(rows, get(order, minimum(at + AHEAD, order.size - 1)))
                i = get(order, at)
                row, factor, share = source(rows, i) * d, unit(rows, i), get(shares, i)
                for f in range(0, whole, LANES):
                    gaps = load_wide(rows.values, row + f) * factor - load(centers, j * d + f)
                    store(step, f, multiply_add(gaps, share, load(step, f)))
                for f in range(whole, d):
                    gap = get_wide(rows.values, row + f) * factor - get(centers, j * d + f)
                    store(step, f, multiply_add(gap, share, get(step, f)))
            for f in range(d):
                store(centers, j * d + f, get(centers, j * d + f) + get(step, f))


@kernel
def pull_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    shares: Array,
    parts: int,
    changes: Array,
    mine: Array,
) -> None:
    """Add each row times its share to its center's `values`. The table must have room for that.

    A task is one of `parts` ranges of terms, and adds its change in each center's sum of squares to
    `changes[t]`, high and low. `mine` is a thread's int64 scratch, longer than the longest row.
    """
    while True:
        part, end = claim(queue)
        if part >= end:
            return
        low, high = table.start.size * part // parts, table.start.size * (part + 1) // parts
        for i in range(labels.size):
            first, last = entries(rows, i)
            j, share, owned = get(labels, i), get(shares, i) * unit(rows, i), 0
            for entry in range(first, last):
                term = get(rows.terms, entry)
                store(mine, owned, entry)
                owned += (low <= term) & (term < high)
            for at in range(owned):
                start = get(table.start, get(rows.terms, get(mine, at)))
                prefetch(table.values, start + j * (start < table.postings))
                prefetch(table.screen, start + j * (start < table.postings))
            gained, dropped = changes[part, HIGH, j], changes[part, LOW, j]
            for at in range(owned):
                entry = get(mine, at)
                place = find_or_add(
                    table, table.owner, get(table.start, get(rows.terms, entry)), j
                )[0]
                old = get(table.values, place)
                new = multiply_add(get_wide(rows.values, entry), share, old)
                store(table.values, place, new)
                store(table.screen, place, new * table.scale)
                gained, dropped = add_product(gained, dropped, new, new)
                gained, dropped = add_product(gained, dropped, old, -old)
            changes[part, HIGH, j], changes[part, LOW, j] = gained, dropped


@kernel
def zero_centers(table: TermTable, terms: Array, flags: Array, centers: Array) -> None:
    """Set some centers to zero, given both as flags and as a list."""
    for term in terms:
        start = get(table.start, term)
        if start < table.postings:
            for j in centers:
                store(table.values, start + j, 0.0)
                store(table.screen, start + j, 0.0)
        else:
            for place in range(start, list_end(table, table.owner, start)):
                if get(flags, get(table.owner, place - table.postings)):
                    store(table.values, place, 0.0)
                    store(table.screen, place, 0.0)
