"""The center update for dense rows: sums by difference, in an order that no thread count changes.

Rows are cut into fixed *chunks*, each with sums of its own, and a sum takes its moves in row order.
Sums are of x - anchor, a point near the cluster, so that a large offset costs no digits.
"""

from typing import NamedTuple

from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.moves import COUNT, LEDGER, SQUARE, WEIGHT, book, is_worn, list_moves
from fleetmeans_kernels.rows import AHEAD, DenseRows, prefetch_row, source, unit, weight
from fleetmeans_kernels.tasks import claim, stopped
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    load,
    load_wide,
    multiply_add,
    root,
    rounded_like,
    splat,
    store,
    total,
)

#: The rows of the report of `dense_means`.
SHIFT, SCATTER, INERTIA, WORN, REPORT = range(5)
#: A mean of unit vectors that is shorter than this is zero but for rounding.
NO_DIRECTION = 2.0**-36


class DenseSums(NamedTuple):
    """Each chunk's share of each cluster."""

    totals: Array  # (chunks, k, d) float64
    ledger: Array  # (chunks, k, LEDGER) float64
    anchors: Array  # (k, d)


@inlined
def _add_row(sums: DenseSums, chunk: int, j: int, rows: DenseRows, i: int, w: float) -> None:
    k, d = sums.anchors.shape
    at, whole = (chunk * k + j) * d, d - d % LANES
    values, row, factor = rows.values, source(rows, i) * d, unit(rows, i)
    squares = splat(0.0)
    for f in range(0, whole, LANES):
        gaps = load_wide(values, row + f) * factor - load_wide(sums.anchors, j * d + f)
        store(sums.totals, at + f, multiply_add(gaps, w, load(sums.totals, at + f)))
        squares = multiply_add(gaps, gaps, squares)
    square = total(squares)
    for f in range(whole, d):
        gap = get_wide(values, row + f) * factor - get_wide(sums.anchors, j * d + f)
        store(sums.totals, at + f, multiply_add(gap, w, get(sums.totals, at + f)))
        square = multiply_add(gap, gap, square)
    book(sums.ledger, chunk * k + j, w, square)


@kernel
def move_dense(
    queue: Array,
    rows: DenseRows,
    sums: DenseSums,
    labels: Array,
    counted: Array,
    parts: int,
    moved: Array,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    A task is one chunk and one of `parts` ranges of clusters. With one part, `counted` is brought
    up to date too. `moved` is a thread's int64 scratch.
    """
    chunks, k, _ = sums.totals.shape
    moves = 0
    while True:
        task, end = claim(queue)
        if task >= end:
            return moves
        chunk, part = task // parts, task % parts
        low, high = k * part // parts, k * (part + 1) // parts
        first, last = labels.size * chunk // chunks, labels.size * (chunk + 1) // chunks
        while first < last and not stopped(queue):
            first, count = list_moves(labels, counted, first, last, moved)
            moves += count if part == 0 else 0
            for at in range(count):
                prefetch_row(rows, get(moved, min(at + AHEAD, count - 1)))
                i = get(moved, at)
                w, j = -weight(rows, i), get(counted, i)
                for _side in range(2):  # out of the old cluster, then into the new one
                    if low <= j < high and w != 0:
                        _add_row(sums, chunk, j, rows, i, w)
                    w, j = -w, get(labels, i)
                if parts == 1:
                    store(counted, i, get(labels, i))


@kernel
def dense_means(
    queue: Array,
    sums: DenseSums,
    ledger: Array,
    cosine: bool,
    old: Array,
    new: Array,
    report: Array,
    merged: Array,
) -> None:
    """Write each cluster's mean to `new`. The queue counts clusters; `merged` is (d,) scratch.

    `ledger` is the sum of the chunks'. Under the `cosine` metric the mean is scaled to length one,
    and a center stays if it has no direction. `report` (REPORT, k) gets each center's squared SHIFT
    from `old`, its members' inertia to the plain mean (SCATTER) and to `old` (INERTIA), and whether
    its sum is WORN.
    """
    chunks, k, d = sums.totals.shape
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for j in range(first, last):
            for f in range(d):
                store(merged, f, 0.0)
            for chunk in range(chunks):
                for f in range(d):
                    store(merged, f, get(merged, f) + get(sums.totals, (chunk * k + j) * d + f))
            members = get(ledger, j * LEDGER + WEIGHT) if get(ledger, j * LEDGER + COUNT) else 1.0
            shift = to_mean = to_old = square = 0.0
            for f in range(d):
                step, anchor = get(merged, f) / members, get_wide(sums.anchors, j * d + f)
                from_old = anchor - get_wide(old, j * d + f) + step
                store(merged, f, anchor + step)
                to_mean, to_old = to_mean + step * step, to_old + from_old * from_old
                square += (anchor + step) * (anchor + step)
            factor, stays = 1 / root(square) if cosine else 1.0, cosine and square < NO_DIRECTION**2
            for f in range(d):
                mean = (
                    get_wide(old, j * d + f)
                    if stays
                    else rounded_like(get(merged, f) * factor, new)
                )
                store(new, j * d + f, mean)
                shift += (mean - get_wide(old, j * d + f)) ** 2
            scatter = get(ledger, j * LEDGER + SQUARE) - members * to_mean
            store(report, SHIFT * k + j, shift)
            store(report, SCATTER * k + j, scatter)
            store(report, INERTIA * k + j, scatter + members * to_old)
            store(report, WORN * k + j, is_worn(ledger, j, scatter))
