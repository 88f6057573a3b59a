"""The center update for dense rows: sums by difference, in an order that no thread count changes.

Rows are cut into fixed *chunks*, each with sums of its own, and a sum takes its moves in row order.
Sums are of x - anchor, a point near the cluster, so that a large offset costs no digits.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, source, unit, weight
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.vector import (
    QUAD,
    get,
    load_like,
    load_quad,
    minimum,
    multiply_add,
    prefetch,
    root,
    rounded_like,
    splat,
    store,
    total,
    total_by_quad,
    zeros_like,
)
from fleetmeans_kernels.update.ledger import (
    COUNT,
    INERTIA,
    LEDGER,
    LENGTH,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    WEIGHT,
    book,
    list_moves,
    needs_rebuild,
)

#: A mean of unit vectors that is shorter than this is zero but for rounding.
NO_DIRECTION = 2.0**-36


class DenseSums(NamedTuple):
    """Each chunk's share of each cluster."""

    totals: Array  # (chunks, k, d) float64
    ledger: Array  # (chunks, k, LEDGER) float64
    anchors: Array  # (k, d)


@inlined
def _add_values(
    sums: DenseSums,
    at: tuple[int, int, int],
    f: int,
    values: Array,
    factor: float,
    w: float,
    squares: Any,
) -> Any:
    """Add one value, or a vector of them, to a sum. Return `squares` with their squares added."""
    row, anchor, place = at
    gaps = load_like(values, row + f, squares) * factor - load_like(
        sums.anchors, anchor + f, squares
    )
    store(sums.totals, place + f, multiply_add(gaps, w, load_like(sums.totals, place + f, squares)))
    return multiply_add(gaps, gaps, squares)


