"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number. The stand-ins are exact, but
rounding moves the estimate of a squared distance by up to slack(x) * (|x|^2 + |c|^2). A row's
*facts* are its |x|^2 and its slack.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import TermTable, list_end
from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.distance import uncovered
from fleetmeans_kernels.rows import SparseRows, entries, prefetch_row, unit
from fleetmeans_kernels.screen import ROUNDING, Panels
from fleetmeans_kernels.vector import (
    differs,
    get,
    get_wide,
    load,
    load_half,
    load_like,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    root,
    splat,
    store,
    zeros_like,
)

#: Entries by which the fetch of a line, of a list, and of the entries themselves runs ahead.
AHEAD, LISTS_AHEAD, STREAM_AHEAD = 24, 12, 192


class SparseScreen(NamedTuple):
    """Packed rows, shared by all threads, and one thread's scratch.

    A packed entry holds its term's place in the table and its scaled value. A row's common terms
    come first. The first `kept` rows are packed on first use, where their entries are in the
    matrix or, for a subset, would be; a later row is packed for each scan, at `spare`.
    """

    starts: Array  # (kept + 1,) int64
    place: Array  # like `TermTable.start`
    value: Array  # float32
    common: Array  # (kept,) int32: how many of a row's terms are common, plus one once it is packed
    square: Array  # (kept,) float32: |x|^2
    spare: int
    factor: Array  # (slots,) float32: -2 times the table's
    listed: Array  # int32: panels to scan
    dots: Array  # (slots,) float32: one row's dot products; stale outside its panels
    shared: Array  # (panels,) int64: masks of the centers that have a term of the row


@inlined
def sparse_slack(entries: int) -> float:
    """Return the slack for a row: |x|^2 and 2 x.c each round once for every entry."""
    share = 2 * ROUNDING * (entries + 16)
    return share * (1 + share)


@inlined
def _pack_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, at: int
) -> tuple[int, float]:
    """Pack a row from `at` on, without a branch. Return its common terms' count and |x|^2."""
    first, last = entries(rows, i)
    front, back, square, scale = at, at + last - first - 1, 0.0, unit(rows, i) * table.scale
    for entry in range(first, last):
        start = get(table.start, get(rows.terms, entry))
        value = get_wide(rows.values, entry) * scale
        square += value * value
        common = start < table.postings
        store(screen.place, front if common else back, start)
        store(screen.value, front if common else back, value)
        front, back = front + common, back - 1 + common
    return front - at, square


@inlined
def _packed_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, int, np.float32]:
    """Return where row i's packed entries start, turn rare and end, and its |x|^2."""
    first, last = entries(rows, i)
    kept = i < screen.common.size
    at = get(screen.starts, i) if kept else screen.spare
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
        for at in range(0, 2 * LANES, LANES):
            prefetch(screen.place, get(screen.starts, i) + at)
            prefetch(screen.value, get(screen.starts, i) + at)
    else:
        prefetch_row(rows, i)


