"""Assignment of sparse rows to few centers, by a table's float16 lines.

A row is read in place, and its dot products with all centers are one vector. `LANES` rows are then
judged together, with lanes across rows. Long rows may be pruned by bounds, which would cost a short
row more than they save. A *score* is |c|^2 - 2 x.c, in the screens' units.

Where no value is negative, float16's rounding moves x.c by a share of x.c itself, which in text is
far less than |x| |c|.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.bounds import Bounds, is_settled, remember
from fleetmeans_kernels.assign.sparse.recheck import nearest_of
from fleetmeans_kernels.assign.sparse.screen import FLOAT16_ROUNDING, FLOAT16_STEP, load_centers
from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.data.rows import (
    SparseRows,
    entries,
    load_first,
    prefetch_entry,
    prefetch_row,
    unit,
)
from fleetmeans_kernels.distance.margins import FAR, PATIENCE, ROUNDING
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES, LINES_AHEAD, ROWS_AHEAD, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows, give_up, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes, write_range

#: The most centers.
FEW_CENTERS = 4 * LANES
#: Entries that are read together. Zeros fill the last of a row, which spares most rows a branch.
GROUP = LANES // 2
#: Values of the lines up to which they stay in the cache by themselves.
CACHED_LINES = 1 << 20
#: The rows of `FewScratch.centers`.
SQUARES, FACTORS, SPREADS = range(3)


class FewScratch(NamedTuple):
    """One thread's centers, and its rows in hand."""

    row: Array  # int64: the rows of a batch that their bounds leave open, with room for LANES more
    centers: Array  # (3, FEW_CENTERS) float32: |c|^2, what makes a sum -2 x.c, its error over |x|
    dots: Array  # (LANES, FEW_CENTERS) float32
    starts: Array  # (LANES,) int64: where each row of `dots` starts
    lane_starts: Array  # (LANES,) int64: the same for `lower`
    squares: Array  # (LANES, LANES) float32: the parts of each row's |x|^2
    counts: Array  # (LANES,) float32: the rows' entries
    terms: Array  # (GROUP,) int64: those of a row's last group
    values: Array  # (LANES,) float32
    lower: Array  # (FEW_CENTERS, LANES) float32: the dot products, then lower bounds on the scores.
    # It is FAR beyond the centers
    calls: Array  # (FEW_CENTERS,) int32
    shared: Array  # (panels,) int64
    exacts: Array  # (FEW_CENTERS,) float64


class Part(NamedTuple):
    """Up to LANES of a batch's open rows."""

    first: int  # a place in `FewScratch.row`
    size: int
    is_pruned: bool  # whether rows between them may be left out


class PassRules(NamedTuple):
    """What a pass must know of the rows' and the centers' errors."""

    signed: bool  # whether a value of either may be negative
    noise: float  # of the reference, in the screens' units
    tolerated: float  # rechecks for each row


@inlined
def _ask_for_lines(rows: SparseRows, entry: int, lines: Array, width: int) -> None:
    """Ask for the lines of a group of entries, if the rows have those."""
    if 0 <= entry <= rows.terms.size - GROUP:
        for at in range(GROUP):
            for half in range(0, width, 2 * LANES):
                vector.prefetch(lines, vector.get(rows.terms, entry + at) * width + half)


@inlined
def _add_group(lines: Array, terms: Array, first: int, values: Array, width: int, sums: Any) -> Any:
    """Add the lines of the terms from `terms[first]` on, times a group of values, to some sums.

    Two sums take turns, which hides the latency, unless one fills the registers. If they are half
    as wide as a line, each has a *tail* of half a vector, which spares the rest of the line.
    """
    sum_now, sum_next, tail_now, tail_next = sums
    for at in range(GROUP):
        place = vector.get(terms, first + at) * width
        value = vector.get(values, at)
        sum_now = vector.multiply_add(vector.load_like(lines, place, sum_now), value, sum_now)
        if vector.lanes_in(sum_now) < width:
            tail_now = vector.multiply_add(
                vector.load_like(lines, place + LANES, tail_now), value, tail_now
            )
        if width <= 2 * LANES:
            sum_now, sum_next = sum_next, sum_now
            tail_now, tail_next = tail_next, tail_now
    return sum_now, sum_next, tail_now, tail_next


@inlined
def _take_values(stored: Any, scale: float, squares: Any, own: FewScratch) -> Any:
    """Put a group's values in hand, times a scale. Return `squares` plus theirs."""
    values = vector.convert(stored * scale, np.float32)
    vector.store(own.values, 0, values)
    return vector.multiply_add(values, values, squares)


