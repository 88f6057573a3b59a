"""Deciding among the close calls of a sparse row.

A row ties with all the centers of one length that share no term with it. At the start the centers
are single documents of length one, and many rows tie with most.
"""

import numpy as np

from fleetmeans_kernels.data.centers import TermTable, has_term_lines, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.distance.reference import distance, prefetch_values, uncovered
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import (
    differs,
    get,
    get_f64,
    load,
    load_like,
    minimum,
    multiply_add,
    splat,
    store,
)

#: With more close calls than this, it pays to look for ties first.
CROWD = 4


@inlined
def mark_shared(shared: Array, rows: SparseRows, i: int, table: TermTable) -> float:
    """Mask the centers that have a term of a row. Return its part of its distance to the others."""
    for panel in range(shared.size):
        store(shared, panel, 0)
    first, last = entries(rows, i)
    own = 0.0
    for entry in range(first, last):
        term, value = get(rows.terms, entry), get_f64(rows.values, entry)
        own = multiply_add(value, value, own)
        start = 0 if has_term_lines(table) else get(table.start, term)
        if has_term_lines(table):  # those lines are in the cache
            for panel in range(shared.size):
                line = load_like(
                    table.float16,
                    term * table.float16.shape[1] + panel * LANES,
                    splat(np.float32(0)),
                )
                store(shared, panel, get(shared, panel) | differs(line, 0))
        elif start < table.postings:
            for panel in range(shared.size):
                mask = differs(load(table.values, start + panel * LANES), 0)
                store(shared, panel, get(shared, panel) | mask)
        else:
            for place in range(start, list_end(table, table.owner, start)):
                j = get(table.owner, place - table.postings)
                store(shared, j // LANES, get(shared, j // LANES) | 1 << j % LANES)
    return own


@inlined
def is_shared(shared: Array, j: int) -> int:
    """Return one if `mark_shared` has marked center j, or else zero."""
    return get(shared, j >> LANE_BITS) >> (j & (LANES - 1)) & 1


@inlined
def distance_apart(rows: SparseRows, table: TermTable, j: int, own: float) -> float:
    """Return the reference distance to a center that shares no term, given the row's `own` part."""
    return 2.0 if rows.units.size else own + uncovered(table, j, 0.0, 0.0)


@inlined
def nearest_of(
    rows: SparseRows,
    i: int,
    table: TermTable,
    calls: Array,
    count: int,
    shared: Array,
    exacts: Array,
) -> tuple[int, float, int]:
    """Return the nearest of some centers, in rising order, and its squared distance.

    Also returns how many of them had to be measured, and leaves those first in `calls`, with their
    squared distances in `exacts`. `shared` is scratch for a mask of each panel.
    """
    label, best, left = 0, np.inf, count
    if count > CROWD:  # for those that share no term, the reference is a sum of two numbers
        own, left = mark_shared(shared, rows, i, table), 0
        for at in range(count):
            j = get(calls, at)
            shares = is_shared(shared, j)
            exact = np.inf if shares else distance_apart(rows, table, j, own)
            label, best = j if exact < best else label, minimum(exact, best)
            store(calls, left, j)
            left += shares
    if left:
        prefetch_values(rows, i, table, get(calls, 0), get(calls, left > 1))
    for at in range(left):
        j = get(calls, at)
        exact = distance(rows, i, table, j)
        store(exacts, at, exact)
        if exact < best or (exact == best and j < label):
            label, best = j, exact
    return label, best, left
