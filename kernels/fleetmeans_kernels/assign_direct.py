"""Assignment from the rows as they are, for so few centers or rows that packing does not pay.

Its one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import Centers, DenseCenters
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import AHEAD, DenseRows, Rows, prefetch_row, source
from fleetmeans_kernels.screen import ROUNDING, append_bits, first_lanes
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    at_most,
    get,
    get_wide,
    holds_float32,
    load,
    load_half,
    load_like,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    root,
    splat,
    store,
    summed_lanes,
    where_at_most,
)

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24
#: What the root of a float32 sum of squares may lose to underflow, and a sum that is still finite.
UNDERFLOW, OVERFLOW = 1e-15, np.float32(1e38)
BATCH_ROWS = 256


class Batch(NamedTuple):
    """One thread's rows in hand."""

    row: Array  # (BATCH_ROWS,) int64
    lanes: Array  # (k, BATCH_ROWS, LANES) float32: sums of squares. Empty for the reference alone
    squares: Array  # (k, BATCH_ROWS) float32
    label: Array  # (BATCH_ROWS,) int32
    lead: Array  # (BATCH_ROWS,) float32: at most by how much that center is the nearest


@inlined
def two_nearest(rows: Rows, i: int, centers: Centers, k: int) -> tuple[int, float, float]:
    """Return a row's label, its squared distance, and that of the next center."""
    label, best, second = 0, np.inf, np.inf
    for j in range(k):
        exact = distance(rows, i, centers, j)
        label = j if exact < best else label
        best, second = minimum(exact, best), minimum(maximum(exact, best), second)
    return label, best, second


@inlined
def _add_square_gap(x: Array, at: int, c: Array, other: int, total: Any) -> Any:
    gap = load_like(x, at, total) - load_like(c, other, total)
    return multiply_add(gap, gap, total)


@inlined
def _measure_roughly(rows: DenseRows, centers: DenseCenters, batch: Batch, count: int) -> None:
    """Fill `squares` in float32."""
    (k, d), x, c = centers.values.shape, rows.values, centers.values
    whole = d - d % LANES
    for at in range(count):
        row = source(rows, get(batch.row, at)) * d
        coming = source(rows, get(batch.row, minimum(at + AHEAD, count - 1))) * d
        distant = source(rows, get(batch.row, minimum(at + 4 * AHEAD, count - 1))) * d
        prefetch(x, distant + d - 1)  # which has its page looked up in good time
        for j in range(0, k, 2):
            other, rest, other_rest = minimum(j + 1, k - 1), np.float32(0), np.float32(0)
            lanes = other_lanes = splat(np.float32(0))
            for f in range(0, whole, LANES):
                prefetch(x, coming + f)
                lanes = _add_square_gap(x, row + f, c, j * d + f, lanes)
                other_lanes = _add_square_gap(x, row + f, c, other * d + f, other_lanes)
            for f in range(whole, d):
                rest = _add_square_gap(x, row + f, c, j * d + f, rest)
                other_rest = _add_square_gap(x, row + f, c, other * d + f, other_rest)
            store(batch.lanes, (j * BATCH_ROWS + at) * LANES, lanes)
            store(batch.lanes, (other * BATCH_ROWS + at) * LANES, other_lanes)
            store(batch.squares, j * BATCH_ROWS + at, rest)
            store(batch.squares, other * BATCH_ROWS + at, other_rest)
    for j in range(k):
        for at in range(j * BATCH_ROWS, j * BATCH_ROWS + count, LANES // 2):
            store(
                batch.squares,
                at,
                summed_lanes(batch.lanes, at * LANES) + load_half(batch.squares, at),
            )


@inlined
def _rank_roughly(batch: Batch, k: int, d: int, count: int) -> None:
    """Fill `label` and `lead` from `squares`, allowing for their rounding."""
    error = (d / LANES + 32) * ROUNDING
    for at in range(0, count, LANES):
        label, best, second = splat(np.int32(0)), load(batch.squares, at), splat(OVERFLOW)
        for j in range(1, k):
            squares = load(batch.squares, j * BATCH_ROWS + at)
            label = where_at_most(squares, best, j, label)
            best, second = minimum(squares, best), minimum(maximum(squares, best), second)
        store(batch.label, at, label)
        store(batch.lead, at, root(second) * (1 - error) - root(best) * (1 + error) - UNDERFLOW)


@kernel
def assign_direct(
    queue: Array,
    rows: DenseRows,
    centers: DenseCenters,
    labels: Array,
    due: Array,
    clock: float,
    noise: float,
    batch: Batch,
) -> tuple[int, int, bool]:
    """Label the rows that are `due` by the clock, and count the distances."""
    (k, d), first, last, scanned = centers.values.shape, 0, 0, 0
    # For float32, converting to float64 would take most of the time.
    single = holds_float32(rows.values) and holds_float32(centers.values)
    rough = single and batch.lanes.size > 0
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return scanned * k, 0, False
        count = 0
        while first < last and count + LANES <= BATCH_ROWS:
            mask = at_most(load(due, first), clock) & first_lanes(last - first)
            count = append_bits(mask, first, batch.row, count)
            first += LANES
        if rough:
            _measure_roughly(rows, centers, batch, count)
            _rank_roughly(batch, k, d, count)
        for at in range(count):
            i, label, lead = get(batch.row, at), get(batch.label, at), get_wide(batch.lead, at)
            if not (rough and lead > 0):
                prefetch_row(rows, get(batch.row, minimum(at + AHEAD, count - 1)))
                label, best, second = two_nearest(rows, i, centers, k)
                lead = root(second) * (1 - MARGIN) - root(best) * (1 + MARGIN) - 2 * noise
            store(labels, i, label)
            store(due, i, clock * (1 - MARGIN) + lead)
        scanned += count
