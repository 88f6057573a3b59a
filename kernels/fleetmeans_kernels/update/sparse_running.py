"""The mini-batch update of sparse centers (Sculley, 2010), which costs only the batch's entries.

A center is its stored values times its factor, and the weighted sum of its rows is those values
times its *worth*: its factor times its mass. A *pull* adds the rows of one batch to their centers.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length. `table.screen` is a float32 copy of `table.values` times `table.scale`.
`table.square` has each center's sum of squared values in two rows: HIGH is the float64 sum, and LOW
its rounding error. `add_product(high, low, a, b)` adds a * b to such a pair.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, find_posting, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row, unit, weight
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined_per_dtype
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product

#: How many entries ahead a pull prefetches the table's values.
OFFSETS_AHEAD = 24
#: How many rows ahead it prefetches the entries.
_BATCH_ROWS_AHEAD = 2
# The two lanes in which `_add_row` sums the squares of the new values and of the old ones.
_NEW = 0
_OLD = 1


class Undo(NamedTuple):
    """The values that a pull has written over, one for each entry of its rows.

    The caller zeroes `offset` before each pull, so it is zero for the rows not yet reached. No
    center has a value of its own at offset zero, which is in the shared line of zeros.
    """

    starts: Array  # (rows + 1,) int64: where each row's entries begin in the other two arrays
    offset: Array  # int64: in `TermTable.values`, or zero. Has OFFSETS_AHEAD to spare
    value: Array  # float64: what was there


@inlined_per_dtype
def _find_offsets(
    rows: SparseRows, i: int, table: TermTable, owner: Array, j: int, undo: Undo
) -> None:
    """Write to `undo.offset` where center j has each term of row i, and prefetch the first few.

    `owner` is `table.owner`, for the branch on its dtype.
    """
    first, last = entries(rows, i)
    at = vector.get(undo.starts, i)
    for entry in range(first, last):
        start = vector.get(table.start, vector.get(rows.terms, entry))
        if start < table.postings:
            offset = start + j
        else:
            offset, _ = find_posting(table, owner, start, j)
        vector.store(undo.offset, at + entry - first, offset)
        if entry - first < OFFSETS_AHEAD:
            vector.prefetch(table.values, offset)
            vector.prefetch(table.screen, offset)


@inlined_per_dtype
def _add_row(
    rows: SparseRows, values: Array, i: int, table: TermTable, j: int, undo: Undo, factor: float
) -> None:
    """Add `factor` times row i to center j's values, at the offsets that `undo` has for the row.

    It saves the old values in `undo`, and updates the screen and the center's sum of squares.
    `values` is `rows.values`, for the branch on its dtype.
    """
    first, last = entries(rows, i)
    start = vector.get(undo.starts, i)
    zeros = vector.zeros_like(vector.load_pair(table.square, 0))
    highs = zeros
    lows = zeros
    for at in range(last - first):
        coming = vector.get(undo.offset, start + at + OFFSETS_AHEAD)
        vector.prefetch(table.values, coming)
        vector.prefetch(table.screen, coming)
        offset = vector.get(undo.offset, start + at)
        old = vector.get(table.values, offset)
        new = old + vector.get_f64(values, first + at) * factor
        vector.store(undo.value, start + at, old)
        vector.store(table.values, offset, new)
        vector.store(table.screen, offset, new * table.scale)
        both = vector.with_lane(zeros + new, _OLD, old)
        highs, lows = add_product(highs, lows, both, both)
    low = table.square[LOW, j] + (vector.lane_of(lows, _NEW) - vector.lane_of(lows, _OLD))
    high, low = add_product(table.square[HIGH, j], low, vector.lane_of(highs, _NEW), 1.0)
    high, low = add_product(high, low, vector.lane_of(highs, _OLD), -1.0)
    high, low = add_product(high, 0.0, low, 1.0)  # so that the high part alone is the rounded sum
    table.square[HIGH, j] = high
    table.square[LOW, j] = low


@kernel
def pull_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    worth: Array,
    undo: Undo,
    peaks: Array,
) -> None:
    """Add weight * unit * row / `worth[j]` to the values of each row's center j, and fill `undo`.

    The unit is one over the row's length for the cosine, and else one. `worth`, (k,), is what a
    stored value is multiplied by to give the center's weighted sum. The table must have cells for
    the rows' terms. `peaks`, (k,), is raised to the center's sum of squares before each row is
    added, so it leaves out the sum after the last row.

    The queue counts panels of LANES centers, so that threads share few cache lines. A center takes
    its rows in order, so the number of threads changes no bit.
    """
    for first, last in claims(queue):
        for i in range(labels.size):
            j = vector.get(labels, i)
            if first <= j // LANES < last:
                prefetch_row(rows, vector.minimum(i + _BATCH_ROWS_AHEAD, labels.size - 1))
                vector.store(peaks, j, vector.maximum(table.square[HIGH, j], vector.get(peaks, j)))
                _find_offsets(rows, i, table, table.owner, j, undo)
                factor = weight(rows, i) / vector.get(worth, j) * unit(rows, i)
                _add_row(rows, rows.values, i, table, j, undo, factor)


@kernel
def undo_pull(undo: Undo, values: Array) -> None:
    """Write back what a pull has replaced, into a copy of the table's `values`.

    It goes backwards, so that a cell that was written twice gets its oldest value. The table
    itself, with its screen and its sums of squares, stays as the pull has left it.
    """
    count = vector.get(undo.starts, undo.starts.size - 1)
    for at in range(count - 1, -1, -1):
        if vector.get(undo.offset, at):
            vector.store(values, vector.get(undo.offset, at), vector.get(undo.value, at))


@kernel
def zero_centers(
    queue: Array, table: TermTable, terms: Array, flags: Array, centers: Array
) -> None:
    """Set the values and the screen of some centers to zero. The queue counts the table's `terms`.

    The centers are given twice: as (k,) `flags` for the lists, and by number for the lines.
    """
    for first, last in claims(queue):
        for at in range(first, last):
            start = vector.get(table.start, vector.get(terms, at))
            if start < table.postings:
                for j in centers:
                    vector.store(table.values, start + j, 0.0)
                    vector.store(table.screen, start + j, 0.0)
            else:
                for offset in range(start, list_end(table, table.owner, start)):
                    if vector.get(flags, vector.get(table.owner, offset - table.postings)):
                        vector.store(table.values, offset, 0.0)
                        vector.store(table.screen, offset, 0.0)
