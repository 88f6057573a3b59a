"""Sparse rows tie with all the centers of one length that share no term with them."""

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import SparseScreen
from fleetmeans_kernels.data.centers import TermTable, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.distance.reference import uncovered
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import differs, get, get_f64, load, multiply_add, store


@inlined
def _mark_shared(screen: SparseScreen, rows: SparseRows, i: int, table: TermTable) -> float:
    """Fill `shared` for a row. Return the row's part of its distance to the others."""
    for panel in range(screen.shared.size):
        store(screen.shared, panel, 0)
    first, last = entries(rows, i)
    own = 0.0
    for entry in range(first, last):
        term, value = get(rows.terms, entry), get_f64(rows.values, entry)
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
    screen: SparseScreen, rows: SparseRows, i: int, table: TermTable, close_calls: Array, count: int
) -> int:
    """Keep one of the close calls that share no term with row i, and return how many are left.

    For those, the reference is a sum. At the start the centers are single documents of length one,
    and many rows tie with most.
    """
    own = _mark_shared(screen, rows, i, table)
    best, nearest, left = np.inf, -1, 0
    for at in range(count):
        j = get(close_calls, at)
        if get(screen.shared, j >> LANE_BITS) >> (j & (LANES - 1)) & 1:
            store(close_calls, left, j)
            left += 1
            continue
        exact = 2.0 if rows.units.size else own + uncovered(table, j, 0.0, 0.0)
        if exact < best:
            best, nearest = exact, j
    if nearest >= 0:
        store(close_calls, left, nearest)
    return left + (nearest >= 0)
