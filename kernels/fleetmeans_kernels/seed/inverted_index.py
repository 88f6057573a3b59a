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
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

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
        first = slab * index.slab
        starts = index.starts[slab]
        columns = index.columns[slab]
        last = vector.minimum(first + index.slab, index.square.size)
        size = 0
        for i in range(first, last):
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            for entry in range(begin, stop):
                term = vector.get(rows.terms, entry)
                listed = vector.get(index.column, term) < 0
                vector.store(starts, term + 2, vector.get(starts, term + 2) + listed)
                size += listed
        starts[0] = starts[1] = fetch_add(index.taken, 0, size)
        for at in range(2, starts.size):
            vector.store(starts, at, vector.get(starts, at) + vector.get(starts, at - 1))
        for i in range(first, last):  # which moves each term's start down to its own place
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            factor = unit(rows, i) * scale
            vector.store(index.square, i, vector.get(squares, source(rows, i)) * factor * factor)
            vector.store(
                index.step, i, (vector.root(vector.get_f64(index.square, i)) + TINY) / STEPS
            )
            per_step = 1 / vector.get_f64(index.step, i)
            for entry in range(begin, stop):
                term = vector.get(rows.terms, entry)
                value = np.float32(vector.get_f64(rows.values, entry) * factor)
                column = vector.get(index.column, term)
                place = vector.get(starts, term + 1)
                if column >= 0:
                    vector.store(
                        columns,
                        column * index.slab + i - first,
                        vector.nearest_integer(value * per_step),
                    )
                else:
                    vector.store(starts, term + 1, place + 1)
                    vector.store(index.row, place, i - first)
                    vector.store(index.value, place, value)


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
    begin, stop = entries(rows, i)
    starts = index.starts[slab]
    count = 0
    sizes = 0.0
    for entry in range(begin, stop):
        vector.prefetch(starts, vector.get(rows.terms, entry))
    for entry in range(begin, stop):
        coming = vector.get(
            starts, vector.get(rows.terms, vector.minimum(entry + LISTS_AHEAD, stop - 1))
        )
        vector.prefetch(index.row, coming)
        vector.prefetch(index.value, coming)
        term = vector.get(rows.terms, entry)
        value = vector.get(table.screen, vector.get(table.start, term) + j)
        column = vector.get(index.column, term)
        if column >= 0:
            vector.store(own.starts, count, (slab * index.columns.shape[1] + column) * index.slab)
            vector.store(own.values, count, value)
            count += 1
            sizes = sizes + abs(value)
        for place in range(vector.get(starts, term), vector.get(starts, term + 1)):
            r = vector.get(index.row, place)
            vector.store(
                own.dots,
                r,
                vector.multiply_add(value, vector.get(index.value, place), vector.get(own.dots, r)),
            )
    return count, sizes


@inlined
def _add_columns(index: Index, own: IndexScratch, count: int, first: int, block: int) -> None:
    """Add the listed columns' part of a block's dot products. The slab starts at row `first`."""
    zeros = vector.wider(vector.wider(vector.splat(np.float32(0))))
    for r in range(block * BLOCK - first, (block + 1) * BLOCK - first, vector.lanes_in(zeros)):
        dots = zeros
        for at in range(count):
            start = vector.get(own.starts, at) + r
            vector.prefetch(index.columns, start + BLOCK // 2)
            vector.prefetch(index.columns, start + BLOCK // 2 + 2 * LANES)
            dots = vector.multiply_add(
                vector.load_like(index.columns, start, zeros), vector.get(own.values, at), dots
            )
        steps = vector.load_like(index.step, first + r, zeros)
        vector.store(
            own.dots, r, vector.multiply_add(dots, steps, vector.load_like(own.dots, r, zeros))
        )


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
    units = table.scale * table.scale * UP
    dots = own.dots
    while True:
        slab, end = claim(queue)
        if slab >= end:
            return
        first = slab * index.slab
        last = vector.minimum(first + index.slab, index.square.size)
        for j in range(seeds.state[LOADED]):
            if stopped(queue):
                return
            candidate = vector.get(seeds.loaded, j)
            factor = vector.get(table.factor, j)
            count, sizes = _add_postings(rows, candidate, table, j, index, slab, own)
            square = vector.get(table.square, j) * vector.squared(factor * table.scale)
            begin, stop = entries(rows, candidate)
            # Half a step in each column moves 2 x.c by |x| sizes / STEPS, and 2 |x| |c| <= |x|^2 +
            # |c|^2.
            steps = 0.51 / STEPS * factor * sizes / vector.root(square + TINY * TINY)
            kept = 1 - sparse_slack(2 * (stop - begin)) - steps
            for block in range(first // BLOCK, (last + BLOCK - 1) // BLOCK):
                _add_columns(index, own, count, first, block)
                gains = vector.splat(0.0)
                at = (block * LANES + j) * BLOCK_PANELS
                for i in range(block * BLOCK, vector.minimum((block + 1) * BLOCK, last), LANES):
                    squares = vector.multiply_add(
                        vector.load(index.square, i) + square, kept, -TINY * TINY
                    )
                    lower = vector.multiply_add(vector.load(dots, i - first), -2 * factor, squares)
                    vector.store(dots, i - first, vector.splat(np.float32(0)))
                    closest = vector.load(seeds.closest, i) * units
                    savings = vector.convert(closest, np.float32) - lower
                    mask = first_lanes(last - i) & ~vector.at_most(savings, 0)
                    vector.store(open_rows.mask, at, mask)
                    if mask:
                        gains += vector.convert(
                            vector.maximum(savings, 0), np.float64
                        ) * weights_at(seeds, i)
                    at += 1
                vector.store(open_rows.gain, block * LANES + j, vector.total(gains))
