"""The screens of k-means++: which rows each candidate may win, and for how much."""

from typing import Any

import numpy as np

from fleetmeans_kernels.centers import DenseCenters, TermTable, center_unit
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.rows import (
    DenseRows,
    SparseRows,
    entries,
    prefetch_entry,
    source,
    unit,
    weight,
)
from fleetmeans_kernels.screen import FAR, TINY, UP, Panels, first_lanes
from fleetmeans_kernels.screen_dense import (
    DenseScreen,
    center_vector,
    lower_bounds,
    pack_center,
    pack_row,
    run_tiles,
)
from fleetmeans_kernels.screen_sparse import sparse_slack
from fleetmeans_kernels.seeding import BLOCK, BLOCK_PANELS, Coverage, Prospects, weights_at
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    at_most,
    convert,
    get,
    get_wide,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    total,
)

LANE_MASK = (1 << LANES) - 1


@inlined
def _pack_candidates(screen: DenseScreen, candidates: DenseCenters, panels: Panels) -> None:
    for j in range(len(candidates.values)):
        center_vector(screen, candidates.values, j, center_unit(candidates, j), panels.scale)
        pack_row(screen, screen.spare + 1 + j, screen.centered, 0)
        store(screen.listed, j, screen.spare + 1 + j)


@kernel
def screen_dense_candidates(
    queue: Array,
    rows: DenseRows,
    candidates: DenseCenters,
    coverage: Coverage,
    prospects: Prospects,
    panels: Panels,
    packed: Array,
    spare: int,
    screen: DenseScreen,
    gains: Array,
) -> None:
    """Fill `prospects` with a dense tile, the roles swapped so that no lane idles.

    Here the rows are in the panels, and the candidates are the tile's rows. The first blocks are
    packed once, and flagged in `packed`; later ones for each step, from the thread's `spare` panel
    on. `gains` is (LANES, LANES) float64 scratch.
    """
    _pack_candidates(screen, candidates, panels)
    count, units = len(candidates.values), panels.scale * panels.scale * UP
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            first, kept = block * BLOCK, block < packed.size
            size, base = (
                minimum(coverage.closest.size - first, BLOCK),
                block * BLOCK_PANELS if kept else spare,
            )
            if not (kept and get(packed, block)):
                for i in range(first, first + size):
                    center_vector(screen, rows.values, source(rows, i), unit(rows, i), panels.scale)
                    pack_center(screen, panels, base * LANES + i - first)
                if kept:
                    store(packed, block, 1)
            for j in range(count):
                store(gains, j * LANES, splat(0.0))
            for panel in range((size + LANES - 1) >> LANE_BITS):
                facts = run_tiles(screen, panels, base + panel, 0, count)
                i = first + panel * LANES
                closest = convert(
                    multiply_add(load(coverage.closest, i), units, TINY * TINY), np.float32
                )
                present = first_lanes(size - panel * LANES)
                for j in range(count):
                    lower = maximum(lower_bounds(screen, panels, facts, j), 0)
                    savings = closest - lower * lower
                    mask = present & ~at_most(savings, 0)
                    store(prospects.mask, (block * LANES + j) * BLOCK_PANELS + panel, mask)
                    if mask:
                        wide = convert(maximum(savings, 0), np.float64) * weights_at(coverage, i)
                        store(gains, j * LANES, load(gains, j * LANES) + wide)
            for j in range(count):
                store(prospects.gain, block * LANES + j, total(load(gains, j * LANES)))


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
    return multiply_add(line, get_wide(rows.values, entry) * scale, dots)


@kernel
def screen_sparse_candidates(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    coverage: Coverage,
    prospects: Prospects,
    count: int,
    row_squares: Array,
    facts: Array,
) -> None:
    """Fill `prospects` for `count` candidates in a table without rare terms.

    `row_squares` holds |x|^2 for each row of the matrix. `facts` is (2, LANES) float32 scratch.
    """
    units = table.scale * table.scale * UP
    for j in range(LANES):
        factor = get(table.factor, j)
        store(facts, j, get(table.square, j) * (factor * table.scale) ** 2 if j < count else FAR)
        store(facts, LANES + j, -2 * factor)
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            masks, gains = block * LANES * BLOCK_PANELS, splat(0.0)
            for at in range(masks, masks + LANES * BLOCK_PANELS):
                store(prospects.mask, at, 0)
            size = minimum(coverage.closest.size - block * BLOCK, BLOCK)
            for r in range(size):
                i, coming = block * BLOCK + r, block * BLOCK + minimum(r + 2, size - 1)
                (first, last), scale = entries(rows, i), unit(rows, i) * table.scale
                square = get(row_squares, source(rows, i)) * scale * scale
                squares = (load(facts, 0) + square) * (1 - sparse_slack(2 * (last - first)))
                dots = _sparse_dots(rows, i, table, coming)
                lower = multiply_add(dots, load(facts, LANES), squares - TINY * TINY)
                savings = get(coverage.closest, i) * units - lower
                mask = LANE_MASK ^ at_most(savings, 0)
                if mask:
                    gains += convert(maximum(savings, 0), np.float64) * weight(rows, i)
                while mask:
                    at = masks + lowest_bit(mask) * BLOCK_PANELS + (r >> LANE_BITS)
                    mask &= mask - 1
                    store(prospects.mask, at, get(prospects.mask, at) | 1 << (r & (LANES - 1)))
            store(prospects.gain, block * LANES, gains)
