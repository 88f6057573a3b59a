"""The center update for dense rows: sums by difference, in an order that no thread count changes.

Rows are cut into fixed *chunks*, each with sums of its own, and a sum takes its moves in row order.
Sums are of x - anchor, a point near the cluster, so that a large offset costs no digits.
"""

from typing import NamedTuple

from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.moves import book, list_moves
from fleetmeans_kernels.rows import AHEAD, DenseRows, prefetch_row, source, weight
from fleetmeans_kernels.tasks import claim, stopped
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    load,
    load_wide,
    multiply_add,
    rounded_like,
    splat,
    store,
    total,
)

#: The columns of the report of `dense_means`.
SHIFT, TO_MEAN, TO_OLD = range(3)


class DenseSums(NamedTuple):
    """Each chunk's share of each cluster."""

    totals: Array  # (chunks, k, d) float64
    ledger: Array  # (chunks, k, LEDGER) float64
    anchors: Array  # (k, d)


@inlined
def _add_row(sums: DenseSums, chunk: int, j: int, values: Array, row: int, w: float) -> None:
    k, d = sums.anchors.shape
    at, whole = (chunk * k + j) * d, d - d % LANES
    squares = splat(0.0)
    for f in range(0, whole, LANES):
        gaps = load_wide(values, row + f) - load_wide(sums.anchors, j * d + f)
        store(sums.totals, at + f, multiply_add(gaps, w, load(sums.totals, at + f)))
        squares = multiply_add(gaps, gaps, squares)
    square = total(squares)
    for f in range(whole, d):
        gap = get_wide(values, row + f) - get_wide(sums.anchors, j * d + f)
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
    chunks, k, d = sums.totals.shape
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
                for _ in range(2):  # out of the old cluster, then into the new one
                    if low <= j < high and w != 0:
                        _add_row(sums, chunk, j, rows.values, source(rows, i) * d, w)
                    w, j = -w, get(labels, i)
                if parts == 1:
                    store(counted, i, get(labels, i))


@kernel
def dense_means(
    queue: Array,
    sums: DenseSums,
    weights: Array,
    old: Array,
    new: Array,
    report: Array,
    merged: Array,
) -> None:
    """Write each cluster's mean to `new`. The queue counts clusters; `merged` is (d,) scratch.

    `report` (k, 3) gets the squared SHIFT from `old`, and the squared distances from the anchor to
    the mean (TO_MEAN) and from the unrounded mean to `old` (TO_OLD).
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
            shift = to_mean = to_old = 0.0
            for f in range(d):
                step, before = get(merged, f) / get(weights, j), get_wide(old, j * d + f)
                anchor = get_wide(sums.anchors, j * d + f)
                mean = rounded_like(anchor + step, new)
                store(new, j * d + f, mean)
                shift += (mean - before) * (mean - before)
                to_mean += step * step
                to_old += (anchor - before + step) * (anchor - before + step)
            report[j, SHIFT], report[j, TO_MEAN], report[j, TO_OLD] = shift, to_mean, to_old
