"""The sparse screen's dot products: packing a row, and adding up its terms' lines and lists."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_slack
from fleetmeans_kernels.data.centers import TermTable, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, unit
from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES, LINE_HEAD, LISTS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import LANE_NUMBERS

#: Postings that are read at a time, and lines that are added at a time.
POSTINGS = LANES // 2
LINES = 4


@inlined
def _pack_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, float]:
    """List a row's common terms from the front of the scratch, and its rare ones from the back.

    Returns where the first end and the others start, and |x|^2. Zero lines follow the first.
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
        common = start < table.postings
        vector.store(screen.place, front if common else back, start)
        vector.store(screen.value, front if common else back, value)
        front += common
        back = back - 1 + common
    for at in range(front, front + 2 * LINES):
        vector.store(screen.place, at, 0)
        vector.store(screen.value, at, 0.0)
    return front, back + 1, square


@inlined
def _sum_short_lines(screen: SparseScreen, lines: Array, count: int, zeros: Any) -> None:
    """Write the common terms' part of `dots`, if a vector like `zeros` holds it."""
    even = odd = zeros  # two sums hide the latency of the additions
    for at in range(0, count, 2):
        even = vector.multiply_add(
            vector.load_like(lines, vector.get(screen.place, at), zeros),
            vector.get(screen.value, at),
            even,
        )
        odd = vector.multiply_add(
            vector.load_like(lines, vector.get(screen.place, at + 1), zeros),
            vector.get(screen.value, at + 1),
            odd,
        )
    vector.store(screen.dots, 0, even + odd)


@inlined
def _four(values: Array, at: int) -> tuple[Any, Any, Any, Any]:
    return (
        vector.get(values, at),
        vector.get(values, at + 1),
        vector.get(values, at + 2),
        vector.get(values, at + 3),
    )


@inlined
def _sum_long_lines(screen: SparseScreen, lines: Array, count: int, slots: int) -> None:
    """Do that for any number of slots. Memory gives whole lines fastest, so those are streamed."""
    zeros = vector.wider(vector.splat(np.float32(0)))
    dots = screen.dots
    for slot in range(0, slots, 2 * LANES):
        vector.store(dots, slot, zeros)
    for at in range(0, count, LINES):
        a, b, c, d = _four(screen.place, at)
        u, v, w, x = _four(screen.value, at)
        for ahead in _four(screen.place, at + LINES):
            for slot in range(0, vector.minimum(slots, LINE_HEAD), vector.per_line(lines)):
                vector.prefetch(lines, ahead + slot)
        for slot in range(0, slots, 2 * LANES):
            sums = vector.multiply_add(
                vector.load_like(lines, a + slot, zeros), u, vector.load_like(dots, slot, zeros)
            )
            sums = vector.multiply_add(vector.load_like(lines, b + slot, zeros), v, sums)
            sums = vector.multiply_add(vector.load_like(lines, c + slot, zeros), w, sums)
            vector.store(
                dots, slot, vector.multiply_add(vector.load_like(lines, d + slot, zeros), x, sums)
            )


@inlined
def _prefetch_head(table: TermTable, values: Array, start: int) -> None:
    vector.prefetch(table.owner, start - 1 - table.postings)
    vector.prefetch(values, start)


@inlined
def _prefetch_rest(table: TermTable, values: Array, start: int) -> None:
    """Ask for the rest of a list, whose head with its length has come."""
    end = list_end(table, table.owner, start)
    for place in range(end - 1, start, -vector.per_line(values)):
        vector.prefetch(table.owner, place - table.postings)
        vector.prefetch(values, place)


@inlined
def _add_lists(screen: SparseScreen, table: TermTable, values: Array, first: int) -> None:
    """Add the rare terms' part of `dots`."""
    last = screen.value.size
    lanes = vector.load_half(LANE_NUMBERS, 0)
    zeros = vector.convert(vector.zeros_like(lanes), np.float32)
    for at in range(first, last):
        if at + LISTS_AHEAD < last:
            _prefetch_rest(table, values, vector.get(screen.place, at + LISTS_AHEAD))
        if at + 2 * LISTS_AHEAD < last:
            _prefetch_head(table, values, vector.get(screen.place, at + 2 * LISTS_AHEAD))
        start = vector.get(screen.place, at)
        value = vector.get(screen.value, at)
        end = list_end(table, table.owner, start)
        for place in range(start, end, POSTINGS):  # lanes past the end add zeros
            owners = vector.convert(vector.load_half(table.owner, place - table.postings), np.int32)
            owners = vector.where_at_most(lanes, end - place - 1, owners, lanes)
            products = vector.first_of(vector.load_like(values, place, zeros) * value, end - place)
            for lane in range(POSTINGS):
                j = vector.lane_of(owners, lane)
                vector.store(
                    screen.dots, j, vector.get(screen.dots, j) + vector.lane_of(products, lane)
                )


@inlined
def _sum_terms(
    screen: SparseScreen, table: TermTable, values: Array, common: int, rare: int, slots: int
) -> None:
    for at in range(rare, vector.minimum(rare + 2 * LISTS_AHEAD, screen.value.size)):
        _prefetch_head(table, values, vector.get(screen.place, at))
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
        _prefetch_rest(table, values, vector.get(screen.place, at))
    _add_lists(screen, table, values, rare)


@inlined
def sum_dots(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, slots: int
) -> tuple[np.float32, np.float32, np.float32]:
    """Fill `dots` for row i and the first so many slots. Return its facts."""
    common, rare, square = _pack_row(screen, rows, i, table)
    if HAS_FLOAT16 and table.float16.size:
        _sum_terms(screen, table, table.float16, common, rare, slots)
    else:
        _sum_terms(screen, table, table.screen, common, rare, slots)
    slack = sparse_slack(common + screen.value.size - rare)  # |x|^2 was summed in float64
    return np.float32(square), np.float32(slack), np.float32(vector.root(square))
