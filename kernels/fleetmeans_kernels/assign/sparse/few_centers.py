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
from fleetmeans_kernels.assign.sparse.screen import FLOAT16_ROUNDING, FLOAT16_STEP, load_centers
from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, load_first, prefetch_entry, unit
from fleetmeans_kernels.distance.margins import FAR, PATIENCE, ROUNDING
from fleetmeans_kernels.runtime.cpu import LANES, LINES_AHEAD, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    lane_of,
    lanes_in,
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
    summed_lanes,
    transpose,
    where_at_most,
    wider,
    zeros_like,
)

#: The most centers.
FEW_CENTERS = 4 * LANES
#: Entries that are read together. Zeros fill the last of a row, which spares most rows a branch.
GROUP = LANES // 2
#: The rows of `FewScratch.centers`.
SQUARES, FACTORS, SPREADS = range(3)


class FewScratch(NamedTuple):
    """One thread's centers, and its rows in hand."""

    centers: (
        Array  # (3, FEW_CENTERS) float32: |c|^2, what makes a sum -2 x.c, and its error over |x|
    )
    dots: Array  # (LANES, FEW_CENTERS) float32
    starts: Array  # (LANES,) int64: where each row of `dots` starts
    squares: Array  # (LANES, LANES) float32: the parts of each row's |x|^2
    counts: Array  # (LANES,) float32: the rows' entries
    places: Array  # (GROUP,) int64: the lines of a group
    values: Array  # (LANES,) float32
    lower: Array  # (FEW_CENTERS, LANES) float32: the dot products, then lower bounds on the scores
    calls: Array  # (FEW_CENTERS,) int32
    shared: Array  # (panels,) int64
    exacts: Array  # (FEW_CENTERS,) float64


@inlined
def _sum_rows(
    rows: SparseRows, first: int, count: int, table: TermTable, zeros: Any, own: FewScratch
) -> None:
    """Fill `dots`, `squares` and `counts` for some rows. `zeros` is as wide as a line."""
    lines, width, places, values = table.float16, lanes_in(zeros), own.places, own.values
    no_terms, no_values = zeros_like(load_half(places, 0)), zeros_like(load_half(own.exacts, 0))
    for lane in range(count):
        (begin, end), scale = entries(rows, first + lane), unit(rows, first + lane) * table.scale
        even, odd, squares = zeros, zeros, convert(no_values, np.float32)
        for entry in range(begin, end, GROUP):
            prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
            some = convert(
                load_first(rows.values, entry, end - entry, no_values) * scale, np.float32
            )
            squares = multiply_add(some, some, squares)
            store(values, 0, some)
            store(places, 0, load_first(rows.terms, entry, end - entry, no_terms) * width)
            if width > LANES and entry + LINES_AHEAD + GROUP <= rows.terms.size:
                for at in range(GROUP):
                    coming = get(rows.terms, entry + LINES_AHEAD + at) * width
                    for half in range(0, width, 2 * LANES):
                        prefetch(lines, coming + half)
            for at in range(0, GROUP, 2):
                even = multiply_add(load_like(lines, get(places, at), zeros), get(values, at), even)
                odd = multiply_add(
                    load_like(lines, get(places, at + 1), zeros), get(values, at + 1), odd
                )
        store(own.dots, lane * FEW_CENTERS, even + odd)
        store(own.squares, lane * LANES, squares)
        store(own.counts, lane, end - begin)


@inlined
def _judge(
    own: FewScratch, k: int, share: float, step: float, noise: float
) -> tuple[Any, Any, int]:
    """Fill `lower`. Return the rows' leaders, their upper bounds, and a mask of those in doubt."""
    store(own.values, 0, summed_lanes(own.squares, 0))
    store(own.values, GROUP, summed_lanes(own.squares, GROUP * LANES))
    squares, counts = load(own.values, 0), load(own.counts, 0)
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
