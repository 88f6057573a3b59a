"""The sparse screen's dot products: packing a row, and adding up its terms' lines and lists.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length. The line at offset zero is all zeros. The `screen` argument is one thread's
scratch, and the constants named AHEAD and LINE_HEAD only tune prefetching.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_slack
from fleetmeans_kernels.data.centers import TermTable, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, unit
from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES, LINE_HEAD, LISTS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import LANE_NUMBERS

#: Postings that are read at a time.
POSTINGS = LANES // 2
#: Long lines that are added at a time.
LINES = 4


@inlined
def _pack_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, float]:
    """Write the start and the scaled value of each term of row i to the screen's scratch.

    In `screen.start` and `screen.value`, terms with lines go to the front, and terms with posting
    lists to the back. Returns where the front ends, where the back begins, and the scaled |x|^2.
    The front is padded with the line of zeros, since the sums read several terms at a time.
    """
    first, last = entries(rows, i)
    square = 0.0
    scale = unit(rows, i) * table.scale
    front = 0
    back = screen.value.size - 1
    for entry in range(first, last):
        value = vector.get_f64(rows.values, entry) * scale
        start = vector.get(table.start, vector.get(rows.terms, entry))
        square = square + value * value
        has_line = start < table.postings
        vector.store(screen.start, front if has_line else back, start)
        vector.store(screen.value, front if has_line else back, value)
        front += has_line  # a branch here would be hard to predict
        back = back - 1 + has_line
    for at in range(front, front + 2 * LINES):
        vector.store(screen.start, at, 0)
        vector.store(screen.value, at, 0.0)
    return front, back + 1, square


@inlined
def _sum_short_lines(screen: SparseScreen, lines: Array, count: int, zeros: Any) -> None:
    """Write to `screen.dots` the sum of value * line for the row's first `count` terms.

    A whole line must fit in one vector like `zeros`.
    """
    even = zeros  # two sums hide the latency of the additions
    odd = zeros
    for at in range(0, count, 2):
        even = vector.multiply_add(
            vector.load_like(lines, vector.get(screen.start, at), zeros),
            vector.get(screen.value, at),
            even,
        )
        odd = vector.multiply_add(
            vector.load_like(lines, vector.get(screen.start, at + 1), zeros),
            vector.get(screen.value, at + 1),
            odd,
        )
    vector.store(screen.dots, 0, even + odd)


@inlined
def _four(values: Array, at: int) -> tuple[Any, Any, Any, Any]:
    """Return four elements from `values[at]` on."""
    return (
        vector.get(values, at),
        vector.get(values, at + 1),
        vector.get(values, at + 2),
        vector.get(values, at + 3),
    )


@inlined
def _sum_long_lines(screen: SparseScreen, lines: Array, count: int, slots: int) -> None:
    """Write to `screen.dots[:slots]` the sum of value * line for the row's first `count` terms.

    Memory delivers whole lines fastest, so it adds LINES of them at a time from end to end.
    """
    zeros = vector.wider(vector.splat(np.float32(0)))
    dots = screen.dots
    for slot in range(0, slots, 2 * LANES):
        vector.store(dots, slot, zeros)
    for at in range(0, count, LINES):
        start_a, start_b, start_c, start_d = _four(screen.start, at)
        a, b, c, d = _four(screen.value, at)
        for ahead in _four(screen.start, at + LINES):
            for slot in range(0, vector.minimum(slots, LINE_HEAD), vector.per_line(lines)):
                vector.prefetch(lines, ahead + slot)
        for slot in range(0, slots, 2 * LANES):
            sums = vector.load_like(dots, slot, zeros)
            sums = vector.multiply_add(vector.load_like(lines, start_a + slot, zeros), a, sums)
            sums = vector.multiply_add(vector.load_like(lines, start_b + slot, zeros), b, sums)
            sums = vector.multiply_add(vector.load_like(lines, start_c + slot, zeros), c, sums)
            sums = vector.multiply_add(vector.load_like(lines, start_d + slot, zeros), d, sums)
            vector.store(dots, slot, sums)


@inlined
def _prefetch_head(table: TermTable, values: Array, start: int) -> None:
    """Prefetch the length and the first postings of the list at `start`."""
    vector.prefetch(table.owner, start - 1 - table.postings)
    vector.prefetch(values, start)


@inlined
def _prefetch_rest(table: TermTable, values: Array, start: int) -> None:
    """Prefetch the rest of the list at `start`. This reads its length, so it comes second."""
    end = list_end(table, table.owner, start)
    for offset in range(end - 1, start, -vector.per_line(values)):
        vector.prefetch(table.owner, offset - table.postings)
        vector.prefetch(values, offset)


@inlined
def _add_lists(screen: SparseScreen, table: TermTable, values: Array, first: int) -> None:
    """Add to `screen.dots` value * posting for the row's terms from position `first` to the end."""
    last = screen.value.size
    lanes = vector.load_half(LANE_NUMBERS, 0)
    zeros = vector.convert(vector.zeros_like(lanes), np.float32)
    for at in range(first, last):
        if at + LISTS_AHEAD < last:
            _prefetch_rest(table, values, vector.get(screen.start, at + LISTS_AHEAD))
        if at + 2 * LISTS_AHEAD < last:
            _prefetch_head(table, values, vector.get(screen.start, at + 2 * LISTS_AHEAD))
        start = vector.get(screen.start, at)
        value = vector.get(screen.value, at)
        end = list_end(table, table.owner, start)
        for offset in range(start, end, POSTINGS):  # lanes past the end add zeros
            owners = vector.convert(
                vector.load_half(table.owner, offset - table.postings), np.int32
            )
            # A lane past the end takes its own number for an owner, which is a safe index.
            owners = vector.where_at_most(lanes, end - offset - 1, owners, lanes)
            products = vector.first_of(
                vector.load_like(values, offset, zeros) * value, end - offset
            )
            for lane in range(POSTINGS):
                j = vector.lane_of(owners, lane)
                vector.store(
                    screen.dots, j, vector.get(screen.dots, j) + vector.lane_of(products, lane)
                )


