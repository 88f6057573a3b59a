"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number. The stand-ins are exact, but
rounding moves the estimate of a squared distance by up to slack(x) * (|x|^2 + |c|^2). A row's
*facts* are its |x|^2 and its slack.

A table's coarse screen is half as long to fetch. It is used only where no value is negative, so its
rounding moves x.c by a share of x.c itself, which in text is far less than |x| |c|.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import COARSE_UNIT, TermTable, list_end
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.distance import uncovered
from fleetmeans_kernels.rows import SparseRows, entries, prefetch_entry, prefetch_row, unit
from fleetmeans_kernels.screen import ROUNDING, TINY, Panels
from fleetmeans_kernels.vector import (
    differs,
    get,
    get_bits,
    get_wide,
    load,
    load_half,
    load_like,
    maximum,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    reinterpret,
    root,
    splat,
    store,
    zeros_like,
)

#: Entries by which the fetch of a line, of a list, and of the entries themselves, runs ahead.
AHEAD, LISTS_AHEAD, STREAM_AHEAD = 32, 12, 192
#: Float16 rounds by this share, and below its normal range by half of this much, in scaled units.
COARSE_ROUNDING, COARSE_STEP = 1.01 * 2.0**-11, 2.0**-24 / COARSE_UNIT
#: Between full updates a sparse center's |c|^2 is good to about 2^-48, which moves the reference
#: distance by up to 2^-24 of |c|.
REFERENCE_NOISE = 2.0**-22


class SparseScreen(NamedTuple):
    """Packed rows, shared by all threads, and one thread's scratch.

    A packed entry holds its term's place in the table and its scaled value. A row's common terms
    come first. The first `kept` rows are packed on first use, where their entries are in the
    matrix or, for a subset, would be; a later row is packed for each scan. A thread has room for
    two rows at `spare`.
    """

    starts: Array  # (kept + 1,) int64
    place: Array  # like `TermTable.start`
    value: Array  # float32
    common: Array  # (kept,) int32: how many of a row's terms are common, plus one once it is packed
    square: Array  # (kept,) float32: |x|^2
    spare: int
    factor: Array  # (slots,) float32: turns a dot product into at most -2 x.c
    blur: np.float32  # the share by which that may be too low
    grain: Array  # (1,) float32: how far a center's value may be off besides
    listed: Array  # int32: panels to scan
    dots: Array  # (slots,) float32: one row's dot products; stale outside its panels
    shared: Array  # (panels,) int64: masks of the centers that have a term of the row


@kernel
def load_table(
    screen: SparseScreen, table: TermTable, panels: Panels, k: int, noise: float
) -> None:
    """Bring the panels and the screen's factors up to date with the k centers of a table."""
    coarse, longest, widest = table.coarse.size > 0, 0.0, 0.0
    for j in range(k):
        factor = get(table.factor, j)
        square = get(table.square, j) * factor**2 * table.scale**2
        store(panels.square, j, square)
        store(
            screen.factor, j, -2 * factor * ((1 + COARSE_ROUNDING) / COARSE_UNIT if coarse else 1.0)
        )
        longest, widest = maximum(square, longest), maximum(factor, widest)
    store(screen.grain, 0, COARSE_STEP * widest * coarse)
    store(panels.noise, 0, noise + REFERENCE_NOISE * root(longest))
    for j in range(k):
        store(panels.error, j, get(panels.noise, 0))


@inlined
def sparse_slack(roundings: int) -> float:
    """Return the slack for so many roundings in the sums, and for those of the steps around them.

    Each moves the estimate by a share of |x|^2 or of 2 |x| |c|, so by less than that of the squares.
    """
    share = ROUNDING * (roundings + 32)
    return share * (1 + share)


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
    shift, square, scale = (
        (screen.spare if has_lists else at) - first,
        0.0,
        unit(rows, i) * table.scale,
    )
    for entry in range(first, last):
        prefetch_entry(rows, entry + STREAM_AHEAD)
        value = get_wide(rows.values, entry) * scale
        square += value * value
        store(screen.place, entry + shift, get(table.line, get(rows.terms, entry)))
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
        for at in range(0, 2 * LANES, LANES):
            prefetch(screen.place, get(screen.starts, i) + at)
            prefetch(screen.value, get(screen.starts, i) + at)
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
    coming = get(screen.place, at + AHEAD)
    prefetch(lines, coming + slots[0])
    if per_line(lines) == LANES:  # two coarse panels share a cache line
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
    screen: SparseScreen,
    rows: SparseRows,
    i: int,
    table: TermTable,
    first: int,
    last: int,
) -> tuple[np.float32, np.float32]:
    """Fill `dots` for row i and the panels `listed[first:last]`. Return its facts."""
    start, rare, end, square = _packed_row(screen, rows, i, table)
    for at in range(rare, minimum(rare + LISTS_AHEAD, end)):
        _prefetch_list(table, get(screen.place, at))
    if table.coarse.size:
        _sum_lines(screen, table.coarse, table.stride, (start, rare), first, last)
    else:
        _sum_lines(screen, table.screen, table.stride, (start, rare), first, last)
    _add_postings(screen, table, rare, end)
    slack = np.float32(sparse_slack(end - start))  # |x|^2 was summed in float64
    return square, slack + _grain_slack(screen, square, end - start) if table.coarse.size else slack


@inlined
def _grain_slack(screen: SparseScreen, square: np.float32, entries: int) -> np.float32:
    """Return the slack for 2 x.c moving by 2 grain sqrt(entries) |x|, and at most by 2 |x| |c|."""
    spread = root(np.float32(entries) / maximum(square, TINY))
    return minimum(spread * np.float32(2) * get(screen.grain, 0), 1)


@inlined
def sparse_bounds(screen: SparseScreen, panels: Panels, slot: int, facts: Any) -> Any:
    """Return a row's lower bounds for the panel at `slot`, after `sum_dots`."""
    square, slack = facts
    squares = (load(panels.square, slot) + square) * (np.float32(1) - slack)
    estimates = multiply_add(load(screen.dots, slot), load(screen.factor, slot), squares)
    return root(maximum(estimates, 0)) * panels.shrink - load(panels.error, slot)


@inlined
def upper_bound(
    screen: SparseScreen, panels: Panels, j: int, lower: np.float32, facts: Any
) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for center j."""
    square, slack = facts
    error, squares = get(panels.error, j), get(panels.square, j) + square
    least = (lower + error) * (lower + error)
    most = multiply_add(squares - least, screen.blur, multiply_add(slack + slack, squares, least))
    return (root(most) + error) * panels.grow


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
