"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import TermTable, list_end
from fleetmeans_kernels.compiler import Array, implements, inlined
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.distance import uncovered
from fleetmeans_kernels.rows import SparseRows, entries, unit
from fleetmeans_kernels.screen import (
    ROUNDING,
    TINY,
    Batch,
    Panels,
    drop_ties,
    screen_batch,
    slot_of,
)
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
)

#: Entries by which the fetch of a line, or of a list, runs ahead.
AHEAD, LISTS_AHEAD = 24, 12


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
    factor: Array  # (slots,) float32: the table's
    dots: Array  # (slots,) float32: one row's dot products; stale outside its pairs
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
    screen: SparseScreen, rows: SparseRows, table: TermTable, batch: Batch, r: int
) -> tuple[int, int, int]:
    """Take up row r. Return where its packed entries start, turn rare and end."""
    i = get(batch.row, r)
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
    store(batch.square, r, square)
    store(batch.error, r, TINY)
    store(batch.slack, r, sparse_slack(last - first))
    return at, at + common, at + last - first


@inlined
def _sum_lines(
    screen: SparseScreen,
    table: TermTable,
    first: int,
    last: int,
    slot0: int,
    slot1: int,
    zeros: Any,
) -> None:
    """Write the common terms' part of `dots` for two panels, the second as wide as `zeros`."""
    dot0, dot1 = splat(np.float32(0)), zeros
    for at in range(first, last):
        line, value = get(screen.place, at), get(screen.value, at)
        coming = get(screen.place, at + AHEAD)
        prefetch(table.screen, coming + slot0)
        prefetch(table.screen, coming + slot1 + LANES // 4 - 1)
        dot0 = multiply_add(load(table.screen, line + slot0), value, dot0)
        dot1 = multiply_add(load_like(table.screen, line + slot1, zeros), value, dot1)
    store(screen.dots, slot0, dot0)
    store(screen.dots, slot1, dot1)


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


@implements(screen_batch, SparseScreen)
def _screen_batch(
    screen: SparseScreen,
    rows: SparseRows,
    table: TermTable,
    panels: Panels,
    batch: Batch,
    count: int,
) -> None:
    for r in range(count):
        coming = get(batch.row, minimum(r + 2, count - 1))
        if coming < screen.common.size:
            for at in range(get(screen.starts, coming), get(screen.starts, coming + 1), LANES):
                prefetch(screen.place, at)
                prefetch(screen.value, at)
        first, rare, end = _packed_row(screen, rows, table, batch, r)
        for at in range(rare, minimum(rare + LISTS_AHEAD, end)):
            _prefetch_list(table, get(screen.place, at))
        pairs = range(get(batch.start, r), get(batch.start, r + 1))
        # Two panels at a time hide the latency of the additions. An odd one out is done twice.
        for pair0 in range(pairs.start, pairs.stop, 2):
            pair1 = minimum(pair0 + 1, pairs.stop - 1)
            slot0, slot1 = get(batch.panel, pair0) * LANES, get(batch.panel, pair1) * LANES
            if slot1 == slot0 or slot1 + LANES // 2 >= table.stride:  # half a panel will do
                _sum_lines(screen, table, first, rare, slot0, slot1, load_half(table.screen, 0))
            else:
                _sum_lines(screen, table, first, rare, slot0, slot1, load(table.screen, 0))
        _add_postings(screen, table, rare, end)
        for pair in pairs:
            slot = get(batch.panel, pair) * LANES
            dots = load(screen.dots, slot) * load(screen.factor, slot)
            squares = load(panels.square, slot) + get(batch.square, r)
            estimates = multiply_add(dots, -2, squares * (np.float32(1) - get(batch.slack, r)))
            errors = load(panels.error, slot) + get(batch.error, r)
            store(batch.lower, pair * LANES, root(maximum(estimates, 0)) * panels.shrink - errors)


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


@implements(drop_ties, SparseScreen)
def _drop_ties(
    screen: SparseScreen, rows: SparseRows, table: Any, batch: Batch, first: int, last: int
) -> int:
    """Keep one of the finalists that share no term with the row: for those, the reference is a sum.

    At the start the centers are single documents of length one, and many rows tie with most.
    """
    own = _mark_shared(screen, rows, get(batch.row, get(batch.holder, first)), table)
    best, best_place, left = np.inf, -1, first
    for at in range(first, last):
        place = get(batch.finalists, at)
        j = slot_of(batch, place)
        if get(screen.shared, j >> LANE_BITS) >> (j & (LANES - 1)) & 1:
            store(batch.finalists, left, place)
            left += 1
            continue
        exact = 2.0 if rows.units.size else own + uncovered(table, j, 0.0, 0.0)
        if exact < best:
            best, best_place = exact, place
    if best_place >= 0:
        store(batch.finalists, left, best_place)
    return left + (best_place >= 0)