@inlined
def _add_line(
    screen: SparseScreen, table: TermTable, at: int, slots: tuple[int, int], dots: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Add one packed entry's part to the dot products with two panels."""
    (slot0, slot1), (dot0, dot1) = slots, dots
    line, value = get(screen.place, at), get(screen.value, at)
    coming = get(screen.place, at + AHEAD)
    prefetch(table.screen, coming + slot0)
    prefetch(table.screen, coming + slot1)
    dot0 = multiply_add(load_like(table.screen, line + slot0, dot0), value, dot0)
    return dot0, multiply_add(load_like(table.screen, line + slot1, dot1), value, dot1)


@inlined
def _sum_two(
    screen: SparseScreen,
    table: TermTable,
    first: int,
    last: int,
    slots: tuple[int, int],
    like: tuple[Any, Any],
) -> None:
    """Write the common terms' part of `dots` from two slots on, for vectors as wide as `like`."""
    even = odd = zeros_like(like[0]), zeros_like(like[1])
    for at in range(first, last - 1, 2):  # two sums hide the latency of the additions
        prefetch(screen.place, at + STREAM_AHEAD)
        prefetch(screen.value, at + STREAM_AHEAD)
        even = _add_line(screen, table, at, slots, even)
        odd = _add_line(screen, table, at + 1, slots, odd)
    if (last - first) & 1:
        even = _add_line(screen, table, last - 1, slots, even)
    store(screen.dots, slots[0], even[0] + odd[0])
    store(screen.dots, slots[1], even[1] + odd[1])


@inlined
def _sum_four_panels(
    screen: SparseScreen,
    table: TermTable,
    first: int,
    last: int,
    slots: tuple[int, int],
    more: tuple[int, int],
) -> None:
    dots = others = splat(np.float32(0)), splat(np.float32(0))
    for at in range(first, last):
        dots = _add_line(screen, table, at, slots, dots)
        others = _add_line(screen, table, at, more, others)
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
def sum_dots(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, first: int, last: int
) -> tuple[np.float32, np.float32]:
    """Fill `dots` for row i and the panels `listed[first:last]`, and return the row's facts."""
    start, rare, end, square = _packed_row(screen, rows, i, table)
    for at in range(rare, minimum(rare + LISTS_AHEAD, end)):
        _prefetch_list(table, get(screen.place, at))
    half, whole = load_half(table.screen, 0), load(table.screen, 0)
    for at in range(first, last, 4):
        slots = _slots(screen, at, last)
        if at + 2 < last:
            _sum_four_panels(screen, table, start, rare, slots, _slots(screen, at + 2, last))
        elif slots[0] == slots[1]:
            second = slots[0] + LANES // 2 * (slots[0] + LANES // 2 < table.stride)
            _sum_two(screen, table, start, rare, (slots[0], second), (half, half))
        elif slots[1] + LANES // 2 >= table.stride:
            _sum_two(screen, table, start, rare, slots, (whole, half))
        else:
            _sum_two(screen, table, start, rare, slots, (whole, whole))
    _add_postings(screen, table, rare, end)
    return square, np.float32(sparse_slack(end - start))


@inlined
def sparse_bounds(screen: SparseScreen, panels: Panels, slot: int, facts: Any) -> Any:
    """Return a row's lower bounds for the panel at `slot`, after `sum_dots`."""
    square, slack = facts
    squares = (load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = multiply_add(load(screen.dots, slot), load(screen.factor, slot), squares)
    return root(maximum(estimates, 0)) * panels.shrink - load(panels.error, slot)


@inlined
def upper_bound(panels: Panels, j: int, lower: np.float32, facts: Any) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for center j."""
    square, slack = facts
    error, rounding = get(panels.error, j), slack * (get(panels.square, j) + square)
    reach = lower + error
    return (root(multiply_add(reach, reach, rounding + rounding)) + error) * panels.grow


@inlined
def estimate(screen: SparseScreen, panels: Panels, j: int, facts: Any) -> float:
    """Return a row's estimated squared distance to center j, in its own units."""
    product = get_wide(screen.dots, j) * get(screen.factor, j)
    return (product + get(panels.square, j) + facts[0]) / (panels.scale * panels.scale)


@inlined
def _mark_shared(screen: SparseScreen, rows: SparseRows, i: int, table: TermTable) -> float:
    """Fill `shared` for a row. Return the row's part of its distance to the others."""
    for panel in range(screen.shared.size):
        store(screen.shared, panel, 0)
    first, last = entries(rows, i)
    own = 0.0
    for entry in range(first, last):
        term, value = get(rows.terms, entry), get_wide(rows.values, entry)
        own = multiply_add(value, value, own)
        start = get(table.start, term)
        if start < table.postings:
            for panel in range(screen.shared.size):
                mask = differs(load(table.values, start + panel * LANES), 0)
                store(screen.shared, panel, get(screen.shared, panel) | mask)
        else:
            for place in range(start, list_end(table, table.owner, start)):
                j = get(table.owner, place - table.postings)
                store(screen.shared, j // LANES, get(screen.shared, j // LANES) | 1 << j % LANES)
    return own


@inlined
def drop_ties(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, finalists: Array, count: int
) -> int:
    """Keep one of the finalists that share no term with row i, and return how many are left.

    For those, the reference is a sum. At the start the centers are single documents of length one,
    and many rows tie with most.
    """
    own = _mark_shared(screen, rows, i, table)
    best, nearest, left = np.inf, -1, 0
    for at in range(count):
        j = get(finalists, at)
        if get(screen.shared, j >> LANE_BITS) >> (j & (LANES - 1)) & 1:
            store(finalists, left, j)
            left += 1
            continue
        exact = 2.0 if rows.units.size else own + uncovered(table, j, 0.0, 0.0)
        if exact < best:
            best, nearest = exact, j
    if nearest >= 0:
        store(finalists, left, nearest)
    return left + (nearest >= 0)
