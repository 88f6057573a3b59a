"""The float32 tile, and the float64 tile for rows so far from the origin that float32 fails.

A word is one feature. A center's words are its features times -2 and then its square, and a block's
last word is its rows' squares. The float64 tile sums squared differences instead, so its scores are
whole squared distances.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    LONGEST,
    BlockScreen,
    Float64Blocks,
    FloatBlocks,
    PackedCenters,
    ask_for_lines,
    center_limits,
    lower_terms,
    make_block,
    pack_center,
    reach_of,
    score_tile,
    score_within,
    tile_centers,
    upper_bound,
)
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS, SQUARE, center_vector
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, prefetch_row, source, unit
from fleetmeans_kernels.distance.margins import (
    DOWN,
    ROUNDING,
    ROUNDING_F64,
    TINY,
    UP,
)
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import generic, implements, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits


@implements(pack_center, FloatBlocks, Float64Blocks)
def _pack_float_center(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    d = packed.origin.size
    square = 0.0
    for f in range(d):
        value = vector.get_f64(centers.values, center * d + f) * center_unit(centers, center)
        value = (value - vector.get(packed.origin, f)) * packed.scale
        vector.store(packed.words, j * (d + 1) + f, -2 * value)
        square += value * value
    vector.store(packed.words, j * (d + 1) + d, square)
    vector.store(packed.facts, j * FACTS + ERROR, packed.noise)


@implements(make_block, FloatBlocks, Float64Blocks)
def _make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, at: int
) -> bool:
    d = packed.origin.size
    width = screen.centered.shape[1]
    extent = vector.get(screen.row, count - 1) - vector.get(screen.row, 0)
    is_scattered = rows.subset.size > 0 or extent != count - 1
    for lanes in range(0, BLOCK_ROWS, LANES):
        for lane in range(LANES):
            i = vector.get(screen.row, vector.minimum(r + lanes + lane, count - 1))
            row = source(rows, i)
            factor = unit(rows, i)
            if is_scattered:
                coming = vector.minimum(r + lanes + lane + 2 * LANES, count - 1)
                prefetch_row(rows, vector.get(screen.row, coming))
            else:  # which may be in the next batch
                prefetch_row(rows, i + 4 * LANES)
            center_vector(
                packed.origin, rows.values, row, factor, packed.scale, screen.centered, lane * width
            )
            vector.store(screen.starts, lane, lane * width)
        for f in range(0, d, LANES):
            place = at + f * BLOCK_ROWS + lanes
            vector.transpose(
                screen.centered, screen.starts, 0, f, screen.blocks, place, BLOCK_ROWS, d - f
            )
    squares = vector.zeros_like(vector.load_block(screen.blocks, at))
    for f in range(d):
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        squares = vector.multiply_add(values, values, squares)
    vector.store(screen.blocks, at + d * BLOCK_ROWS, squares)
    return vector.at_most(squares, LONGEST * LONGEST) == first_bits(BLOCK_ROWS)


@inlined
def _squares(screen: BlockScreen, at: int) -> Any:
    return vector.load_block(screen.blocks, at + (screen.blocks.shape[1] - 1) * BLOCK_ROWS)


@implements(score_tile, FloatBlocks)
def _score_tile(
    screen: FloatBlocks, at: int, packed: PackedCenters, slot: int, used: int, coming: int
) -> Any:
    words = packed.words
    d = packed.origin.size
    starts = tile_centers(screen, slot, d + 1)
    sum0 = vector.block_of(vector.get(words, starts[0] + d))
    sum1 = vector.block_of(vector.get(words, starts[1] + d))
    sum2 = vector.block_of(vector.get(words, starts[2] + d))
    sum3 = vector.block_of(vector.get(words, starts[3] + d))
    for f in range(d):
        ask_for_lines(screen, coming, used, f, 1)
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        sum0 = vector.multiply_add(values, vector.get(words, starts[0] + f), sum0)
        sum1 = vector.multiply_add(values, vector.get(words, starts[1] + f), sum1)
        sum2 = vector.multiply_add(values, vector.get(words, starts[2] + f), sum2)
        sum3 = vector.multiply_add(values, vector.get(words, starts[3] + f), sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _two_distances(screen: Float64Blocks, at: int, packed: PackedCenters, slot: int) -> Any:
    """Return a block's squared distances to two centers from a slot on. Two fill the registers."""
    words = packed.words
    d = packed.origin.size
    first = vector.get(screen.span, slot)
    second = vector.get(screen.span, slot + 1)
    zeros = vector.zeros_like(vector.load_block(screen.blocks, at))
    sum0 = zeros + vector.get(
        packed.facts, first * FACTS + SQUARE
    )  # FAR for the center that fills tiles
    sum1 = zeros + vector.get(packed.facts, second * FACTS + SQUARE)
    for f in range(d):
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        gaps0 = values + vector.get(words, first * (d + 1) + f) * 0.5
        gaps1 = values + vector.get(words, second * (d + 1) + f) * 0.5
        sum0 = vector.multiply_add(gaps0, gaps0, sum0)
        sum1 = vector.multiply_add(gaps1, gaps1, sum1)
    return vector.convert(sum0, np.float32), vector.convert(sum1, np.float32)