@inlined
def _add_row(
    sums: DenseSums, chunk: int, j: int, rows: DenseRows, i: int, w: float, coming: int
) -> None:
    """Add row i with weight w to a chunk's sum of cluster j, and ask for the `coming` row."""
    k, d = sums.anchors.shape
    at, factor, later = (
        (source(rows, i) * d, j * d, (chunk * k + j) * d),
        unit(rows, i),
        source(rows, coming) * d,
    )
    lanes, quad = splat(0.0), zeros_like(load_quad(sums.totals, 0))
    for f in range(0, d - d % LANES, LANES):
        prefetch(rows.values, later + f)
        prefetch(rows.values, later + f + LANES // 2)
        lanes = _add_values(sums, at, f, rows.values, factor, w, lanes)
    prefetch(rows.values, later + d - d % LANES)
    prefetch(rows.values, later + d - 1)
    for f in range(d - d % LANES, d - d % QUAD, QUAD):
        quad = _add_values(sums, at, f, rows.values, factor, w, quad)
    square = total(total_by_quad(lanes) + quad)
    for f in range(d - d % QUAD, d):
        square = _add_values(sums, at, f, rows.values, factor, w, square)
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
    mine: Array,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    A task is one chunk and one of `parts` ranges of clusters. With one part, `counted` is brought
    up to date too. `moved` and `mine`, which is over twice as long, are a thread's int64 scratch.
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
            owned = 0
            for at in range(count):  # twice the row to leave a cluster, and one more to join one
                i = get(moved, at)
                leaves, joins = get(counted, i), get(labels, i)
                store(mine, owned, 2 * i)
                owned += (low <= leaves) & (leaves < high)
                store(mine, owned, 2 * i + 1)
                owned += (low <= joins) & (joins < high)
            for at in range(owned):
                i, joins = get(mine, at) >> 1, get(mine, at) & 1
                j = get(counted, i) + joins * (get(labels, i) - get(counted, i))
                w, coming = (
                    (2 * joins - 1) * weight(rows, i),
                    get(mine, minimum(at + ROWS_AHEAD, owned - 1)),
                )
                if w != 0:
                    _add_row(sums, chunk, j, rows, i, w, coming >> 1)
            for at in range(count if parts == 1 else 0):
                store(counted, get(moved, at), get(labels, get(moved, at)))


@inlined
def _average(
    sums: DenseSums,
    at: int,
    members: float,
    old: Array,
    mean: Array,
    f: int,
    sizes: tuple[Any, Any, Any],
) -> tuple[Any, Any, Any]:
    """Write one feature's `mean`, or a vector's. Add its squared gaps to anchor, `old` and zero."""
    to_anchor, to_old, to_zero = sizes
    summed = load_like(sums.totals, at + f, to_zero)
    for chunk in range(1, len(sums.totals)):
        summed += load_like(sums.totals, chunk * sums.anchors.size + at + f, to_zero)
    step, anchor = summed / members, load_like(sums.anchors, at + f, to_zero)
    gap, value = anchor - load_like(old, at + f, to_zero) + step, anchor + step
    store(mean, f, value)
    return to_anchor + step * step, to_old + gap * gap, to_zero + value * value


@inlined
def _replace(
    centers: Array, at: int, mean: Array, f: int, factor: float, sizes: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Replace one value of a center, or a vector. Add its squared gaps to the old and to `mean`."""
    to_old, to_mean = sizes
    exact = load_like(mean, f, to_old)
    value = rounded_like(exact * factor, centers)
    step = value - load_like(centers, at + f, to_old)
    store(centers, at + f, value)
    return to_old + step * step, to_mean + (value - exact) * (value - exact)


@inlined
def _mean_of(
    sums: DenseSums, j: int, weight: float, centers: Array, mean: Array
) -> tuple[Any, Any, Any]:
    """Write cluster j's `mean`. Return its squared distances to the anchor, the center and zero."""
    d, zeros = mean.size, zeros_like(load_quad(sums.totals, 0))
    quads = zeros, zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _average(sums, j * d, weight, centers, mean, f, quads)
    sizes = total(quads[0]), total(quads[1]), total(quads[2])
    for f in range(d - d % QUAD, d):
        sizes = _average(sums, j * d, weight, centers, mean, f, sizes)
    return sizes


@inlined
def _move_center(centers: CenterArray, j: int, mean: Array, factor: float) -> tuple[float, float]:
    """Make center j a multiple of the mean. Return its squared shift, and its squared rounding."""
    d, zeros = mean.size, total_by_quad(splat(0.0))
    quads = zeros, zeros
    for f in range(0, d - d % QUAD, QUAD):
        quads = _replace(centers.values, j * d, mean, f, factor, quads)
    gaps = total(quads[0]), total(quads[1])
    for f in range(d - d % QUAD, d):
        gaps = _replace(centers.values, j * d, mean, f, factor, gaps)
    measure_center(centers, j)
    return gaps


@kernel
def find_heaviest(weights: Array, labels: Array, rows: Array) -> None:
    """Write each cluster's first heaviest row over the -1 in `rows`. No `weights` means ones."""
    for i in range(labels.size):
        j = get(labels, i)
        if get(rows, j) < 0 or (weights.size and get(weights, i) > get(weights, get(rows, j))):
            store(rows, j, i)


@kernel
def merge_ledgers(chunks: Array, ledger: Array) -> int:
    """Add up the chunks' ledgers, in order. Return how many clusters are empty."""
    empty = 0
    for at in range(ledger.size):
        summed = get(chunks, at)
        for chunk in range(1, len(chunks)):
            summed += get(chunks, chunk * ledger.size + at)
        store(ledger, at, summed)
    for j in range(len(ledger)):
        empty += get(ledger, j * LEDGER + COUNT) == 0
    return empty


@kernel
def dense_means(
    queue: Array,
    sums: DenseSums,
    ledger: Array,
    centers: CenterArray,
    report: Array,
    inexact: Array,
    again: bool,
    mean: Array,
) -> int:
    """Move each center to its cluster's mean. The queue counts clusters; `mean` is (d,) scratch.

    Under the cosine metric the mean is scaled to length one, and a center stays if it has no
    direction. Fills the (REPORT, k) `report`. A cluster whose sum needs a rebuild is only flagged
    as `inexact`, and those are counted. `again` is the call for just those, after the rebuild.
    """
    k, count, cosine = len(ledger), 0, centers.units.size > 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return count
        for j in range(first, last):
            if again and not inexact[j]:
                continue
            weight = get(ledger, j * LEDGER + WEIGHT) if get(ledger, j * LEDGER + COUNT) else 1.0
            to_anchor, to_old, square = _mean_of(sums, j, weight, centers.values, mean)
            scatter = get(ledger, j * LEDGER + SQUARE) - weight * to_anchor
            inexact[j] = not again and needs_rebuild(ledger, j, scatter)
            count += inexact[j]
            if inexact[j]:
                continue
            length, shift, rounding = root(square) if cosine else 1.0, 0.0, 0.0
            if length >= NO_DIRECTION:
                shift, rounding = _move_center(centers, j, mean, 1 / length)
            store(report, SHIFT * k + j, shift)
            store(report, SCATTER * k + j, scatter)
            store(report, INERTIA * k + j, scatter + weight * to_old)
            store(report, LENGTH * k + j, length if length >= NO_DIRECTION else 0.0)
            # The float64 mean is off by 2^-53 of its length. That must not show beside the spread,
            # nor, times the center's own rounding, beside the inertia.
            settled = scatter + weight * rounding
            error = weight * (2 * root(square * rounding) + square * 2.0**-53) * 2.0**-53
            store(report, SETTLED * k + j, settled if error <= 2.0**-46 * settled else np.nan)
