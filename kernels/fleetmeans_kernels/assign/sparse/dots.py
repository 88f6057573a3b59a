"""The sparse screen's dot products: packing a row, and adding up its terms' lines and lists."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_slack
from fleetmeans_kernels.data.centers import TermTable, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, prefetch_row, unit
from fleetmeans_kernels.runtime.cpu import LANES, LINES_AHEAD, LISTS_AHEAD, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import (
    get,
    get_bits,
    get_f64,
    load_half,
    load_like,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    zeros_like,
)


@inlined
def _common_first(screen: SparseScreen, table: TermTable, size: int, at: int) -> int:
    """Copy the entries at `spare` to `at`, common ones first, without a branch. Count those."""
    front, back = at, at + size - 1
    for entry in range(screen.spare, screen.spare + size):
        start = get(screen.place, entry)
        common = start < table.postings
        store(screen.place, front if common else back, start)
        store(screen.value, front if common else back, get(screen.value, entry))
        front, back = front + common, back - 1 + common
    return front - at


@inlined
def _pack_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, at: int
) -> tuple[int, float]:
    """Pack a row from `at` on. Return its common terms' count and |x|^2."""
    (first, last), has_lists = entries(rows, i), table.screen.size > table.postings
    shift = (screen.spare if has_lists else at) - first
    square, scale = 0.0, unit(rows, i) * table.scale
    for entry in range(first, last):
        prefetch_entry(rows, entry + STREAM_AHEAD)
        value = get_f64(rows.values, entry) * scale
        square += value * value
        store(screen.place, entry + shift, get(table.start, get(rows.terms, entry)))
        store(screen.value, entry + shift, value)
    return _common_first(screen, table, last - first, at) if has_lists else last - first, square


@inlined
def _packed_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, int, np.float32]:
    """Return where row i's packed entries start, turn rare and end, and its |x|^2."""
    first, last = entries(rows, i)
    kept = i < screen.common.size
    at = get(screen.starts, i) if kept else screen.spare + last - first
    if kept and get(screen.common, i):
        common, square = get(screen.common, i) - 1, np.float64(get(screen.square, i))
    else:
        common, square = _pack_row(screen, rows, i, table, at)
        if kept:
            store(screen.common, i, common + 1)
            store(screen.square, i, square)
    return at, at + common, at + last - first, np.float32(square)


@inlined
def prefetch_packed(screen: SparseScreen, rows: SparseRows, i: int) -> None:
    """Ask for the start of row i, packed or not."""
    if i < screen.common.size:
        first = get(screen.starts, i)
        for at in range(first, minimum(get(screen.starts, i + 1), first + STREAM_AHEAD), LANES):
            prefetch(screen.place, at)
            prefetch(screen.value, at)
    else:
        prefetch_row(rows, i)


