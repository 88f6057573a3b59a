"""The screen of k-means++ for text: a candidate meets only the rows that share a term with it.

A term that many rows have gets a whole *column*, in which each value is a 16-bit
multiple of its row's *step*.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, source, unit
from fleetmeans_kernels.distance.margins import TINY, UP
from fleetmeans_kernels.runtime.cpu import LANES, LISTS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.runtime.raw import fetch_add
from fleetmeans_kernels.seed.plusplus import (
    BLOCK,
    BLOCK_PANELS,
    LOADED,
    OpenRows,
    SeedDistances,
    weights_at,
)
from fleetmeans_kernels.simd.masks import first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    get_f64,
    lanes_in,
    load,
    load_like,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    prefetch,
    root,
    splat,
    squared,
    store,
    total,
    wider,
)

#: The steps in the length of a row.
STEPS = 32_000


class Index(NamedTuple):
    """For each *slab* of rows, which of them have each term. Values are in the screens' units."""

    slab: int  # rows in a slab: whole blocks, and at most 2^16
    starts: Array  # (slabs, d + 2) int32, zeros at first: where each term's postings begin
    taken: Array  # (1,) int64: the postings that the slabs so far have
    row: Array  # uint16: within the slab
    value: Array  # float32
    column: Array  # (d,) int16: each term's column, or -1
    columns: Array  # (slabs, columns, slab) int16
    square: Array  # (n,) float32: |x|^2
    step: Array  # float32, for whole slabs


@kernel
def build_index(queue: Array, rows: SparseRows, squares: Array, scale: float, index: Index) -> None:
    """Fill the index. `squares` holds |x|^2 for each row of the matrix. A task is a slab."""
    while True:
        slab, end = claim(queue)
        if slab >= end:
            return
        first, starts, columns = slab * index.slab, index.starts[slab], index.columns[slab]
        last, size = minimum(first + index.slab, index.square.size), 0
        for i in range(first, last):
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            for entry in range(begin, stop):
                term = get(rows.terms, entry)
                listed = get(index.column, term) < 0
                store(starts, term + 2, get(starts, term + 2) + listed)
                size += listed
        starts[0] = starts[1] = fetch_add(index.taken, 0, size)
        for at in range(2, starts.size):
            store(starts, at, get(starts, at) + get(starts, at - 1))
        for i in range(first, last):  # which moves each term's start down to its own place
            if stopped(queue):
                return
            (begin, stop), factor = entries(rows, i), unit(rows, i) * scale
            store(index.square, i, get(squares, source(rows, i)) * factor * factor)
            store(index.step, i, (root(get_f64(index.square, i)) + TINY) / STEPS)
            per_step = 1 / get_f64(index.step, i)
            for entry in range(begin, stop):
                term, value = (
                    get(rows.terms, entry),
                    np.float32(get_f64(rows.values, entry) * factor),
                )
                column, place = get(index.column, term), get(starts, term + 1)
                if column >= 0:
                    store(
                        columns,
                        column * index.slab + i - first,
                        nearest_integer(value * per_step),
                    )
                else:
                    store(starts, term + 1, place + 1)
                    store(index.row, place, i - first)
                    store(index.value, place, value)


class IndexScratch(NamedTuple):
    """A thread's dot products with one candidate, and that one's terms that have columns."""

    dots: Array  # (slab,) float32 zeros
    starts: Array  # (columns,) int64: in `Index.columns`
    values: Array  # (columns,) float32


@inlined
def _add_postings(
    rows: SparseRows, i: int, table: TermTable, j: int, index: Index, slab: int, own: IndexScratch
) -> tuple[int, float]:
    """Add the postings' part of a slab's dot products with candidate j, which is row i.

    List its terms that have columns, and return their count and the sum of their sizes.
    """
    (begin, stop), starts, count, sizes = entries(rows, i), index.starts[slab], 0, 0.0
    for entry in range(begin, stop):
        prefetch(starts, get(rows.terms, entry))
    for entry in range(begin, stop):
        coming = get(starts, get(rows.terms, minimum(entry + LISTS_AHEAD, stop - 1)))
        prefetch(index.row, coming)
        prefetch(index.value, coming)
        term = get(rows.terms, entry)
        value, column = get(table.screen, get(table.start, term) + j), get(index.column, term)
        if column >= 0:
            store(own.starts, count, (slab * index.columns.shape[1] + column) * index.slab)
            store(own.values, count, value)
            count, sizes = count + 1, sizes + abs(value)
        for place in range(get(starts, term), get(starts, term + 1)):
            r = get(index.row, place)
            store(own.dots, r, multiply_add(value, get(index.value, place), get(own.dots, r)))
    return count, sizes


@inlined
def _add_columns(index: Index, own: IndexScratch, count: int, first: int, block: int) -> None:
    """Add the listed columns' part of a block's dot products. The slab starts at row `first`."""
    zeros = wider(wider(splat(np.float32(0))))
    for r in range(block * BLOCK - first, (block + 1) * BLOCK - first, lanes_in(zeros)):
        dots = zeros
        for at in range(count):
            start = get(own.starts, at) + r
            prefetch(index.columns, start + BLOCK // 2)
            prefetch(index.columns, start + BLOCK // 2 + 2 * LANES)
            dots = multiply_add(load_like(index.columns, start, zeros), get(own.values, at), dots)
        steps = load_like(index.step, first + r, zeros)
        store(own.dots, r, multiply_add(dots, steps, load_like(own.dots, r, zeros)))


@kernel
def screen_by_index(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    seeds: SeedDistances,
    open_rows: OpenRows,
    index: Index,
    own: IndexScratch,
) -> None:
    """Fill `open_rows` for the candidates that the table holds. A task is a slab."""
    units, dots = table.scale * table.scale * UP, own.dots
    while True:
        slab, end = claim(queue)
        if slab >= end:
            return
        first = slab * index.slab
        last = minimum(first + index.slab, index.square.size)
        for j in range(seeds.state[LOADED]):
            if stopped(queue):
                return
            candidate, factor = get(seeds.loaded, j), get(table.factor, j)
            count, sizes = _add_postings(rows, candidate, table, j, index, slab, own)
            square, (begin, stop) = (
                get(table.square, j) * squared(factor * table.scale),
                entries(rows, candidate),
            )
            # Half a step in each column moves 2 x.c by |x| sizes / STEPS, and 2 |x| |c| <= |x|^2 +
            # |c|^2.
            steps = 0.51 / STEPS * factor * sizes / root(square + TINY * TINY)
            kept = 1 - sparse_slack(2 * (stop - begin)) - steps
            for block in range(first // BLOCK, (last + BLOCK - 1) // BLOCK):
                _add_columns(index, own, count, first, block)
                gains, at = splat(0.0), (block * LANES + j) * BLOCK_PANELS
                for i in range(block * BLOCK, minimum((block + 1) * BLOCK, last), LANES):
                    squares = multiply_add(load(index.square, i) + square, kept, -TINY * TINY)
                    lower = multiply_add(load(dots, i - first), -2 * factor, squares)
                    store(dots, i - first, splat(np.float32(0)))
                    closest = load(seeds.closest, i) * units
                    savings = convert(closest, np.float32) - lower
                    mask = first_lanes(last - i) & ~at_most(savings, 0)
                    store(open_rows.mask, at, mask)
                    if mask:
                        gains += convert(maximum(savings, 0), np.float64) * weights_at(seeds, i)
                    at += 1
                store(open_rows.gain, block * LANES + j, total(gains))
