"""Assignment from the rows as they are, for so few centers or rows that packing does not pay.

Its one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, prefetch_row, source
from fleetmeans_kernels.distance.margins import ROUNDING
from fleetmeans_kernels.distance.reference import two_nearest
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import append_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    load,
    load_like,
    load_line,
    maximum,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    root,
    splat,
    store,
    summed_lanes,
    where_at_most,
    zeros_like,
)

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24
#: What the root of a float32 sum of squares may lose to underflow, and a sum that is still finite.
UNDERFLOW, OVERFLOW = 1e-15, np.float32(1e38)
BATCH_ROWS = 64
#: A vector from here that ends m past the middle has ones in its last m lanes.
_LAST_LANES = np.repeat(np.array([0, 1], np.float32), LANES)


class Batch(NamedTuple):
    """One thread's rows in hand. Float64 sums fill half of the lanes, and the rest stay zero."""

    row: Array  # (BATCH_ROWS,) int64
    lanes: Array  # (k, BATCH_ROWS, LANES) float32: partial sums. Empty for the reference alone
    squares: Array  # (k, BATCH_ROWS) float32
    label: Array  # (BATCH_ROWS,) int32
    lead: Array  # (BATCH_ROWS,) float32: at least by how much that center is the nearest


@inlined
def _add_gaps(
    x: Array,
    rows: tuple[int, int],
    c: Array,
    centers: tuple[int, int],
    f: int,
    kept: Any,
    sums: Any,
) -> Any:
    """Add a vector of squared gaps, times `kept`, to the sums of two rows with two centers."""
    row0, row1 = load_like(x, rows[0] + f, sums[0]), load_like(x, rows[1] + f, sums[0])
    center0, center1 = load_like(c, centers[0] + f, sums[0]), load_like(c, centers[1] + f, sums[0])
    gap0, gap1, gap2, gap3 = row0 - center0, row1 - center0, row0 - center1, row1 - center1
    return (
        multiply_add(gap0 * kept, gap0, sums[0]),
        multiply_add(gap1 * kept, gap1, sums[1]),
        multiply_add(gap2 * kept, gap2, sums[2]),
        multiply_add(gap3 * kept, gap3, sums[3]),
    )


@inlined
def _two_rows(rows: DenseRows, batch: Batch, at: int, count: int) -> tuple[int, int]:
    """Return where two of the batch's rows start, or its last."""
    i, other = get(batch.row, minimum(at, count - 1)), get(batch.row, minimum(at + 1, count - 1))
    return source(rows, i) * rows.values.shape[1], source(rows, other) * rows.values.shape[1]


@inlined
def _measure_quickly(rows: DenseRows, centers: CenterArray, batch: Batch, count: int) -> None:
    """Fill `squares` from sums in the centers' type, for two rows and two centers at a time."""
    (k, d), x, c = centers.values.shape, rows.values, centers.values
    zeros, width = zeros_like(load_line(c, 0)), per_line(c)
    for at in range(0, count, 2):
        two, coming = (
            _two_rows(rows, batch, at, count),
            _two_rows(rows, batch, at + ROWS_AHEAD + 2, count),
        )
        for distant in _two_rows(rows, batch, at + 4 * ROWS_AHEAD, count):
            prefetch(x, distant + d - 1)  # which has its page looked up in good time
        for j in range(0, k, 2):
            other, sums = minimum(j + 1, k - 1), (zeros, zeros, zeros, zeros)
            for f in range(0, d - width + 1, width):
                prefetch(x, coming[0] + f)
                prefetch(x, coming[1] + f)
                sums = _add_gaps(x, two, c, (j * d, other * d), f, np.float32(1), sums)
            if d % width:  # the last vector overlaps the one before
                kept = load_like(_LAST_LANES, LANES - width + d % width, zeros)
                sums = _add_gaps(x, two, c, (j * d, other * d), d - width, kept, sums)
            store(batch.lanes, (j * BATCH_ROWS + at) * LANES, sums[0])
            store(batch.lanes, (j * BATCH_ROWS + at + 1) * LANES, sums[1])
            store(batch.lanes, (other * BATCH_ROWS + at) * LANES, sums[2])
            store(batch.lanes, (other * BATCH_ROWS + at + 1) * LANES, sums[3])
    for j in range(k):
        for at in range(j * BATCH_ROWS, j * BATCH_ROWS + count, LANES // 2):
            store(batch.squares, at, summed_lanes(batch.lanes, at * LANES))


@inlined
def _rank_quickly(batch: Batch, k: int, d: int, count: int) -> None:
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
    centers: CenterArray,
    labels: Array,
    due: Array,
    clocks: Array,
    noise: float,
    batch: Batch,
) -> tuple[int, int, bool]:
    """Label the rows that are `due` by `clocks[0]`, or all if that is empty. Count distances."""
    (k, d), first, last, scanned = centers.values.shape, 0, 0, 0
    quick, clock = batch.lanes.size > 0, clocks[0]
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return scanned * k, 0, False
        count = 0
        while first < last and count + LANES <= BATCH_ROWS:
            mask = (at_most(load(due, first), clock) if due.size else -1) & first_lanes(
                last - first
            )
            count = append_bits(mask, first, batch.row, count)
            first += LANES
        if quick:
            _measure_quickly(rows, centers, batch, count)
            _rank_quickly(batch, k, d, count)
        for at in range(count):
            i, label, lead = get(batch.row, at), get(batch.label, at), get_f64(batch.lead, at)
            if not (quick and lead > 0):
                prefetch_row(rows, get(batch.row, minimum(at + ROWS_AHEAD, count - 1)))
                label, best, second = two_nearest(rows, i, centers, k)
                lead = root(second) * (1 - MARGIN) - root(best) * (1 + MARGIN) - 2 * noise
            store(labels, i, label)
            if due.size:
                store(due, i, clock * (1 - MARGIN) + lead)
        scanned += count
