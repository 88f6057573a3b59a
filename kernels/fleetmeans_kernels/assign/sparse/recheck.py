"""Deciding among the close calls of a sparse row, and when a scan has had too many of them.

A *close call* is a center that the screen has not ruled out. A row ties with all the centers of one
length that share no term with it. At the start the centers are single documents of length one, so
many rows tie with most.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length.
"""

import numpy as np

from fleetmeans_kernels.data.centers import TermTable, has_term_lines, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.distance.reference import distance, prefetch_values, uncovered
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: With more close calls than this, it pays to find out first which share a term with the row.
MANY_CLOSE_CALLS = 4
#: The squared distance between directions at a right angle. A zero row has it to every center.
RIGHT_ANGLE = 2.0


@inlined
def mark_shared(shared: Array, rows: SparseRows, i: int, table: TermTable) -> float:
    """Write to `shared`, a mask for each panel, which centers may have a term of row i.

    Returns |x|^2 of the row as it is stored, for `distance_apart`.
    """
    for panel in range(shared.size):
        vector.store(shared, panel, 0)
    first, last = entries(rows, i)
    square = 0.0
    for entry in range(first, last):
        term = vector.get(rows.terms, entry)
        value = vector.get_f64(rows.values, entry)
        square = vector.multiply_add(value, value, square)
        # For few centers every term has a float16 line, which is zero only where the value is.
        if has_term_lines(table):  # the screen has just brought these lines into the cache
            for panel in range(shared.size):
                offset = term * table.float16.shape[1] + panel * LANES
                line = vector.load_like(table.float16, offset, vector.splat(np.float32(0)))
                vector.store(shared, panel, vector.get(shared, panel) | vector.differs(line, 0))
            continue
        start = vector.get(table.start, term)
        if start < table.postings:
            for panel in range(shared.size):
                mask = vector.differs(vector.load(table.values, start + panel * LANES), 0)
                vector.store(shared, panel, vector.get(shared, panel) | mask)
        else:
            for offset in range(start, list_end(table, table.owner, start)):
                j = vector.get(table.owner, offset - table.postings)
                bit = 1 << (j % LANES)
                vector.store(shared, j // LANES, vector.get(shared, j // LANES) | bit)
    return square


@inlined
def is_shared(shared: Array, j: int) -> int:
    """Return one if `mark_shared` has marked center j, or else zero."""
    return (vector.get(shared, j >> LANE_BITS) >> (j & (LANES - 1))) & 1


@inlined
def distance_apart(rows: SparseRows, table: TermTable, j: int, square: float) -> float:
    """Return the reference's squared distance from a row to a center j that shares no term with it.

    `square` is the row's |x|^2. The result is |x|^2 + |c|^2, of which `uncovered` gives the second
    here; or RIGHT_ANGLE under the cosine metric, the only one with `rows.units`.
    """
    return RIGHT_ANGLE if rows.units.size else square + uncovered(table, j, 0.0, 0.0)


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
    """Find the nearest center to row i among `calls[:count]`, which are in rising order.

    Returns that center, its squared distance, and how many centers took a whole reference distance.
    Those are left at the front of `calls`, with their squared distances in `exacts`. `shared` is
    scratch for `mark_shared`. Of equally near centers, the first wins.
    """
    label = 0
    best = np.inf
    measured = count
    if (
        count > MANY_CLOSE_CALLS
    ):  # for a center that shares no term, the reference is a sum of two numbers
        square = mark_shared(shared, rows, i, table)
        measured = 0
        for at in range(count):
            j = vector.get(calls, at)
            shares = is_shared(shared, j)
            exact = np.inf if shares else distance_apart(rows, table, j, square)
            label = j if exact < best else label
            best = vector.minimum(exact, best)
            vector.store(calls, measured, j)
            measured += shares  # keeps j only if it shares a term, without a branch
    if measured:
        second = vector.get(calls, vector.minimum(1, measured - 1))
        prefetch_values(rows, i, table, vector.get(calls, 0), second)
    for at in range(measured):
        j = vector.get(calls, at)
        exact = distance(rows, i, table, j)
        vector.store(exacts, at, exact)
        if exact < best or (exact == best and j < label):
            label = j
            best = exact
    return label, best, measured