@implements(score_tile, Float64Blocks)
def _score_float64_tile(
    screen: Float64Blocks, at: int, packed: PackedCenters, slot: int, used: int, coming: int
) -> Any:
    a, b = _two_distances(screen, at, packed, slot)
    c, d = _two_distances(screen, at, packed, slot + 2)
    return a, b, c, d


class FloatLimits(NamedTuple):
    """For a center at a distance t, score + squares is within 3 doubt + 2 relative t^2 of t^2.

    `_squares_and_doubt` gives the two vectors in that. A float32 score is off by at most
    slack * (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 t^2.
    """

    slack: float
    relative: float
    noise: float  # twice the square of `PackedCenters.noise`


@implements(center_limits, FloatBlocks)
def _center_limits(screen: FloatBlocks, packed: PackedCenters) -> FloatLimits:
    slack = (2 * packed.origin.size + 16) * ROUNDING
    return FloatLimits(slack, slack, 2 * vector.squared(packed.noise))


@implements(center_limits, Float64Blocks)
def _float64_center_limits(screen: Float64Blocks, packed: PackedCenters) -> FloatLimits:
    relative = 8 * ROUNDING + packed.origin.size * ROUNDING_F64
    return FloatLimits(
        16 * vector.squared(ROUNDING_F64) / ROUNDING, relative, 2 * vector.squared(packed.noise)
    )


@generic
def _squares_and_doubt(screen: BlockScreen, at: int, limits: FloatLimits) -> Any:
    """Return what a block's scores lack to be squared distances, and slack * |x|^2."""


@implements(_squares_and_doubt, FloatBlocks)
def _float32_terms(screen: FloatBlocks, at: int, limits: FloatLimits) -> Any:
    return _squares(screen, at), _squares(screen, at) * limits.slack


@implements(_squares_and_doubt, Float64Blocks)
def _float64_terms(screen: Float64Blocks, at: int, limits: FloatLimits) -> Any:
    return vector.block_of(np.float32(0)), vector.convert(
        _squares(screen, at) * limits.slack, np.float32
    )


@implements(reach_of, FloatBlocks, Float64Blocks)
def _reach_of(screen: BlockScreen, at: int, limits: FloatLimits, best: Any) -> Any:
    squares, doubt = _squares_and_doubt(screen, at, limits)
    margin = vector.multiply_add(doubt, 7, limits.noise)
    return best + vector.multiply_add(
        vector.maximum(best + squares, 0), 5 * limits.relative, margin
    )


@implements(score_within, FloatBlocks, Float64Blocks)
def _score_within(screen: BlockScreen, at: int, limits: FloatLimits, square: Any) -> Any:
    squares, doubt = _squares_and_doubt(screen, at, limits)
    most = vector.multiply_add(square, 1 + 3 * limits.relative, limits.noise)
    return vector.multiply_add(doubt, 4, most - squares)


@implements(upper_bound, FloatBlocks, Float64Blocks)
def _upper_bound(screen: BlockScreen, at: int, limits: FloatLimits, score: Any) -> Any:
    squares, doubt = _squares_and_doubt(screen, at, limits)
    estimate = vector.root(vector.maximum(vector.multiply_add(doubt, 4, score + squares), 0))
    factor = UP / vector.root(vector.maximum(1 - 3 * limits.relative, TINY))
    return vector.multiply_add(estimate, factor, 2 * vector.root(limits.noise))


@implements(lower_terms, FloatBlocks, Float64Blocks)
def _lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    limits = center_limits(screen, packed)
    squares, doubt = _squares_and_doubt(screen, at, limits)
    factor = np.float32(DOWN / vector.root(1 + 3 * limits.relative))
    return (
        vector.multiply_add(doubt, -4, squares),
        factor,
        vector.block_of(np.float32(vector.root(limits.noise))),
    )
