"""Assignment of sparse rows to few centers, by a table's float16 lines.

A row is read where it lies, and its dot products with all centers are one vector. Those of `LANES`
rows are then transposed, so that each row has a lane, and are compared for all these rows at once.
Long rows may be pruned by bounds, which would cost a short row more than they save. A row is *open*
if its bounds have not settled its label.

A *score* is |c|^2 - 2 x.c, in the screens' units: values times `table.scale`. Float16's rounding
moves x.c by a share of |x| |c| or, where no value is negative, of x.c itself. In text that is far
less. `_bound_scores` has the whole error.

Row t of `table.float16` is term t's line: the centers' scaled values times FLOAT16_UNIT, without
their `table.factor`. FAR stands for infinity, and the constants named AHEAD are prefetch distances.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.giving_up import has_too_many_rechecks
from fleetmeans_kernels.assign.sparse.bounds import Bounds, is_settled, store_bounds
from fleetmeans_kernels.assign.sparse.recheck import nearest_of
from fleetmeans_kernels.assign.sparse.screen import (
    FLOAT16_ROUNDING,
    FLOAT16_STEP,
    OTHER_ROUNDINGS,
    load_centers,
)
from fleetmeans_kernels.data.centers import FLOAT16_UNIT, TermTable
from fleetmeans_kernels.data.rows import (
    SparseRows,
    entries,
    load_first,
    prefetch_entry,
    prefetch_row,
    unit,
)
from fleetmeans_kernels.distance.margins import FAR, ROUNDING
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES, LINES_AHEAD, ROWS_AHEAD, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import give_up, row_claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes, write_range

#: The most centers.
FEW_CENTERS = 4 * LANES
#: Entries that are read together, as a *group*. Zeros fill a row's last group, to spare branches.
GROUP = LANES // 2
#: Values in all float16 lines up to which they stay in the cache without prefetching.
CACHED_LINES = 1 << 20
#: Extra rechecks for each row that are tolerated while the centers have not moved. A start is
#: made of single rows, with which many others tie.
START_RECHECKS = 1

# The rows of `FewScratch.centers`.
#: |c|^2.
SQUARES = 0
#: What turns a dot product with the float16 lines into -2 x.c.
FACTORS = 1
#: Float16's error in a score over |x|, if values may be negative. Otherwise zero.
SPREADS = 2
#: The number of rows.
CENTER_FIELDS = 3


class FewScratch(NamedTuple):
    """One thread's copy of what is known of the centers, and its scratch for LANES rows."""

    row: Array  # int64: the open rows of a batch, with room for LANES more
    centers: Array  # (CENTER_FIELDS, FEW_CENTERS) float32
    dots: Array  # (LANES, FEW_CENTERS) float32: each row's dot products
    dot_starts: Array  # (LANES,) int64: the offset of each row of `dots`
    #: (FEW_CENTERS, LANES) float32: `dots` transposed, and then lower bounds on the scores. It is
    #: FAR beyond the k centers.
    lower: Array
    lower_starts: Array  # (LANES,) int64: the offset of each of the first rows of `lower`
    squares: Array  # (LANES, LANES) float32: for each row, partial sums of its |x|^2
    counts: Array  # (LANES,) float32: how many entries each row has
    terms: Array  # (LANES,) int64: the terms of a row's last group
    values: Array  # (LANES,) float32: the scaled values of a group
    calls: Array  # (FEW_CENTERS,) int32: one row's close calls
    shared: Array  # (panels,) int64: scratch for `nearest_of`
    exacts: Array  # (FEW_CENTERS,) float64: scratch for `nearest_of`


class PassRules(NamedTuple):
    """What a pass must know of the screen's errors, and when it gives up."""

    signed: bool  # whether a value of a row or a center may be negative
    noise: float  # how far a reference distance may be off, in the screens' units
    tolerated: float  # the average rechecks for each row beyond which a thread gives up
    clock: Array  # the centers' clocks, (k + 1,), which are zero until the centers first move


