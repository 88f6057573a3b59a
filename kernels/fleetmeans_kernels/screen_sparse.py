"""The screen for sparse rows: float32 dot products with a `TermTable`.

Centers keep their own order here, so a slot is a center's number.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import TermTable
from fleetmeans_kernels.compiler import Array, implements, inlined
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import uncovered
from fleetmeans_kernels.rows import SparseRows, entries
from fleetmeans_kernels.screen import (
    ROUNDING,
    TINY,
    Batch,
    Panels,
    drop_ties,
    lower_bounds_from_dots,
    screen_batch,
)
from fleetmeans_kernels.vector import (
    differs,
    get,
    get_wide,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    splat,
    store,
)


class SparseScreen(NamedTuple):
    """One thread's scratch, for the row in hand."""

    factor: Array  # (slots,) float32: the table's, shared by all threads
    line: Array  # (longest row,) int64: where the lines of the common terms are
    value: Array  # (longest row,) float32: the row's values for them
    rare: Array  # (longest row,) int64: the entries with rare terms
    dots: Array  # (slots,) float32: the rare terms' part of the dot products
    shared: Array  # (panels,) int64: masks of the centers that have a term of the row


@inlined
def _split_row(
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable
) -> tuple[int, int, float]:
    """Sort a row's entries into common and rare, without a branch. Return both counts and |x|^2."""
    first, last = entries(rows, i)
    common, rare, square = 0, 0, np.float32(0)
    for entry in range(first, last):
        start = get(table.start, get(rows.terms, entry))
        value = np.float32(get_wide(rows.values, entry) * table.scale)
        square += value * value
        prefetch(table.screen, start)
        store(screen.line, common, start)
        store(screen.value, common, value)
        store(screen.rare, rare, entry)
        common += start < table.postings
        rare += start >= table.postings
    return common, rare, square


@inlined
def _add_postings(screen: SparseScreen, rows: SparseRows, table: TermTable, rare: int) -> None:
    for slot in range(0, screen.dots.size, LANES):
        store(screen.dots, slot, splat(np.float32(0)))
    for at in range(rare):
        entry = get(screen.rare, at)
        term, value = get(rows.terms, entry), np.float32(get_wide(rows.values, entry) * table.scale)
        start = get(table.start, term)
        for place in range(start, start + get(table.length, term)):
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
        common, rare, square = _split_row(screen, rows, get(batch.row, r), table)
        _add_postings(screen, rows, table, rare)
        store(batch.square, r, square)
        store(batch.error, r, TINY)
        # |x|^2 and 2 x.c each round once for every entry, by a share of |x|^2 + |c|^2 at most.
        store(batch.slack, r, np.expm1(2 * ROUNDING * (common + rare + 16)))
        last = get(batch.start, r + 1) - 1
        # Two panels at a time hide the latency of the additions. An odd one out is done twice.
        for pair0 in range(get(batch.start, r), last + 1, 2):
            pair1 = pair0 + (pair0 < last)
            slot0, slot1 = get(batch.panel, pair0) * LANES, get(batch.panel, pair1) * LANES
            dot0, dot1 = load(screen.dots, slot0), load(screen.dots, slot1)
            for at in range(common):
                line, value = get(screen.line, at), get(screen.value, at)
                dot0 = multiply_add(load(table.screen, line + slot0), value, dot0)
                dot1 = multiply_add(load(table.screen, line + slot1), value, dot1)
            dot0, dot1 = dot0 * load(screen.factor, slot0), dot1 * load(screen.factor, slot1)
            store(batch.lower, pair0 * LANES, lower_bounds_from_dots(dot0, panels, slot0, batch, r))
            store(batch.lower, pair1 * LANES, lower_bounds_from_dots(dot1, panels, slot1, batch, r))


@inlined
def _mark_shared(screen: SparseScreen, rows: SparseRows, i: int, table: TermTable) -> float:
    """Fill `shared` for a row. Return the row's own part of the reference distance to the others."""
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
            for place in range(start, start + get(table.length, term)):
                j = get(table.owner, place - table.postings)
                store(screen.shared, j // LANES, get(screen.shared, j // LANES) | 1 << j % LANES)
    return own


@implements(drop_ties, SparseScreen)
def _drop_ties(screen: SparseScreen, rows: SparseRows, table: Any, batch: Batch, r: int) -> None:
    """Keep one of the finalists that share no term with the row: for those, the reference is a sum.

    At the start the centers are single documents of length one, and many rows tie with most.
    """
    own = _mark_shared(screen, rows, get(batch.row, r), table)
    first = get(batch.start, r)
    best, best_at, best_bit = np.inf, 0, 0
    for at in range(get(batch.start, r + 1) - first):
        panel = get(batch.panel, first + at)
        strangers = get(batch.finalists, at) & ~get(screen.shared, panel)
        store(batch.finalists, at, get(batch.finalists, at) & ~strangers)
        while strangers:
            lane = lowest_bit(strangers)
            strangers &= strangers - 1
            exact = own + uncovered(table, panel * LANES + lane, 0.0, 0.0)
            if exact < best:
                best, best_at, best_bit = exact, at, 1 << lane
    store(batch.finalists, best_at, get(batch.finalists, best_at) | best_bit)
