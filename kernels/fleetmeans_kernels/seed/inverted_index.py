"""The screen of k-means++ for text: a candidate meets only the rows that share a term with it."""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, source, unit
from fleetmeans_kernels.distance.margins import TINY, UP
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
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
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    squared,
    store,
    total,
)


class Index(NamedTuple):
    """For each *slab* of rows, which of them have each term. Values are in the screens' units."""

    slab: int  # rows in a slab: whole blocks, and at most 2^16
    firsts: Array  # (slabs,) int64: where each slab's entries begin
    starts: Array  # (slabs, d + 2) int32, zeros at first: where each term's begin, from there
    row: Array  # uint16: within the slab
    value: Array  # float32
    square: Array  # (n,) float32: |x|^2


@kernel
def build_index(queue: Array, rows: SparseRows, squares: Array, scale: float, index: Index) -> None:
    """Fill the index. `squares` holds |x|^2 for each row of the matrix. A task is a slab."""
    while True:
        slab, end = claim(queue)
        if slab >= end:
            return
        first, starts = slab * index.slab, index.starts[slab]
        last = minimum(first + index.slab, index.square.size)
        for i in range(first, last):
            if stopped(queue):
                return
            begin, stop = entries(rows, i)
            for entry in range(begin, stop):
                at = get(rows.terms, entry) + 2
                store(starts, at, get(starts, at) + 1)
        for at in range(2, starts.size):
            store(starts, at, get(starts, at) + get(starts, at - 1))
        for i in range(first, last):  # which moves each term's start down to its own place
            if stopped(queue):
                return
            (begin, stop), factor = entries(rows, i), unit(rows, i) * scale
            store(index.square, i, get(squares, source(rows, i)) * factor * factor)
            for entry in range(begin, stop):
                at = get(rows.terms, entry) + 1
                place = get(index.firsts, slab) + get(starts, at)
                store(starts, at, get(starts, at) + 1)
                store(index.row, place, i - first)
                store(index.value, place, get_f64(rows.values, entry) * factor)


@inlined
def _add_dots(
    rows: SparseRows, i: int, table: TermTable, j: int, index: Index, slab: int, dots: Array
) -> int:
    """Add a slab's dot products with candidate j, which is row i. Return its count of entries."""
    (begin, stop), first = entries(rows, i), get(index.firsts, slab)
    for entry in range(begin, stop):
        term = get(rows.terms, entry)
        at, value = (
            slab * index.starts.shape[1] + term,
            get(table.screen, get(table.start, term) + j),
        )
        for place in range(first + get(index.starts, at), first + get(index.starts, at + 1)):
            r = get(index.row, place)
            store(dots, r, multiply_add(value, get(index.value, place), get(dots, r)))
    return stop - begin


@kernel
def screen_by_index(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    seeds: SeedDistances,
    open_rows: OpenRows,
    index: Index,
    dots: Array,
) -> None:
    """Fill `open_rows` for the candidates that the table holds. A task is a slab.

    `dots` is a thread's float32 zeros, one for each row of a slab.
    """
    units = table.scale * table.scale * UP
    while True:
        slab, end = claim(queue)
        if slab >= end:
            return
        first = slab * index.slab
        last = minimum(first + index.slab, index.square.size)
        for j in range(seeds.state[LOADED]):
            if stopped(queue):
                return
            kept = 1 - sparse_slack(
                2 * _add_dots(rows, get(seeds.loaded, j), table, j, index, slab, dots)
            )
            factor = get(table.factor, j)
            square = get(table.square, j) * squared(factor * table.scale)
            for block in range(first // BLOCK, (last + BLOCK - 1) // BLOCK):
                gains, at = splat(0.0), (block * LANES + j) * BLOCK_PANELS
                for i in range(block * BLOCK, minimum((block + 1) * BLOCK, last), LANES):
                    squares = multiply_add(load(index.square, i) + square, kept, -TINY * TINY)
                    lower = multiply_add(load(dots, i - first), -2 * factor, squares)
                    store(dots, i - first, splat(np.float32(0)))
                    closest = load(seeds.closest, i) * units
                    savings = convert(closest, np.float32) - lower
                    mask = first_lanes(last - i) & ~at_most(savings, 0)
                    store(open_rows.mask, at, mask)
                    gains += convert(maximum(savings, 0), np.float64) * weights_at(seeds, i)
                    at += 1
                store(open_rows.gain, block * LANES + j, total(gains))
