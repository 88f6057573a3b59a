"""The candidates of k-means++ for dense rows, and the screen of which rows each may win."""

import numpy as np

from fleetmeans_kernels.assign.panels.pack import (
    DenseScreen,
    lower_bounds,
    pack_center,
    pack_row,
    run_tiles,
    take_vector,
)
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import TINY, UP, Panels
from fleetmeans_kernels.distance.reference import measure_center
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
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
    store,
    total,
)


@kernel
def load_dense_candidates(rows: DenseRows, seeds: SeedDistances, candidates: CenterArray) -> None:
    """Copy the rows that are to be loaded, as centers."""
    d = candidates.values.shape[1]
    for j in range(seeds.state[LOADED]):
        i = get(seeds.loaded, j)
        row, factor = source(rows, i) * d, unit(rows, i)
        for f in range(d):
            store(candidates.values, j * d + f, get_f64(rows.values, row + f) * factor)
        measure_center(candidates, j)


@inlined
def _pack_candidates(
    screen: DenseScreen, candidates: CenterArray, count: int, panels: Panels
) -> None:
    for j in range(count):
        take_vector(screen, candidates.values, j, center_unit(candidates, j), panels.scale)
        pack_row(screen, screen.spare + 1 + j, screen.centered, 0)
        store(screen.listed, j, screen.spare + 1 + j)


@kernel
def screen_dense_candidates(
    queue: Array,
    rows: DenseRows,
    candidates: CenterArray,
    seeds: SeedDistances,
    open_rows: OpenRows,
    panels: Panels,
    packed: Array,
    spare: int,
    screen: DenseScreen,
    gains: Array,
) -> None:
    """Fill `open_rows` with a dense tile, the roles swapped so that no lane idles.

    Here the rows are in the panels, and the candidates are the tile's rows. The first blocks are
    packed once, and flagged in `packed`; later ones for each step, from the thread's `spare` panel
    on. `gains` is (LANES, LANES) float64 scratch.
    """
    count, units = seeds.state[LOADED], panels.scale * panels.scale * UP
    _pack_candidates(screen, candidates, count, panels)
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for block in range(begin, end):
            first, kept = block * BLOCK, block < packed.size
            size, base = (
                minimum(seeds.closest.size - first, BLOCK),
                block * BLOCK_PANELS if kept else spare,
            )
            if not (kept and get(packed, block)):
                for i in range(first, first + size):
                    take_vector(screen, rows.values, source(rows, i), unit(rows, i), panels.scale)
                    pack_center(screen, panels, base * LANES + i - first)
                if kept:
                    store(packed, block, 1)
            for j in range(count):
                store(gains, j * LANES, splat(0.0))
            for panel in range((size + LANES - 1) >> LANE_BITS):
                facts = run_tiles(screen, panels, base + panel, 0, count)
                i = first + panel * LANES
                closest = convert(
                    multiply_add(load(seeds.closest, i), units, TINY * TINY), np.float32
                )
                present = first_lanes(size - panel * LANES)
                for j in range(count):
                    lower = maximum(lower_bounds(screen, panels, facts, j), 0)
                    savings = closest - lower * lower
                    mask = present & ~at_most(savings, 0)
                    store(open_rows.mask, (block * LANES + j) * BLOCK_PANELS + panel, mask)
                    if mask:
                        wide = convert(maximum(savings, 0), np.float64) * weights_at(seeds, i)
                        store(gains, j * LANES, load(gains, j * LANES) + wide)
            for j in range(count):
                store(open_rows.gain, block * LANES + j, total(load(gains, j * LANES)))
