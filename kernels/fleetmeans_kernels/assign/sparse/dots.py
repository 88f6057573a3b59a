"""The sparse screen's dot products: packing a row, and adding up its terms' lines and lists."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_slack
from fleetmeans_kernels.data.centers import TermTable, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, unit
from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES, LINE_HEAD, LISTS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.masks import LANE_NUMBERS
from fleetmeans_kernels.simd.vector import (
    convert,
    first_of,
    get,
    get_f64,
    holds_float32,
    lane_of,
    load_half,
    load_like,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    root,
    splat,
    store,
    where_at_most,
    wider,
    zeros_like,
)

#: Postings that are read at a time, and lines that are added at a time.
POSTINGS, LINES = LANES // 2, 4


@inlined
def _pack_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, float]:
    """List a row's common terms from the front of the scratch, and its rare ones from the back.

    Returns where the first end and the others start, and |x|^2. Zero lines follow the first.
    """
    (first, last), square, scale = entries(rows, i), 0.0, unit(rows, i) * table.scale
    front, back = 0, screen.value.size - 1
    for entry in range(first, last):
        value, start = get_f64(rows.values, entry) * scale, get(table.start, get(rows.terms, entry))
        square, common = square + value * value, start < table.postings
        store(screen.place, front if common else back, start)
        store(screen.value, front if common else back, value)
        front, back = front + common, back - 1 + common
    for at in range(front, front + 2 * LINES):
        store(screen.place, at, 0)
        store(screen.value, at, 0.0)
    return front, back + 1, square


@inlined
def _sum_short_lines(screen: SparseScreen, lines: Array, count: int, zeros: Any) -> None:
    """Write the common terms' part of `dots`, if a vector like `zeros` holds it."""
    even = odd = zeros  # two sums hide the latency of the additions
    for at in range(0, count, 2):
        even = multiply_add(
            load_like(lines, get(screen.place, at), zeros), get(screen.value, at), even
        )
        odd = multiply_add(
            load_like(lines, get(screen.place, at + 1), zeros), get(screen.value, at + 1), odd
        )
    store(screen.dots, 0, even + odd)


@inlined
def _four(values: Array, at: int) -> tuple[Any, Any, Any, Any]:
    return get(values, at), get(values, at + 1), get(values, at + 2), get(values, at + 3)


@inlined
def _sum_long_lines(screen: SparseScreen, lines: Array, count: int, slots: int) -> None:
    """Do that for any number of slots. Memory gives whole lines fastest, so those are streamed."""
    zeros, dots = wider(splat(np.float32(0))), screen.dots
    for slot in range(0, slots, 2 * LANES):
        store(dots, slot, zeros)
    for at in range(0, count, LINES):
        (a, b, c, d), (u, v, w, x) = _four(screen.place, at), _four(screen.value, at)
        for ahead in _four(screen.place, at + LINES):
            for slot in range(0, minimum(slots, LINE_HEAD), per_line(lines)):
                prefetch(lines, ahead + slot)
        for slot in range(0, slots, 2 * LANES):
            sums = multiply_add(load_like(lines, a + slot, zeros), u, load_like(dots, slot, zeros))
            sums = multiply_add(load_like(lines, b + slot, zeros), v, sums)
            sums = multiply_add(load_like(lines, c + slot, zeros), w, sums)
            store(dots, slot, multiply_add(load_like(lines, d + slot, zeros), x, sums))


@inlined
def _prefetch_head(table: TermTable, values: Array, start: int) -> None:
    prefetch(table.owner, start - 1 - table.postings)
    prefetch(values, start)


@inlined
def _prefetch_rest(table: TermTable, values: Array, start: int) -> None:
    """Ask for the rest of a list, whose head with its length has come."""
    end = list_end(table, table.owner, start)
    for place in range(end - 1, start, -per_line(values)):
        prefetch(table.owner, place - table.postings)
        prefetch(values, place)


@inlined
def _add_lists(screen: SparseScreen, table: TermTable, values: Array, first: int) -> None:
    """Add the rare terms' part of `dots`."""
    last, lanes = screen.value.size, load_half(LANE_NUMBERS, 0)
    zeros = convert(zeros_like(lanes), np.float32)
    for at in range(first, last):
        if at + LISTS_AHEAD < last:
            _prefetch_rest(table, values, get(screen.place, at + LISTS_AHEAD))
        if at + 2 * LISTS_AHEAD < last:
            _prefetch_head(table, values, get(screen.place, at + 2 * LISTS_AHEAD))
        start, value = get(screen.place, at), get(screen.value, at)
        end = list_end(table, table.owner, start)
        for place in range(start, end, POSTINGS):  # lanes past the end add zeros
            owners = convert(load_half(table.owner, place - table.postings), np.int32)
            owners = where_at_most(lanes, end - place - 1, owners, lanes)
            products = first_of(load_like(values, place, zeros) * value, end - place)
            for lane in range(POSTINGS):
                j = lane_of(owners, lane)
                store(screen.dots, j, get(screen.dots, j) + lane_of(products, lane))


@inlined
def _sum_terms(
    screen: SparseScreen, table: TermTable, values: Array, common: int, rare: int, slots: int
) -> None:
    for at in range(rare, minimum(rare + 2 * LISTS_AHEAD, screen.value.size)):
        _prefetch_head(table, values, get(screen.place, at))
    zeros = splat(np.float32(0))
    if not holds_float32(values) or table.stride > 4 * LANES:
        _sum_long_lines(screen, values, common, slots)
    elif table.stride > 2 * LANES:
        _sum_short_lines(screen, values, common, wider(wider(zeros)))
    elif table.stride > LANES:
        _sum_short_lines(screen, values, common, wider(zeros))
    else:
        _sum_short_lines(screen, values, common, zeros)
    for at in range(rare, minimum(rare + LISTS_AHEAD, screen.value.size)):
        _prefetch_rest(table, values, get(screen.place, at))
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
    return np.float32(square), np.float32(slack), np.float32(root(square))
