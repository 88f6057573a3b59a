"""Assignment of sparse rows to few centers, by a table's float16 lines.

A row is read in place, and its dot products with all centers are one vector. `LANES` rows are then
judged together, with lanes across rows. Nothing is pruned: bounds would cost a short row more than
they save. A *score* is |c|^2 - 2 x.c, in the screens' units.

Where no value is negative, float16's rounding moves x.c by a share of x.c itself, which in text is
far less than |x| |c|.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.recheck import nearest_of
from fleetmeans_kernels.assign.sparse.screen import load_centers
from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, unit
from fleetmeans_kernels.distance.margins import FAR, PATIENCE, ROUNDING
from fleetmeans_kernels.runtime.cpu import LANES, LINES_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    lane_of,
    load,
    load_half,
    load_like,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    root,
    splat,
    store,
    transpose,
    where_at_most,
    wider,
    zeros_like,
)

#: The most centers.
FEW_CENTERS = 4 * LANES
#: Float16 rounds by this share, and below its normal range by half of this much, in scaled units.
FLOAT16_ROUNDING, FLOAT16_STEP = 1.01 * 2.0**-11, 2.0**-24 / FLOAT16_UNIT
#: The rows of `FewScratch.centers`, and those of `FewScratch.facts`.
SQUARES, FACTORS, SPREADS = range(3)
ENTRIES = 1


class FewScratch(NamedTuple):
    """One thread's centers, and its rows in hand."""

    centers: (
        Array  # (3, FEW_CENTERS) float32: |c|^2, what makes a sum -2 x.c, and its error over |x|
    )
    dots: Array  # (LANES, FEW_CENTERS) float32
    starts: Array  # (LANES,) int64: where each row of `dots` starts
    facts: Array  # (2, LANES) float32: each row's |x|^2, and its entries
    lower: Array  # (FEW_CENTERS, LANES) float32: the dot products, then lower bounds on the scores
    calls: Array  # (FEW_CENTERS,) int32
    shared: Array  # (panels,) int64
    exacts: Array  # (FEW_CENTERS,) float64


@inlined
def _sum_rows(
    rows: SparseRows, first: int, count: int, table: TermTable, zeros: Any, own: FewScratch
) -> None:
    """Fill `dots` and `facts` for some rows. `zeros` is as wide as a line."""
    lines, width = table.float16, table.float16.shape[1]
    for lane in range(count):
        (begin, end), scale = entries(rows, first + lane), unit(rows, first + lane) * table.scale
        dots, square = zeros, np.float32(0)
        for entry in range(begin, end):
            coming = get(rows.terms, minimum(entry + LINES_AHEAD, rows.terms.size - 1)) * width
            prefetch(lines, coming)
            if width > 2 * LANES:
                prefetch(lines, coming + 2 * LANES)
            value = np.float32(get_f64(rows.values, entry) * scale)
            dots = multiply_add(
                load_like(lines, get(rows.terms, entry) * width, zeros), value, dots
            )
            square = multiply_add(value, value, square)
        store(own.dots, lane * FEW_CENTERS, dots)
        store(own.facts, lane, square)
        store(own.facts, ENTRIES * LANES + lane, end - begin)


@inlined
def _judge(
    own: FewScratch, k: int, share: float, step: float, noise: float
) -> tuple[Any, Any, int]:
    """Fill `lower`. Return the rows' leaders, their upper bounds, and a mask of those in doubt."""
    squares, counts = load(own.facts, 0), load(own.facts, ENTRIES * LANES)
    slack = (counts + 32) * ROUNDING
    slack = multiply_add(slack, slack + slack, slack) * 2  # the second half is for |x|^2 itself
    length = root(squares) * (slack + 1)
    common = multiply_add(length * root(counts), step, multiply_add(slack, squares, noise))
    labels, best, second, upper = splat(np.int32(0)), splat(FAR), splat(FAR), splat(FAR)
    for j in range(k):
        products, square = (
            load(own.lower, j * LANES) * get(own.centers, FACTORS * FEW_CENTERS + j),
            get(own.centers, j),
        )
        error = multiply_add(
            length, get(own.centers, SPREADS * FEW_CENTERS + j), multiply_add(slack, square, common)
        )
        error = multiply_add(magnitude(products), share, error)
        lower = products + square - error
        store(own.lower, j * LANES, lower)
        labels, upper = (
            where_at_most(lower, best, j, labels),
            where_at_most(lower, best, lower + error + error, upper),
        )
        best, second = minimum(lower, best), minimum(maximum(lower, best), second)
    return labels, upper, at_most(second, upper)


@kernel
def assign_few_centers(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    k: int,
    signed: bool,
    noise: float,
    clock: Array,
    tolerated: float,
    own: FewScratch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center. The queue counts vectors of rows.

    `labels` can be written a vector past its end. Returns the distances screened and rechecked, and
    whether this thread gave up. It does when it rechecks more than `tolerated` for each row, or one
    more while the `clock` shows that the centers are the start.
    """
    noise, widest = load_centers(table, k, noise, own.centers[SQUARES], own.centers[FACTORS]), 0.0
    for j in range(k):
        widest = maximum(get(table.factor, j), widest)
        own.centers[FACTORS, j] /= FLOAT16_UNIT
        own.centers[SPREADS, j] = 2 * FLOAT16_ROUNDING * root(own.centers[SQUARES, j]) * signed
    width, zeros, scanned, rechecks = table.float16.shape[1], splat(np.float32(0)), 0, 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return scanned * k, rechecks, False
        for first in range(begin * LANES, minimum(end * LANES, labels.size), LANES):
            count = minimum(labels.size - first, LANES)
            if width < LANES:
                _sum_rows(rows, first, count, table, zeros_like(load_half(own.dots, 0)), own)
            elif width == LANES:
                _sum_rows(rows, first, count, table, zeros, own)
            elif width == 2 * LANES:
                _sum_rows(rows, first, count, table, wider(zeros), own)
            else:
                _sum_rows(rows, first, count, table, wider(wider(zeros)), own)
            for j in range(0, k, LANES):
                transpose(own.dots, own.starts, 0, j, own.lower, j * LANES, LANES, k - j)
            found, upper, doubtful = _judge(
                own, k, 0.0 if signed else FLOAT16_ROUNDING, FLOAT16_STEP * widest, noise
            )
            store(labels, first, found)
            doubtful &= first_lanes(count)
            while doubtful:
                lane, doubtful, calls = lowest_bit(doubtful), doubtful & (doubtful - 1), 0
                for j in range(k):
                    store(own.calls, calls, j)
                    calls += get(own.lower, j * LANES + lane) <= lane_of(upper, lane)
                label, _, measured = nearest_of(
                    rows, first + lane, table, own.calls, calls, own.shared, own.exacts
                )
                store(labels, first + lane, label)
                rechecks += measured
            scanned += count
            if rechecks > (tolerated + (get(clock, 0) == 0)) * scanned + PATIENCE:
                queue[END] = 0
                return scanned * k, rechecks, True