@inlined
def _sum_terms(
    screen: SparseScreen, table: TermTable, values: Array, common: int, rare: int, slots: int
) -> None:
    """Fill `screen.dots` for a packed row, from the table's float32 or float16 `values`.

    The row's terms before position `common` have lines, and those from `rare` on have lists.
    Float32 lines of up to four vectors are summed in registers, and all others in memory.
    """
    for at in range(rare, vector.minimum(rare + 2 * LISTS_AHEAD, screen.value.size)):
        _prefetch_head(table, values, vector.get(screen.start, at))
    zeros = vector.splat(np.float32(0))
    if not vector.holds_float32(values) or table.stride > 4 * LANES:
        _sum_long_lines(screen, values, common, slots)
    elif table.stride > 2 * LANES:
        _sum_short_lines(screen, values, common, vector.wider(vector.wider(zeros)))
    elif table.stride > LANES:
        _sum_short_lines(screen, values, common, vector.wider(zeros))
    else:
        _sum_short_lines(screen, values, common, zeros)
    for at in range(rare, vector.minimum(rare + LISTS_AHEAD, screen.value.size)):
        _prefetch_rest(table, values, vector.get(screen.start, at))
    _add_lists(screen, table, values, rare)


@inlined
def sum_dots(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, slots: int
) -> tuple[np.float32, np.float32, np.float32]:
    """Write to `screen.dots[:slots]` the dot products of the scaled row i with each center.

    They use the table's scaled copy of its values, which lacks the centers' factors:
    `table.float16` if there is one, and else the float32 `table.screen`. Returns the row's *sizes*:
    |x|^2, the *slack*, and |x|. Float32's error in a squared distance is at most the slack times
    (|x|^2 + |c|^2).
    """
    common, rare, square = _pack_row(screen, rows, i, table)
    if HAS_FLOAT16 and table.float16.size:
        _sum_terms(screen, table, table.float16, common, rare, slots)
    else:
        _sum_terms(screen, table, table.screen, common, rare, slots)
    slack = sparse_slack(common + screen.value.size - rare)  # |x|^2 was summed in float64
    return np.float32(square), np.float32(slack), np.float32(vector.root(square))
