"""The flat scan's float32 tile. A word is one feature, and a center's are stored times -2."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.flat.blocks import (
    LONGEST,
    FloatBlocks,
    PackedCenters,
    block_start,
    center_limits,
    make_block,
    pack_flat_center,
    reach_of,
    score_tile,
    score_within,
    tile_centers,
)
from fleetmeans_kernels.assign.stand_ins import FACTS, SQUARE, center_vector
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, prefetch_row, source, unit
from fleetmeans_kernels.distance.margins import ROUNDING
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import implements, inlined
from fleetmeans_kernels.simd.masks import first_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    block_of,
    get,
    get_f64,
    load_block,
    maximum,
    minimum,
    multiply_add,
    squared,
    store,
    transpose,
)


@implements(pack_flat_center, FloatBlocks)
def _pack_center(screen: FloatBlocks, packed: PackedCenters, centers: CenterArray, j: int) -> None:
    d, square = packed.origin.size, 0.0
    for f in range(d):
        value = get_f64(centers.values, j * d + f) * center_unit(centers, j)
        value = (value - get(packed.origin, f)) * packed.scale
        store(packed.words, j * d + f, -2 * value)
        square += value * value
    store(packed.facts, j * FACTS + SQUARE, square)


@implements(make_block, FloatBlocks)
def _make_block(
    screen: FloatBlocks, rows: DenseRows, packed: PackedCenters, r: int, count: int
) -> bool:
    at, d, width = block_start(screen, r), packed.origin.size, screen.centered.shape[1]
    for lanes in range(0, BLOCK_ROWS, LANES):
        for lane in range(LANES):
            i = get(screen.row, minimum(r + lanes + lane, count - 1))
            row, factor = source(rows, i), unit(rows, i)
            prefetch_row(rows, get(screen.row, minimum(r + lanes + lane + 2 * LANES, count - 1)))
            center_vector(
                packed.origin, rows.values, row, factor, packed.scale, screen.centered, lane * width
            )
            store(screen.starts, lane, lane * width)
        for f in range(0, d, LANES):
            place = at + f * BLOCK_ROWS + lanes
            transpose(screen.centered, screen.starts, 0, f, screen.blocks, place, BLOCK_ROWS, d - f)
    squares = block_of(np.float32(0))
    for f in range(d):
        values = load_block(screen.blocks, at + f * BLOCK_ROWS)
        squares = multiply_add(values, values, squares)
    store(screen.blocks, at + d * BLOCK_ROWS, squares)
    return at_most(squares, LONGEST * LONGEST) == first_bits(BLOCK_ROWS)


@inlined
def _squares(screen: FloatBlocks, at: int) -> Any:
    return load_block(screen.blocks, at + (screen.blocks.shape[1] - 1) * BLOCK_ROWS)


@implements(score_tile, FloatBlocks)
def _score_tile(screen: FloatBlocks, at: int, packed: PackedCenters, slot: int, coming: int) -> Any:
    words, facts, d = packed.words, packed.facts, packed.origin.size
    starts, known = tile_centers(screen, slot, d), tile_centers(screen, slot, FACTS)
    sum0, sum1 = block_of(get(facts, known[0] + SQUARE)), block_of(get(facts, known[1] + SQUARE))
    sum2, sum3 = block_of(get(facts, known[2] + SQUARE)), block_of(get(facts, known[3] + SQUARE))
    for f in range(d):
        values = load_block(screen.blocks, at + f * BLOCK_ROWS)
        sum0 = multiply_add(values, get(words, starts[0] + f), sum0)
        sum1 = multiply_add(values, get(words, starts[1] + f), sum1)
        sum2 = multiply_add(values, get(words, starts[2] + f), sum2)
        sum3 = multiply_add(values, get(words, starts[3] + f), sum3)
    return sum0, sum1, sum2, sum3


@implements(center_limits, FloatBlocks)
def _center_limits(screen: FloatBlocks, packed: PackedCenters) -> tuple[float, float]:
    return (2 * packed.origin.size + 16) * ROUNDING, 2 * squared(packed.noise)


@implements(reach_of, FloatBlocks)
def _reach_of(screen: FloatBlocks, at: int, limits: tuple[float, float], best: Any) -> Any:
    """A score is off by at most slack * (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 |x - c|^2."""
    (slack, noise), squares = limits, _squares(screen, at)
    margin = multiply_add(squares, 7 * slack, noise)
    return best + multiply_add(maximum(best + squares, 0), 5 * slack, margin)


@implements(score_within, FloatBlocks)
def _score_within(screen: FloatBlocks, at: int, limits: tuple[float, float], squares: Any) -> Any:
    slack, noise = limits
    return multiply_add(
        _squares(screen, at), 4 * slack - 1, multiply_add(squares, 1 + 3 * slack, noise)
    )