class Margins(NamedTuple):
    """The parts of a score's error that are the same for all centers."""

    share: float  # times |2 x.c|; zero if values may be negative, where SPREADS is used instead
    step: float  # times |x| and the root of the row's entries: float16's absolute error
    noise: float  # the error of the reference and of the stored |c|^2


class Part(NamedTuple):
    """Up to LANES open rows that follow each other in `FewScratch.row`."""

    first: int  # the position of the first one there
    size: int
    is_pruned: bool  # whether there may be settled rows between them


class Leaders(NamedTuple):
    """What the screen has found for the rows of a part, each in its lane."""

    labels: Any  # int32: the center with the least lower bound
    upper: Any  # float32: an upper bound on that center's score
    doubtful: int  # a mask of the rows for which another center's lower bound is not above `upper`


# Dot products


@inlined
def _prefetch_lines(rows: SparseRows, entry: int, lines: Array, width: int) -> None:
    """Prefetch the lines for the group of entries from `entry` on, if the matrix has those."""
    if 0 <= entry <= rows.terms.size - GROUP:
        for at in range(GROUP):
            for half in range(0, width, 2 * LANES):
                vector.prefetch(lines, vector.get(rows.terms, entry + at) * width + half)


@inlined
def _add_group(lines: Array, terms: Array, first: int, values: Array, width: int, sums: Any) -> Any:
    """Return `sums` plus `values[at]` times the line of `terms[first + at]`, for a whole group.

    `sums` is two sums and their two *tails*. The two take turns, which hides the latency of an
    addition, unless one alone fills the registers. The tails are used if a sum is half as wide as a
    line: they take the next half vector of centers, and the rest of the line is not read.
    """
    sum_now, sum_next, tail_now, tail_next = sums
    for at in range(GROUP):
        offset = vector.get(terms, first + at) * width
        value = vector.get(values, at)
        sum_now = vector.multiply_add(vector.load_like(lines, offset, sum_now), value, sum_now)
        if vector.lanes_in(sum_now) < width:
            tail = vector.load_like(lines, offset + LANES, tail_now)
            tail_now = vector.multiply_add(tail, value, tail_now)
        if width <= 2 * LANES:
            sum_now, sum_next = sum_next, sum_now
            tail_now, tail_next = tail_next, tail_now
    return sum_now, sum_next, tail_now, tail_next


@inlined
def _scale_group(stored: Any, scale: float, squares: Any, out: Array) -> Any:
    """Write a group's `stored` values times `scale` to `out`. Return `squares` plus theirs."""
    values = vector.convert(stored * scale, np.float32)
    vector.store(out, 0, values)
    return vector.multiply_add(values, values, squares)