@inlined
def _add_line(
    lines: Array, line: int, value: np.float32, slots: tuple[int, int], dots: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Add a multiple of a line to the dot products with two panels."""
    dot0 = multiply_add(load_like(lines, line + slots[0], dots[0]), value, dots[0])
    return dot0, multiply_add(load_like(lines, line + slots[1], dots[1]), value, dots[1])


@inlined
def _add_entry(
    screen: SparseScreen, lines: Array, at: int, slots: tuple[int, int], dots: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Do that for a packed entry, and ask for a later one's line."""
    coming = get(screen.place, at + LINES_AHEAD)
    prefetch(lines, coming + slots[0])
    prefetch(lines, coming + slots[1])
    return _add_line(lines, get(screen.place, at), get(screen.value, at), slots, dots)


@inlined
def _sum_two(
    screen: SparseScreen,
    lines: Array,
    first: int,
    last: int,
    slots: tuple[int, int],
    like: tuple[Any, Any],
) -> None:
    """Write the common terms' part of `dots` from two slots on, for vectors as wide as `like`."""
    even = odd = zeros_like(like[0]), zeros_like(like[1])
    for at in range(first, last - 1, 2):  # two sums hide the latency of the additions
        even = _add_entry(screen, lines, at, slots, even)
        odd = _add_entry(screen, lines, at + 1, slots, odd)
    # An odd entry, or else the line of zeros.
    at, odd_one = maximum(last - 1, first), -((last - first) & 1)
    value = reinterpret(np.int32(get_bits(screen.value, at) & odd_one), np.float32)
    even = _add_line(lines, get(screen.place, at) & odd_one, value, slots, even)
    store(screen.dots, slots[0], even[0] + odd[0])
    store(screen.dots, slots[1], even[1] + odd[1])


@inlined
def _sum_four_panels(
    screen: SparseScreen,
    lines: Array,
    first: int,
    last: int,
    slots: tuple[int, int],
    more: tuple[int, int],
) -> None:
    dots = others = splat(np.float32(0)), splat(np.float32(0))
    for at in range(first, last):
        dots = _add_entry(screen, lines, at, slots, dots)
        others = _add_entry(screen, lines, at, more, others)
    store(screen.dots, slots[0], dots[0])
    store(screen.dots, slots[1], dots[1])
    store(screen.dots, more[0], others[0])
    store(screen.dots, more[1], others[1])


@inlined
def _prefetch_list(table: TermTable, start: int) -> None:
    prefetch(table.owner, start - 1 - table.postings)
    prefetch(table.owner, start + LANES - table.postings)
    prefetch(table.screen, start)
    prefetch(table.screen, start + LANES - 1)


@inlined
def _add_postings(screen: SparseScreen, table: TermTable, first: int, last: int) -> None:
    for at in range(first, last):
        if at + LISTS_AHEAD < last:
            _prefetch_list(table, get(screen.place, at + LISTS_AHEAD))
        start, value = get(screen.place, at), get(screen.value, at)
        for place in range(start, list_end(table, table.owner, start)):
            j = get(table.owner, place - table.postings)
            store(
                screen.dots, j, multiply_add(value, get(table.screen, place), get(screen.dots, j))
            )


@inlined
def _slots(screen: SparseScreen, at: int, last: int) -> tuple[int, int]:
    """Return the slots of two listed panels. One that is left over is named twice."""
    return get(screen.listed, at) * LANES, get(screen.listed, minimum(at + 1, last - 1)) * LANES


@inlined
def _sum_lines(
    screen: SparseScreen,
    lines: Array,
    stride: int,
    common: tuple[int, int],
    first: int,
    last: int,
) -> None:
    """Write the common entries' part of `dots`, for the panels `listed[first:last]`."""
    (start, end), half, whole = common, zeros_like(load_half(screen.dots, 0)), splat(np.float32(0))
    for at in range(first, last, 4):
        slots = _slots(screen, at, last)
        if at + 2 < last:
            _sum_four_panels(screen, lines, start, end, slots, _slots(screen, at + 2, last))
        elif slots[0] == slots[1]:
            second = slots[0] + LANES // 2 * (slots[0] + LANES // 2 < stride)
            _sum_two(screen, lines, start, end, (slots[0], second), (half, half))
        elif slots[1] + LANES // 2 >= stride:
            _sum_two(screen, lines, start, end, slots, (whole, half))
        else:
            _sum_two(screen, lines, start, end, slots, (whole, whole))


@inlined
def sum_dots(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, first: int, last: int
) -> tuple[np.float32, np.float32]:
    """Fill `dots` for row i and the panels `listed[first:last]`. Return its facts."""
    start, rare, end, square = _packed_row(screen, rows, i, table)
    for at in range(rare, minimum(rare + LISTS_AHEAD, end)):
        _prefetch_list(table, get(screen.place, at))
    _sum_lines(screen, table.screen, table.stride, (start, rare), first, last)
    _add_postings(screen, table, rare, end)
    return square, np.float32(sparse_slack(end - start))  # |x|^2 was summed in float64
