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
from fleetmeans_kernels.simd import vector

#: With more close calls than this, it pays to look for ties first.
CROWD = 4


@inlined
def mark_shared(shared: Array, rows: SparseRows, i: int, table: TermTable) -> float:
    """Mask the centers that have a term of a row. Return its part of its distance to the others."""
    for panel in range(shared.size):
        vector.store(shared, panel, 0)
    first, last = entries(rows, i)
    own = 0.0
    for entry in range(first, last):
        term = vector.get(rows.terms, entry)
        value = vector.get_f64(rows.values, entry)
        own = vector.multiply_add(value, value, own)
        start = 0 if has_term_lines(table) else vector.get(table.start, term)
        if has_term_lines(table):  # those lines are in the cache
            for panel in range(shared.size):
                line = vector.load_like(
                    table.float16,
                    term * table.float16.shape[1] + panel * LANES,
                    vector.splat(np.float32(0)),
                )
                vector.store(shared, panel, vector.get(shared, panel) | vector.differs(line, 0))
        elif start < table.postings:
            for panel in range(shared.size):
                mask = vector.differs(vector.load(table.values, start + panel * LANES), 0)
                vector.store(shared, panel, vector.get(shared, panel) | mask)
        else:
            for place in range(start, list_end(table, table.owner, start)):
                j = vector.get(table.owner, place - table.postings)
                vector.store(shared, j // LANES, vector.get(shared, j // LANES) | 1 << j % LANES)
    return own


@inlined
def is_shared(shared: Array, j: int) -> int:
    """Return one if `mark_shared` has marked center j, or else zero."""
    return vector.get(shared, j >> LANE_BITS) >> (j & (LANES - 1)) & 1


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
    label = 0
    best = np.inf
    left = count
    if count > CROWD:  # for those that share no term, the reference is a sum of two numbers
        own = mark_shared(shared, rows, i, table)
        left = 0
        for at in range(count):
            j = vector.get(calls, at)
            shares = is_shared(shared, j)
            exact = np.inf if shares else distance_apart(rows, table, j, own)
            label = j if exact < best else label
            best = vector.minimum(exact, best)
            vector.store(calls, left, j)
            left += shares
    if left:
        prefetch_values(rows, i, table, vector.get(calls, 0), vector.get(calls, left > 1))
    for at in range(left):
        j = vector.get(calls, at)
        exact = distance(rows, i, table, j)
        vector.store(exacts, at, exact)
        if exact < best or (exact == best and j < label):
            label = j
            best = exact
    return label, best, left