@inlined
def _sum_rows(
    rows: SparseRows, part: Part, table: TermTable, zeros: Any, width: int, scratch: FewScratch
) -> None:
    """Fill `dots`, `squares` and `counts` in the scratch for a part's rows.

    The sums are vectors like `zeros`. `width` is `table.float16.shape[1]`, as a constant that the
    compiler knows.
    """
    lines = table.float16
    values = scratch.values
    no_terms = vector.zeros_like(vector.load_half(scratch.terms, 0))  # a group of int64
    no_values = vector.zeros_like(vector.load_half(scratch.exacts, 0))  # of float64
    no_sums = vector.zeros_like(vector.load_half(scratch.dots, 0))  # of float32
    prefetches_lines = lines.size > CACHED_LINES
    for lane in range(part.size):
        position = part.first + lane
        i = vector.get(scratch.row, position)
        entry, end = entries(rows, i)
        vector.store(scratch.counts, lane, end - entry)
        scale = unit(rows, i) * table.scale
        skipped = 0  # the entries between this row and the next open one
        if part.is_pruned:
            next_entry, _ = entries(rows, vector.get(scratch.row, position + 1))
            skipped = next_entry - end
            prefetch_row(rows, vector.get(scratch.row, position + ROWS_AHEAD // 2))
        sums = zeros, zeros, no_sums, no_sums
        squares = no_sums
        while end - entry > GROUP:
            if not part.is_pruned:
                prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
            if prefetches_lines:
                coming = entry + LINES_AHEAD
                _prefetch_lines(rows, coming if coming < end else coming + skipped, lines, width)
            stored = vector.load_like(rows.values, entry, no_values)
            squares = _scale_group(stored, scale, squares, values)
            sums = _add_group(lines, rows.terms, entry, values, width, sums)
            entry += GROUP
        # The last group is filled up with zeros.
        prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
        if prefetches_lines and width > LANES:
            _prefetch_lines(rows, entry + LINES_AHEAD + skipped, lines, width)
        stored = load_first(rows.values, entry, end - entry, no_values)
        squares = _scale_group(stored, scale, squares, values)
        vector.store(scratch.terms, 0, load_first(rows.terms, entry, end - entry, no_terms))
        even, odd, even_tail, odd_tail = _add_group(lines, scratch.terms, 0, values, width, sums)
        vector.store(scratch.dots, lane * FEW_CENTERS, even + odd)
        if vector.lanes_in(zeros) < width:
            vector.store(scratch.dots, lane * FEW_CENTERS + LANES, even_tail + odd_tail)
        vector.store(scratch.squares, lane * LANES, squares)


@inlined
def _find_dots(rows: SparseRows, part: Part, table: TermTable, k: int, scratch: FewScratch) -> None:
    """Write to `scratch.lower[j, lane]` the dot product of center j with the part's row in a lane.

    Each branch is compiled for its own width of the sums: the least that holds k centers.
    """
    zeros = vector.splat(np.float32(0))
    if k <= LANES // 2:
        half_zeros = vector.zeros_like(vector.load_half(scratch.dots, 0))
        _sum_rows(rows, part, table, half_zeros, LANES // 2, scratch)
    elif k <= LANES:
        _sum_rows(rows, part, table, zeros, LANES, scratch)
    elif k <= LANES * 3 // 2 and not HAS_AVX512:
        _sum_rows(rows, part, table, zeros, 2 * LANES, scratch)
    elif k <= 2 * LANES:
        _sum_rows(rows, part, table, vector.wider(zeros), 2 * LANES, scratch)
    else:
        _sum_rows(rows, part, table, vector.wider(vector.wider(zeros)), 4 * LANES, scratch)
    for j in range(0, k, LANES):
        vector.transpose(
            scratch.dots, scratch.dot_starts, j, scratch.lower, j * LANES, LANES, k - j
        )


@inlined
def _row_squares(scratch: FewScratch) -> Any:
    """Return |x|^2 for the row in each lane.

    `summed_lanes` totals eight rows of `scratch.squares` at a time, and the two results are joined
    in `scratch.values`.
    """
    half = LANES // 2
    vector.store(scratch.values, 0, vector.summed_lanes(scratch.squares, 0))
    vector.store(scratch.values, half, vector.summed_lanes(scratch.squares, half * LANES))
    return vector.load(scratch.values, 0)


# From dot products to labels


@inlined
def _load_margins(table: TermTable, k: int, rules: PassRules, centers: Array) -> Margins:
    """Fill `centers`, which is `FewScratch.centers`, and return the other parts of the error.

    `load_centers` writes each center's scaled |c|^2 and -2 times its factor, and returns the
    `noise` margin. FLOAT16_ROUNDING is float16's relative error, and FLOAT16_STEP twice its
    absolute one.
    """
    noise = load_centers(table, k, rules.noise, centers[SQUARES], centers[FACTORS])
    greatest_factor = 0.0
    for j in range(k):
        greatest_factor = vector.maximum(vector.get(table.factor, j), greatest_factor)
        centers[FACTORS, j] /= FLOAT16_UNIT
        spread = 2 * FLOAT16_ROUNDING * vector.root(centers[SQUARES, j])
        centers[SPREADS, j] = spread if rules.signed else 0.0
    share = 0.0 if rules.signed else FLOAT16_ROUNDING
    return Margins(share, FLOAT16_STEP * greatest_factor, noise)


@inlined
def _bound_scores(scratch: FewScratch, k: int, squares: Any, margins: Margins) -> Leaders:
    """Turn the dot products in `scratch.lower` into lower bounds on the scores; find the leaders.

    `squares` is |x|^2 for the row in each lane. A score's error is at most

        slack (|x|^2 + |c|^2) + |x| (spread + step sqrt(entries)) + share |2 x.c| + noise.
    """
    counts = vector.load(scratch.counts, 0)
    rounding = (counts + OTHER_ROUNDINGS) * ROUNDING
    # That is float32's relative error for one rounding per entry and a few others. The slack is
    # more than twice as much, since |x|^2 too has been summed in float32 here.
    slack = vector.multiply_add(rounding, rounding + rounding, rounding) * 2
    length = vector.root(squares) * (slack + 1)
    row_error = vector.multiply_add(slack, squares, margins.noise)
    row_error = vector.multiply_add(length * vector.root(counts), margins.step, row_error)
    labels = vector.splat(np.int32(0))
    best = vector.splat(FAR)
    second = vector.splat(FAR)
    upper = vector.splat(FAR)
    for j in range(k):
        factor = vector.get(scratch.centers, FACTORS * FEW_CENTERS + j)
        square = vector.get(scratch.centers, SQUARES * FEW_CENTERS + j)
        spread = vector.get(scratch.centers, SPREADS * FEW_CENTERS + j)
        products = vector.load(scratch.lower, j * LANES) * factor  # -2 x.c
        error = vector.multiply_add(slack, square, row_error)
        error = vector.multiply_add(length, spread, error)
        error = vector.multiply_add(vector.magnitude(products), margins.share, error)
        lower = products + square - error
        vector.store(scratch.lower, j * LANES, lower)
        labels = vector.where_at_most(lower, best, j, labels)
        upper = vector.where_at_most(lower, best, lower + error + error, upper)
        second = vector.minimum(vector.maximum(lower, best), second)
        best = vector.minimum(lower, best)
    return Leaders(labels, upper, vector.at_most(second, upper))


@inlined
def _recheck_doubtful(
    rows: SparseRows, part: Part, table: TermTable, k: int, leaders: Leaders, scratch: FewScratch
) -> tuple[Any, int]:
    """Return the labels of a part's rows, and the rechecks that the doubtful ones have taken.

    The labels are a vector. `nearest_of` picks among a row's close calls by the reference.
    """
    labels = leaders.labels
    doubtful = leaders.doubtful & first_lanes(part.size)
    rechecks = 0
    while doubtful:
        lane = vector.lowest_bit(doubtful)
        doubtful &= doubtful - 1
        upper = vector.lane_of(leaders.upper, lane)
        count = 0
        for j in range(k):
            vector.store(scratch.calls, count, j)
            count += vector.get(scratch.lower, j * LANES + lane) <= upper  # saves a branch
        i = vector.get(scratch.row, part.first + lane)
        label, _, measured = nearest_of(
            rows, i, table, scratch.calls, count, scratch.shared, scratch.exacts
        )
        labels = vector.with_lane(labels, lane, label)
        rechecks += measured
    return labels, rechecks


@inlined
def _write_labels(labels: Array, part: Part, found: Any, row: Array) -> None:
    """Write the vector `found` to the labels of a part's rows. `row` is `FewScratch.row`."""
    if not part.is_pruned:
        vector.store(labels, vector.get(row, part.first), found)
        return
    for lane in range(part.size):
        vector.store(labels, vector.get(row, part.first + lane), vector.lane_of(found, lane))


# Bounds between passes


@inlined
def _list_open(
    rows: SparseRows,
    labels: Array,
    bounds: Bounds,
    scale: float,
    first: int,
    last: int,
    scratch: FewScratch,
) -> int:
    """Write to `scratch.row` the open rows from `first` up to `last`, and return their number.

    `is_settled` also loosens each row's bounds for this pass. Without bounds, all rows are open.
    """
    if not bounds.upper.size:
        write_range(scratch.row, 0, first, last - first)
        return last - first
    count = 0
    for i in range(first, last):
        # These bounds have no notes, so `is_settled` does not touch the scratch that it is given.
        settled = is_settled(bounds, rows, i, vector.get(labels, i), scale, scratch.terms)
        vector.store(scratch.row, count, i)
        count += not settled  # saves a branch
    if count < last - first:  # `_sum_rows` prefetches for the rows after a part
        for position in range(count, count + LANES):
            vector.store(scratch.row, position, last - 1)
    return count


@inlined
def _store_part_bounds(
    bounds: Bounds, part: Part, k: int, found: Any, upper: Any, squares: Any, scratch: FewScratch
) -> None:
    """Store the bounds of a part's rows, after `_bound_scores`. It overwrites `scratch.dots`.

    `found`, `upper` and `squares` are the rows' labels, upper bounds on their scores, and |x|^2.
    Adding |x|^2 turns a bound on a score into a bound on a squared distance.
    """
    lower = scratch.lower
    for j in range(k):
        vector.store(lower, j * LANES, vector.load(lower, j * LANES) + squares)
    for j in range(0, k, LANES):
        vector.transpose(
            lower, scratch.lower_starts, j * LANES, scratch.dots, j, FEW_CENTERS, LANES
        )
    upper += squares
    slots = (k + LANES - 1) & -LANES  # k, rounded up to whole panels
    for lane in range(part.size):
        i = vector.get(scratch.row, part.first + lane)
        label = vector.lane_of(found, lane)
        store_bounds(bounds, i, label, vector.lane_of(upper, lane), scratch.dots[lane, :slots])


@kernel
def assign_few_centers(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    bounds: Bounds,
    rules: PassRules,
    scratch: FewScratch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center, and keep its bounds true if it has any.

    The queue counts vectors of LANES rows. `labels` is (n,) int32 and can be written a vector past
    its end. `bounds.changes` must hold no notes. Returns the distances screened and rechecked, and
    whether this thread gave up. `bounds.upper` is empty if there are no bounds. After giving up,
    the labels are incomplete.
    """
    k = rules.clock.size - 1
    margins = _load_margins(table, k, rules, scratch.centers)
    tolerated = rules.tolerated
    if vector.get(rules.clock, 0) == 0:
        tolerated += START_RECHECKS
    batch_rows = scratch.row.size - LANES
    labeled = 0
    scanned = 0
    rechecks = 0
    for first, last in row_claims(queue, LANES, labels.size):
        while first < last and not stopped(queue):
            end = vector.minimum(first + batch_rows, last)
            count = _list_open(rows, labels, bounds, table.scale, first, end, scratch)
            is_pruned = count < end - first
            for position in range(0, count, LANES):
                part = Part(position, vector.minimum(count - position, LANES), is_pruned)
                _find_dots(rows, part, table, k, scratch)
                squares = _row_squares(scratch)
                leaders = _bound_scores(scratch, k, squares, margins)
                found, measured = _recheck_doubtful(rows, part, table, k, leaders, scratch)
                rechecks += measured
                _write_labels(labels, part, found, scratch.row)
                if bounds.upper.size:
                    _store_part_bounds(bounds, part, k, found, leaders.upper, squares, scratch)
            labeled += end - first
            scanned += count
            first = end
            if has_too_many_rechecks(rechecks, labeled, tolerated):
                return give_up(queue)
    return scanned * k, rechecks, False
