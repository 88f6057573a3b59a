"""The candidates of k-means++ for sparse rows, and the screen that reads every row.

The candidates lie in a `TermTable`. Each of their terms has a *line* of LANES values, one for each
candidate, from the offset `table.start[term]` on. All other terms share the line of zeros at offset
0. Candidate j is its `values` times `factor[j]`, and `screen` is `values * scale` in float32. Under
the cosine metric a row counts times its `unit`, which is otherwise one.

A row is *open* to a candidate that may be nearer than `seeds.closest`, the row's squared distance
to the nearest seed so far. `seeds.state[LOADED]` counts the candidates. A *chunk* is CHUNK_ROWS
rows. `open_rows.cap[chunk, j]` is candidate j's cap within it, in the screen's units.
`open_rows.mask[chunk, j]` is CHUNK_MASKS masks of LANES open rows each.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, unit, weight
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.seed.plusplus import (
    CHUNK_MASKS,
    CHUNK_ROWS,
    LOADED,
    OpenRows,
    SeedDistances,
)
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product

#: A mask with a bit for every lane.
LANE_MASK = (1 << LANES) - 1
#: While a row is screened, the one this many rows later is prefetched.
_ROWS_AHEAD = 2
# The offsets of the two vectors in a thread's scratch. Each has a lane for each candidate c.
_SQUARES = 0  # |c|^2, in the screen's units
_DOT_FACTORS = LANES  # turns a dot product with the table's values into -2 x.c


@kernel
def load_sparse_candidates(
    rows: SparseRows, seeds: SeedDistances, table: TermTable, terms: Array
) -> None:
    """Replace the candidates in `table` with the rows that `seeds.loaded` names.

    The table has room for a line for each of their entries. `terms` is int64 and lasts from call
    to call: `terms[0]` counts the lines in use, and `terms[t]` is the term of line t.
    """
    for line in range(1, 1 + terms[0]):
        vector.store(table.start, vector.get(terms, line), 0)
    end = LANES  # the offset of the next free line
    for j in range(seeds.state[LOADED]):
        i = seeds.loaded[j]
        first, last = entries(rows, i)
        high = 0.0  # |c|^2 is high + low, which has twice the digits of a float64
        low = 0.0
        for entry in range(first, last):
            term = vector.get(rows.terms, entry)
            if vector.get(table.start, term) == 0:
                vector.store(table.start, term, end)
                vector.store(table.values, end, vector.splat(0.0))
                vector.store(table.screen, end, vector.splat(0.0))
                vector.store(terms, end >> LANE_BITS, term)
                end += LANES
            offset = vector.get(table.start, term) + j
            vector.store(table.values, offset, vector.get_f64(rows.values, entry) * unit(rows, i))
            value = vector.get_f64(table.values, offset)  # as it was rounded to the table's type
            vector.store(table.screen, offset, value * table.scale)
            high, low = add_product(high, low, value, value)
        table.square[0, j] = high
        table.square[1, j] = low
        table.factor[j] = 1 / vector.root(high) if rows.units.size else 1.0
    terms[0] = (end >> LANE_BITS) - 1


@inlined
def _add_entry(rows: SparseRows, entry: int, table: TermTable, scale: float, dots: Any) -> Any:
    """Return `dots` plus an entry's value times `scale` times the line of its term."""
    line = vector.load(table.screen, vector.get(table.start, vector.get(rows.terms, entry)))
    return vector.multiply_add(line, vector.get_f64(rows.values, entry) * scale, dots)


@inlined
def _sparse_dots(rows: SparseRows, i: int, table: TermTable, coming: int) -> Any:
    """Return scaled row i's dot products with `table.screen`'s lanes. Prefetch row `coming`."""
    first, last = entries(rows, i)
    scale = unit(rows, i) * table.scale
    coming_first, _ = entries(rows, coming)
    ahead = coming_first - first
    # With two sums, an addition need not wait for the one before.
    even = vector.splat(np.float32(0))
    odd = vector.splat(np.float32(0))
    for entry in range(first, last - 1, 2):
        prefetch_entry(rows, entry + ahead)
        even = _add_entry(rows, entry, table, scale, even)
        odd = _add_entry(rows, entry + 1, table, scale, odd)
    if (last - first) & 1:
        odd = _add_entry(rows, last - 1, table, scale, odd)
    return even + odd


@inlined
def _describe_candidates(table: TermTable, count: int, scratch: Array) -> None:
    """Fill `scratch` for `count` candidates. The other lanes are made far from every row."""
    for j in range(LANES):
        factor = vector.get(table.factor, j)
        square = vector.get(table.square, j) * vector.squared(factor * table.scale)
        vector.store(scratch, _SQUARES + j, square if j < count else FAR)
        vector.store(scratch, _DOT_FACTORS + j, -2 * factor)


@kernel
def screen_sparse_candidates(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    seeds: SeedDistances,
    open_rows: OpenRows,
    row_squares: Array,
    scratch: Array,
) -> None:
    """Fill `open_rows` for the candidates in `table`. The queue counts chunks.

    A row's squared distance is at least (|x|^2 + |c|^2) (1 - slack) - 2 x.c. The row is open to a
    candidate unless that reaches `seeds.closest`, and the weighted difference adds to the cap.
    `row_squares` holds |x|^2 for each row of the matrix. `scratch` is (2, LANES) float32.
    """
    to_scaled = table.scale * table.scale * UP  # for squared distances; UP makes up for rounding
    _describe_candidates(table, seeds.state[LOADED], scratch)
    for begin, end in claims(queue):
        for chunk in range(begin, end):
            first_mask = chunk * LANES * CHUNK_MASKS
            caps = vector.splat(0.0)
            for at in range(first_mask, first_mask + LANES * CHUNK_MASKS):
                vector.store(open_rows.mask, at, 0)
            size = vector.minimum(seeds.closest.size - chunk * CHUNK_ROWS, CHUNK_ROWS)
            for r in range(size):
                i = chunk * CHUNK_ROWS + r
                coming = chunk * CHUNK_ROWS + vector.minimum(r + _ROWS_AHEAD, size - 1)
                first, last = entries(rows, i)
                scale = unit(rows, i) * table.scale
                square = vector.get(row_squares, source(rows, i)) * scale * scale
                # The slack is the relative error of so many roundings in float32, here two for each
                # entry. TINY^2, below, covers underflow.
                kept = 1 - sparse_slack(2 * (last - first))
                squares = (vector.load(scratch, _SQUARES) + square) * kept
                dots = _sparse_dots(rows, i, table, coming)
                dot_factors = vector.load(scratch, _DOT_FACTORS)
                lower = vector.multiply_add(dots, dot_factors, squares - TINY * TINY)
                savings = vector.get(seeds.closest, i) * to_scaled - lower
                open_to = LANE_MASK ^ vector.at_most(savings, 0)  # a bit for each candidate
                if open_to:
                    positive = vector.convert(vector.maximum(savings, 0), np.float64)
                    caps += positive * weight(rows, i)
                while open_to:
                    j = vector.lowest_bit(open_to)
                    open_to &= open_to - 1  # clears that bit
                    at = first_mask + j * CHUNK_MASKS + (r >> LANE_BITS)
                    row_bit = 1 << (r & (LANES - 1))
                    vector.store(open_rows.mask, at, vector.get(open_rows.mask, at) | row_bit)
            vector.store(open_rows.cap, chunk * LANES, caps)