@inlined
def _sum_rows(
    rows: SparseRows, part: Part, table: TermTable, zeros: Any, width: int, own: FewScratch
) -> None:
    """Fill `dots`, `squares` and `counts` for some rows, with sums like `zeros`.

    `width` is `table.float16.shape[1]`, as a constant that the compiler knows.
    """
    lines = table.float16
    no_terms = vector.zeros_like(vector.load_half(own.terms, 0))
    no_values = vector.zeros_like(vector.load_half(own.exacts, 0))
    no_tail = vector.zeros_like(vector.load_half(own.dots, 0))
    asks_for_lines = lines.size > CACHED_LINES
    for lane in range(part.size):
        i = vector.get(own.row, part.first + lane)
        entry, end = entries(rows, i)
        vector.store(own.counts, lane, end - entry)
        scale = unit(rows, i) * table.scale
        skipped = 0  # the entries between this row and the next open one
        if part.is_pruned:
            skipped = entries(rows, vector.get(own.row, part.first + lane + 1))[0] - end
            prefetch_row(rows, vector.get(own.row, part.first + lane + ROWS_AHEAD // 2))
        sums = zeros, zeros, no_tail, no_tail
        squares = no_tail
        while end - entry > GROUP:
            if not part.is_pruned:
                prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
            if asks_for_lines:
                coming = entry + LINES_AHEAD
                _ask_for_lines(rows, coming if coming < end else coming + skipped, lines, width)
            squares = _take_values(
                vector.load_like(rows.values, entry, no_values), scale, squares, own
            )
            sums = _add_group(lines, rows.terms, entry, own.values, width, sums)
            entry += GROUP
        prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
        if asks_for_lines and width > LANES:
            _ask_for_lines(rows, entry + LINES_AHEAD + skipped, lines, width)
        last_values = load_first(rows.values, entry, end - entry, no_values)
        squares = _take_values(last_values, scale, squares, own)
        vector.store(own.terms, 0, load_first(rows.terms, entry, end - entry, no_terms))
        even, odd, even_tail, odd_tail = _add_group(lines, own.terms, 0, own.values, width, sums)
        vector.store(own.dots, lane * FEW_CENTERS, even + odd)
        if vector.lanes_in(zeros) < width:
            vector.store(own.dots, lane * FEW_CENTERS + LANES, even_tail + odd_tail)
        vector.store(own.squares, lane * LANES, squares)


@inlined
def _find_dots(rows: SparseRows, part: Part, table: TermTable, k: int, own: FewScratch) -> None:
    """Fill `lower` with some rows' dot products with k centers, by the least vector for k."""
    zeros = vector.splat(np.float32(0))
    if k <= LANES // 2:
        _sum_rows(
            rows, part, table, vector.zeros_like(vector.load_half(own.dots, 0)), LANES // 2, own
        )
    elif k <= LANES:
        _sum_rows(rows, part, table, zeros, LANES, own)
    elif k <= LANES * 3 // 2 and not HAS_AVX512:
        _sum_rows(rows, part, table, zeros, 2 * LANES, own)
    elif k <= 2 * LANES:
        _sum_rows(rows, part, table, vector.wider(zeros), 2 * LANES, own)
    else:
        _sum_rows(rows, part, table, vector.wider(vector.wider(zeros)), 4 * LANES, own)
    for j in range(0, k, LANES):
        vector.transpose(own.dots, own.starts, 0, j, own.lower, j * LANES, LANES, k - j)


@inlined
def _judge(
    own: FewScratch, k: int, share: float, step: float, noise: float
) -> tuple[Any, Any, int]:
    """Fill `lower`. Return the rows' leaders, their upper bounds, and a mask of those in doubt."""
    vector.store(own.values, 0, vector.summed_lanes(own.squares, 0))
    vector.store(own.values, GROUP, vector.summed_lanes(own.squares, GROUP * LANES))
    squares = vector.load(own.values, 0)
    counts = vector.load(own.counts, 0)
    slack = (counts + 32) * ROUNDING
    slack = (
        vector.multiply_add(slack, slack + slack, slack) * 2
    )  # the second half is for |x|^2 itself
    length = vector.root(squares) * (slack + 1)
    common = vector.multiply_add(
        length * vector.root(counts), step, vector.multiply_add(slack, squares, noise)
    )
    labels = vector.splat(np.int32(0))
    best = second = upper = vector.splat(FAR)
    for j in range(k):
        products = vector.load(own.lower, j * LANES) * vector.get(
            own.centers, FACTORS * FEW_CENTERS + j
        )
        square = vector.get(own.centers, SQUARES * FEW_CENTERS + j)
        spread = vector.get(own.centers, SPREADS * FEW_CENTERS + j)
        error = vector.multiply_add(length, spread, vector.multiply_add(slack, square, common))
        error = vector.multiply_add(vector.magnitude(products), share, error)
        lower = products + square - error
        vector.store(own.lower, j * LANES, lower)
        labels = vector.where_at_most(lower, best, j, labels)
        upper = vector.where_at_most(lower, best, lower + error + error, upper)
        second = vector.minimum(vector.maximum(lower, best), second)
        best = vector.minimum(lower, best)
    return labels, upper, vector.at_most(second, upper)


@inlined
def _list_open(
    rows: SparseRows,
    labels: Array,
    bounds: Bounds,
    scale: float,
    span: tuple[int, int],
    own: FewScratch,
) -> int:
    """Fill `row` with the rows of a span whose labels may change, and return how many they are."""
    first, last = span
    if not bounds.upper.size:
        write_range(own.row, 0, first, last - first)
        return last - first
    count = 0
    for i in range(first, last):
        vector.store(own.row, count, i)
        count += not is_settled(bounds, rows, i, vector.get(labels, i), scale, own.terms)
    return count


@inlined
def _remember_all(
    bounds: Bounds, part: Part, found: Any, upper: Any, k: int, own: FewScratch
) -> None:
    """Store the bounds of some rows that `_judge` has seen, given their labels and upper bounds."""
    squares = vector.load(own.values, 0)
    slots = (k + LANES - 1) & -LANES
    for j in range(k):
        vector.store(own.lower, j * LANES, vector.load(own.lower, j * LANES) + squares)
    for j in range(0, k, LANES):
        vector.transpose(own.lower, own.lane_starts, 0, j * LANES, own.dots, j, FEW_CENTERS, LANES)
    upper += squares
    for lane in range(part.size):
        i = vector.get(own.row, part.first + lane)
        remember(
            bounds,
            i,
            vector.lane_of(found, lane),
            vector.lane_of(upper, lane),
            own.dots[lane, :slots],
        )


@inlined
def _take_centers(
    table: TermTable, k: int, rules: PassRules, own: FewScratch
) -> tuple[float, float]:
    """Fill `own.centers`. Return the noise of a score, and the greatest of the table's factors."""
    noise = load_centers(table, k, rules.noise, own.centers[SQUARES], own.centers[FACTORS])
    widest = 0.0
    for j in range(k):
        widest = vector.maximum(vector.get(table.factor, j), widest)
        own.centers[FACTORS, j] /= FLOAT16_UNIT
        spread = 2 * FLOAT16_ROUNDING * vector.root(own.centers[SQUARES, j])
        own.centers[SPREADS, j] = spread if rules.signed else 0.0
    return noise, widest


@inlined
def _recheck(
    rows: SparseRows, i: int, table: TermTable, k: int, lane: int, upper: float, own: FewScratch
) -> tuple[int, int]:
    """Return the nearest center of row i, which is in a lane, and the distances that it took."""
    calls = 0
    for j in range(k):
        vector.store(own.calls, calls, j)
        calls += (
            vector.get(own.lower, j * LANES + lane) <= upper
        )  # a branch would be hard to foresee
    label, _, measured = nearest_of(rows, i, table, own.calls, calls, own.shared, own.exacts)
    return label, measured


@inlined
def _write_labels(labels: Array, part: Part, found: Any, own: FewScratch) -> None:
    if not part.is_pruned:
        vector.store(labels, vector.get(own.row, part.first), found)
        return
    for lane in range(part.size):
        vector.store(labels, vector.get(own.row, part.first + lane), vector.lane_of(found, lane))


@kernel
def assign_few_centers(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    bounds: Bounds,
    rules: PassRules,
    clock: Array,
    own: FewScratch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center. The queue counts vectors of rows.

    `labels` can be written a vector past its end, and `bounds` has no notes of the terms. Returns
    the distances screened and rechecked, and whether this thread gave up. It does when it rechecks
    more than is tolerated, or one more for each row while the `clock` shows that the centers are
    the start.
    """
    k = clock.size - 1
    noise, widest = _take_centers(table, k, rules, own)
    share = 0.0 if rules.signed else FLOAT16_ROUNDING
    tolerated = rules.tolerated + (1 if vector.get(clock, 0) == 0 else 0)
    met = scanned = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim_rows(queue, LANES, labels.size)
        if first >= last:
            break
        end = vector.minimum(first + own.row.size - LANES, last)
        count = _list_open(rows, labels, bounds, table.scale, (first, end), own)
        is_pruned = count < end - first
        for r in range(count, count + LANES if is_pruned else 0):  # `_sum_rows` looks ahead
            vector.store(own.row, r, end - 1)
        for r in range(0, count, LANES):
            part = Part(r, vector.minimum(count - r, LANES), is_pruned)
            _find_dots(rows, part, table, k, own)
            found, upper, doubtful = _judge(own, k, share, FLOAT16_STEP * widest, noise)
            doubtful &= first_lanes(part.size)
            while doubtful:
                lane = vector.lowest_bit(doubtful)
                doubtful &= doubtful - 1
                i = vector.get(own.row, r + lane)
                label, measured = _recheck(
                    rows, i, table, k, lane, vector.lane_of(upper, lane), own
                )
                found = vector.with_lane(found, lane, label)
                rechecks += measured
            _write_labels(labels, part, found, own)
            if bounds.upper.size:
                _remember_all(bounds, part, found, upper, k, own)
        met += end - first
        scanned += count
        first = end
        if rechecks > tolerated * met + PATIENCE:
            return give_up(queue)
    return scanned * k, rechecks, False
