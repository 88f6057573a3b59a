"""The candidates of k-means++ for sparse rows, as a `TermTable` of lines, and their screen."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, unit, weight
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.seed.plusplus import BLOCK, BLOCK_PANELS, LOADED, OpenRows, SeedDistances
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product


@kernel
def load_sparse_candidates(
    rows: SparseRows, seeds: SeedDistances, table: TermTable, held: Array
) -> None:
    """Put the rows that are to be loaded in a table, which has room for a line for each entry.

    `held` lists the terms that are in the table, after their count.
    """
    for at in range(1, 1 + held[0]):
        vector.store(table.start, vector.get(held, at), 0)
    end = LANES
    new = seeds.loaded
    for j in range(seeds.state[LOADED]):
        first, last = entries(rows, new[j])
        high = 0.0
        low = 0.0
        for entry in range(first, last):
            term = vector.get(rows.terms, entry)
            if vector.get(table.start, term) == 0:
                vector.store(table.start, term, end)
                vector.store(table.values, end, vector.splat(0.0))
                vector.store(table.screen, end, vector.splat(0.0))
                vector.store(held, end >> LANE_BITS, term)
                end += LANES
            place = vector.get(table.start, term) + j
            vector.store(
                table.values, place, vector.get_f64(rows.values, entry) * unit(rows, new[j])
            )
            value = vector.get_f64(table.values, place)
            vector.store(table.screen, place, value * table.scale)
            high, low = add_product(high, low, value, value)
        table.square[0, j] = high
        table.square[1, j] = low
        table.factor[j] = 1 / vector.root(high) if rows.units.size else 1.0
    held[0] = (end >> LANE_BITS) - 1


LANE_MASK = (1 << LANES) - 1


@inlined
def _sparse_dots(rows: SparseRows, i: int, table: TermTable, coming: int) -> Any:
    """Return the dot products of a row with a table of lines, and ask for the `coming` row."""
    first, last = entries(rows, i)
    scale = unit(rows, i) * table.scale
    ahead = entries(rows, coming)[0] - first
    even = odd = vector.splat(np.float32(0))
    for entry in range(first, last - 1, 2):
        prefetch_entry(rows, entry + ahead)
        even = _add_entry(rows, entry, table, scale, even)
        odd = _add_entry(rows, entry + 1, table, scale, odd)
    return even + (_add_entry(rows, last - 1, table, scale, odd) if (last - first) & 1 else odd)


@inlined
def _add_entry(rows: SparseRows, entry: int, table: TermTable, scale: float, dots: Any) -> Any:
    line = vector.load(table.screen, vector.get(table.start, vector.get(rows.terms, entry)))
    return vector.multiply_add(line, vector.get_f64(rows.values, entry) * scale, dots)


@kernel
def screen_sparse_candidates(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    seeds: SeedDistances,
    open_rows: OpenRows,
    row_squares: Array,
    facts: Array,
) -> None:
    """Fill `open_rows` for the candidates in a table without rare terms.

    `row_squares` holds |x|^2 for each row of the matrix. `facts` is (2, LANES) float32 scratch.
    """
    count = seeds.state[LOADED]
    units = table.scale * table.scale * UP
    for j in range(LANES):
        factor = vector.get(table.factor, j)
        vector.store(
            facts,
            j,
            vector.get(table.square, j) * vector.squared(factor * table.scale)
            if j < count
            else FAR,
        )
        vector.store(facts, LANES + j, -2 * factor)
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            masks = block * LANES * BLOCK_PANELS
            gains = vector.splat(0.0)
            for at in range(masks, masks + LANES * BLOCK_PANELS):
                vector.store(open_rows.mask, at, 0)
            size = vector.minimum(seeds.closest.size - block * BLOCK, BLOCK)
            for r in range(size):
                i = block * BLOCK + r
                coming = block * BLOCK + vector.minimum(r + 2, size - 1)
                first, last = entries(rows, i)
                scale = unit(rows, i) * table.scale
                square = vector.get(row_squares, source(rows, i)) * scale * scale
                squares = (vector.load(facts, 0) + square) * (1 - sparse_slack(2 * (last - first)))
                dots = _sparse_dots(rows, i, table, coming)
                lower = vector.multiply_add(dots, vector.load(facts, LANES), squares - TINY * TINY)
                savings = vector.get(seeds.closest, i) * units - lower
                mask = LANE_MASK ^ vector.at_most(savings, 0)
                if mask:
                    gains += vector.convert(vector.maximum(savings, 0), np.float64) * weight(
                        rows, i
                    )
                while mask:
                    at = masks + vector.lowest_bit(mask) * BLOCK_PANELS + (r >> LANE_BITS)
                    mask &= mask - 1
                    vector.store(
                        open_rows.mask, at, vector.get(open_rows.mask, at) | 1 << (r & (LANES - 1))
                    )
            vector.store(open_rows.gain, block * LANES, gains)
