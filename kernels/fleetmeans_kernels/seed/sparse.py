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
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    get_f64,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    root,
    splat,
    squared,
    store,
)


@kernel
def load_sparse_candidates(
    rows: SparseRows, seeds: SeedDistances, table: TermTable, held: Array
) -> None:
    """Put the rows that are to be loaded in a table, which has room for a line for each entry.

    `held` lists the terms that are in the table, after their count.
    """
    for at in range(1, 1 + held[0]):
        store(table.start, get(held, at), 0)
    end, new = LANES, seeds.loaded
    for j in range(seeds.state[LOADED]):
        (first, last), high, low = entries(rows, new[j]), 0.0, 0.0
        for entry in range(first, last):
            term = get(rows.terms, entry)
            if get(table.start, term) == 0:
                store(table.start, term, end)
                store(table.values, end, splat(0.0))
                store(table.screen, end, splat(0.0))
                store(held, end >> LANE_BITS, term)
                end += LANES
            place = get(table.start, term) + j
            store(table.values, place, get_f64(rows.values, entry) * unit(rows, new[j]))
            value = get_f64(table.values, place)
            store(table.screen, place, value * table.scale)
            high, low = add_product(high, low, value, value)
        table.square[0, j], table.square[1, j] = high, low
        table.factor[j] = 1 / root(high) if rows.units.size else 1.0
    held[0] = (end >> LANE_BITS) - 1


LANE_MASK = (1 << LANES) - 1


@inlined
def _sparse_dots(rows: SparseRows, i: int, table: TermTable, coming: int) -> Any:
    """Return the dot products of a row with a table of lines, and ask for the `coming` row."""
    first, last = entries(rows, i)
    scale, ahead = unit(rows, i) * table.scale, entries(rows, coming)[0] - first
    even = odd = splat(np.float32(0))
    for entry in range(first, last - 1, 2):
        prefetch_entry(rows, entry + ahead)
        even = _add_entry(rows, entry, table, scale, even)
        odd = _add_entry(rows, entry + 1, table, scale, odd)
    return even + (_add_entry(rows, last - 1, table, scale, odd) if (last - first) & 1 else odd)


@inlined
def _add_entry(rows: SparseRows, entry: int, table: TermTable, scale: float, dots: Any) -> Any:
    line = load(table.screen, get(table.start, get(rows.terms, entry)))
    return multiply_add(line, get_f64(rows.values, entry) * scale, dots)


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
    count, units = seeds.state[LOADED], table.scale * table.scale * UP
    for j in range(LANES):
        factor = get(table.factor, j)
        store(facts, j, get(table.square, j) * squared(factor * table.scale) if j < count else FAR)
        store(facts, LANES + j, -2 * factor)
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            masks, gains = block * LANES * BLOCK_PANELS, splat(0.0)
            for at in range(masks, masks + LANES * BLOCK_PANELS):
                store(open_rows.mask, at, 0)
            size = minimum(seeds.closest.size - block * BLOCK, BLOCK)
            for r in range(size):
                i, coming = block * BLOCK + r, block * BLOCK + minimum(r + 2, size - 1)
                (first, last), scale = entries(rows, i), unit(rows, i) * table.scale
                square = get(row_squares, source(rows, i)) * scale * scale
                squares = (load(facts, 0) + square) * (1 - sparse_slack(2 * (last - first)))
                dots = _sparse_dots(rows, i, table, coming)
                lower = multiply_add(dots, load(facts, LANES), squares - TINY * TINY)
                savings = get(seeds.closest, i) * units - lower
                mask = LANE_MASK ^ at_most(savings, 0)
                if mask:
                    gains += convert(maximum(savings, 0), np.float64) * weight(rows, i)
                while mask:
                    at = masks + lowest_bit(mask) * BLOCK_PANELS + (r >> LANE_BITS)
                    mask &= mask - 1
                    store(open_rows.mask, at, get(open_rows.mask, at) | 1 << (r & (LANES - 1)))
            store(open_rows.gain, block * LANES, gains)
