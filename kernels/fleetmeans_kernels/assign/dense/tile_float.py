"""The float32 tile, and the float64 tile for rows so far from the origin that float32 fails.

A word is one feature here. A packed center c is -2 c, followed by |c|^2. A block is the d features
of its rows, followed by their |x|^2. The float32 tile sums |c|^2 - 2 x.c. The float64 tile sums
squared differences instead, so its scores are whole squared distances.

Rows and centers are *centered*: `packed.origin` is subtracted, and the rest multiplied by
`packed.scale`. `at` is the flat index in `screen.blocks` at which a block starts. `packed.noise` is
how far the reference may be from a true distance. docs/exactness.md derives the margins.

`ROUNDING` and `ROUNDING_F64` are the relative errors of one float32 and one float64 operation. `UP`
and `DOWN` are factors just above and below one, which keep a bound true through rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    Float64Blocks,
    FloatBlocks,
    PackedCenters,
)
from fleetmeans_kernels.assign.dense.packing import (
    ERROR,
    FACTS,
    SQUARE,
    Centering,
    center_vector,
    centered_features,
)
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, load_at_least, prefetch_range, source, unit
from fleetmeans_kernels.distance.margins import DOWN, ROUNDING, ROUNDING_F64, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined, inlined_per_dtype
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: How many rows ahead packing prefetches, if the rows lie scattered in memory.
_SCATTERED_AHEAD = 2 * LANES
#: How many rows ahead packing prefetches, if the rows are consecutive.
_CONSECUTIVE_AHEAD = 4 * LANES
#: For a center at the distance t, one score is off by at most 3 row errors + 2 `relative` t^2 (see
#: `FloatLimits`). These are the 3 and the 2, each with one more for the rounding of the bound.
_ROW_ERRORS = 4
_RELATIVE_ERRORS = 3
#: A reach compares two scores, so it takes twice the 3 and the 2, and again one more of each.
_REACH_ROW_ERRORS = 7
_REACH_RELATIVE_ERRORS = 5


@implements(blocks.pack_center, FloatBlocks, Float64Blocks)
def _pack_float_center(
    screen: BlockScreen, packed: PackedCenters, centers: CenterArray, center: int, j: int
) -> None:
    """Write -2 c and |c|^2 into `packed.words[j]`, for c the centered `centers.values[center]`.

    Its ERROR fact, which lower bounds take off, is only the reference's noise.
    """
    d = packed.origin.size
    square = 0.0
    for f in range(d):
        value = vector.get_f64(centers.values, center * d + f) * center_unit(centers, center)
        value = (value - vector.get(packed.origin, f)) * packed.scale
        vector.store(packed.words, j * (d + 1) + f, -2 * value)
        square += value * value
    vector.store(packed.words, j * (d + 1) + d, square)
    vector.store(packed.facts, j * FACTS + ERROR, packed.noise)


@inlined
def _center_short_rows(
    screen: BlockScreen,
    rows: DenseRows,
    values: Array,
    origin: Any,
    scale: float,
    r: int,
    count: int,
) -> None:
    """Center `LANES` rows into `screen.centered`, and note in `screen.starts` where each begins.

    Each row must fit in `origin`, a vector of 4, 8 or 16 lanes, and only so many values are written
    for it. That saves a loop over its features and, for the shortest rows, most of the arithmetic.
    The lanes after the features may hold anything, since `_make_block` does not copy them.

    `r` and `count` are as in `_make_block`. `values` is `rows.values`. `rows` must not be a subset.
    """
    d = values.shape[1]
    for lane in range(LANES):
        i = vector.get(screen.row, vector.minimum(r + lane, count - 1))
        features = load_at_least(values, i * d, d, vector.zeros_like(origin))
        centered = centered_features(features, origin, unit(rows, i), scale)
        start = lane * screen.centered.shape[1]
        vector.store(screen.centered, start, centered)
        vector.store(screen.starts, lane, start)


@inlined_per_dtype
def _center_rows(
    screen: BlockScreen, rows: DenseRows, values: Array, packed: PackedCenters, r: int, count: int
) -> None:
    """Center `LANES` rows into `screen.centered`, and note in `screen.starts` where each begins.

    `r` and `count` are as in `_make_block`. `values` is `rows.values`, for the branch on its dtype.
    """
    d = packed.origin.size
    first_row = vector.get(screen.row, 0)
    extent = vector.get(screen.row, count - 1) - first_row
    is_scattered = rows.subset.size > 0 or extent != count - 1
    if d <= LANES and not is_scattered:
        # Each cache line is asked for once, and not for each of its rows.
        prefetch_range(values, (first_row + r + _CONSECUTIVE_AHEAD) * d, LANES * d)
        if d <= QUAD:
            quad = vector.load_quad(packed.origin, 0)
            _center_short_rows(screen, rows, values, quad, packed.scale, r, count)
        elif d <= LANES // 2:
            half = vector.load_half(packed.origin, 0)
            _center_short_rows(screen, rows, values, half, packed.scale, r, count)
        else:
            whole = vector.load(packed.origin, 0)
            _center_short_rows(screen, rows, values, whole, packed.scale, r, count)
        return
    for lane in range(LANES):
        i = vector.get(screen.row, vector.minimum(r + lane, count - 1))
        row = source(rows, i)  # its index in `values`, of which `rows` may be a subset
        later = i + _CONSECUTIVE_AHEAD  # which may be in the next batch
        if is_scattered:
            position = vector.minimum(r + lane + _SCATTERED_AHEAD, count - 1)
            later = source(rows, vector.get(screen.row, position))
        centering = Centering(packed.origin, unit(rows, i), packed.scale)
        start = lane * screen.centered.shape[1]
        center_vector(values, row, centering, screen.centered, start, later)
        vector.store(screen.starts, lane, start)


@implements(blocks.make_block, FloatBlocks, Float64Blocks)
def _make_block(
    screen: BlockScreen, rows: DenseRows, packed: PackedCenters, r: int, count: int, at: int
) -> bool:
    """Center `LANES` rows at a time, transpose them into the block, and then append |x|^2.

    The rows are those from position r on in `screen.row`, a batch of `count` indices. Lanes past
    its end repeat its last row. Returns whether all are finite and no longer than `LONGEST`.
    """
    d = packed.origin.size
    for first_lane in range(0, BLOCK_ROWS, LANES):
        _center_rows(screen, rows, rows.values, packed, r + first_lane, count)
        for f in range(0, d, LANES):
            target = at + f * BLOCK_ROWS + first_lane
            # Up to 16 features from f on become one vector each, with a lane for each row.
            vector.transpose(
                screen.centered, screen.starts, f, screen.blocks, target, BLOCK_ROWS, d - f
            )
    squares = vector.zeros_like(vector.load_block(screen.blocks, at))
    for f in range(d):
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        squares = vector.multiply_add(values, values, squares)
    vector.store(screen.blocks, at + d * BLOCK_ROWS, squares)
    return vector.at_most(squares, blocks.LONGEST * blocks.LONGEST) == first_bits(BLOCK_ROWS)


@inlined
def _row_squares(screen: BlockScreen, at: int) -> Any:
    """Return |x|^2 for each row of the block."""
    return vector.load_block(screen.blocks, at + (screen.blocks.shape[1] - 1) * BLOCK_ROWS)


@implements(blocks.score_tile, FloatBlocks)
def _score_tile(
    screen: FloatBlocks, at: int, packed: PackedCenters, slot: int, used: int, ahead: int
) -> Any:
    """Return the block's four vectors of scores for the centers `span[slot : slot + 4]`.

    Each center's sum starts at |c|^2, and gains x[f] * -2 c[f] for each feature f. `ahead`, a flat
    index in `screen.blocks`, and `used`, the centers that are wanted, only steer prefetching.
    """
    words = packed.words
    d = packed.origin.size
    start0, start1, start2, start3 = blocks.tile_centers(screen, slot, d + 1)
    sum0 = vector.block_of(vector.get(words, start0 + d))
    sum1 = vector.block_of(vector.get(words, start1 + d))
    sum2 = vector.block_of(vector.get(words, start2 + d))
    sum3 = vector.block_of(vector.get(words, start3 + d))
    for f in range(d):
        blocks.prefetch_part(screen, ahead, used, f, 1)
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        sum0 = vector.multiply_add(values, vector.get(words, start0 + f), sum0)
        sum1 = vector.multiply_add(values, vector.get(words, start1 + f), sum1)
        sum2 = vector.multiply_add(values, vector.get(words, start2 + f), sum2)
        sum3 = vector.multiply_add(values, vector.get(words, start3 + f), sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _two_distances(screen: Float64Blocks, at: int, packed: PackedCenters, slot: int) -> Any:
    """Return the block's squared distances to the centers `span[slot : slot + 2]`, as float32.

    The float64 sums of two centers fill the registers.
    """
    words = packed.words
    d = packed.origin.size
    first = vector.get(screen.span, slot)
    second = vector.get(screen.span, slot + 1)
    zeros = vector.zeros_like(vector.load_block(screen.blocks, at))
    # In a float screen the SQUARE fact is zero for a real center, and huge for the filler,
    # which pads a span and must never win.
    sum0 = zeros + vector.get(packed.facts, first * FACTS + SQUARE)
    sum1 = zeros + vector.get(packed.facts, second * FACTS + SQUARE)
    for f in range(d):
        values = vector.load_block(screen.blocks, at + f * BLOCK_ROWS)
        gaps0 = values + vector.get(words, first * (d + 1) + f) * 0.5  # x - c, as a word is -2 c
        gaps1 = values + vector.get(words, second * (d + 1) + f) * 0.5
        sum0 = vector.multiply_add(gaps0, gaps0, sum0)
        sum1 = vector.multiply_add(gaps1, gaps1, sum1)
    return vector.convert(sum0, np.float32), vector.convert(sum1, np.float32)


@implements(blocks.score_tile, Float64Blocks)
def _score_float64_tile(
    screen: Float64Blocks, at: int, packed: PackedCenters, slot: int, used: int, ahead: int
) -> Any:
    """Return the block's four vectors of squared distances to `span[slot : slot + 4]`."""
    a, b = _two_distances(screen, at, packed, slot)
    c, d = _two_distances(screen, at, packed, slot + 2)
    return a, b, c, d


class FloatLimits(NamedTuple):
    """The error of a float screen. A row's *row error* is `row_share` * |x|^2.

    For a center at the distance t, the estimate of t^2 is off by at most
    3 * row error + 2 * `relative` * t^2. In float32 that is because a score is off by at most
    `row_share` * (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 t^2.
    """

    row_share: float
    relative: float
    noise: float  # twice the square of `PackedCenters.noise`


@implements(blocks.center_limits, FloatBlocks)
def _center_limits(screen: FloatBlocks, packed: PackedCenters) -> FloatLimits:
    """Return float32's error. A score takes two roundings a feature, and under 16 besides."""
    share = (2 * packed.origin.size + 16) * ROUNDING
    return FloatLimits(share, share, 2 * vector.squared(packed.noise))


@implements(blocks.center_limits, Float64Blocks)
def _float64_center_limits(screen: Float64Blocks, packed: PackedCenters) -> FloatLimits:
    """Return the error of the float64 screen.

    The row error is from subtracting the origin, and the rest from the sum and from float32.
    """
    row_share = 16 * vector.squared(ROUNDING_F64) / ROUNDING
    relative = 8 * ROUNDING + packed.origin.size * ROUNDING_F64
    return FloatLimits(row_share, relative, 2 * vector.squared(packed.noise))


@generic
def _row_terms(screen: BlockScreen, at: int, limits: FloatLimits) -> Any:
    """Return for each row what a score lacks to be a squared distance, and the row error."""


@implements(_row_terms, FloatBlocks)
def _float32_terms(screen: FloatBlocks, at: int, limits: FloatLimits) -> Any:
    squares = _row_squares(screen, at)
    return squares, squares * limits.row_share


@implements(_row_terms, Float64Blocks)
def _float64_terms(screen: Float64Blocks, at: int, limits: FloatLimits) -> Any:
    row_error = vector.convert(_row_squares(screen, at) * limits.row_share, np.float32)
    return vector.block_of(np.float32(0)), row_error


@implements(blocks.reach_of, FloatBlocks, Float64Blocks)
def _reach_of(screen: BlockScreen, at: int, limits: FloatLimits, best: Any) -> Any:
    """Return `best` plus the errors of two scores at the distance that `best` estimates."""
    squares, row_error = _row_terms(screen, at, limits)
    margin = vector.multiply_add(row_error, _REACH_ROW_ERRORS, limits.noise)
    estimate = vector.maximum(best + squares, 0)
    return best + vector.multiply_add(estimate, _REACH_RELATIVE_ERRORS * limits.relative, margin)


@implements(blocks.score_within, FloatBlocks, Float64Blocks)
def _score_within(screen: BlockScreen, at: int, limits: FloatLimits, square: Any) -> Any:
    """Return the exact score at the squared distance `square`, plus the error of one score."""
    squares, row_error = _row_terms(screen, at, limits)
    most = vector.multiply_add(square, 1 + _RELATIVE_ERRORS * limits.relative, limits.noise)
    return vector.multiply_add(row_error, _ROW_ERRORS, most - squares)


@implements(blocks.upper_bound, FloatBlocks, Float64Blocks)
def _upper_bound(screen: BlockScreen, at: int, limits: FloatLimits, score: Any) -> Any:
    """Return for each row an upper bound on its distance t to a center with this `score`.

    It solves the inequality of `FloatLimits` for the greatest t, and adds the reference's noise.
    """
    squares, row_error = _row_terms(screen, at, limits)
    most = vector.multiply_add(row_error, _ROW_ERRORS, score + squares)
    estimate = vector.root(vector.maximum(most, 0))
    factor = UP / vector.root(vector.maximum(1 - _RELATIVE_ERRORS * limits.relative, TINY))
    return vector.multiply_add(estimate, factor, 2 * vector.root(limits.noise))


@implements(blocks.lower_terms, FloatBlocks, Float64Blocks)
def _lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    """Return (s, factor, error), such that t >= factor * sqrt(score + s) - error for each row.

    The terms solve the inequality of `FloatLimits` for the least distance t.
    """
    limits = blocks.center_limits(screen, packed)
    squares, row_error = _row_terms(screen, at, limits)
    least_squares = vector.multiply_add(row_error, -_ROW_ERRORS, squares)
    factor = np.float32(DOWN / vector.root(1 + _RELATIVE_ERRORS * limits.relative))
    return least_squares, factor, vector.block_of(np.float32(vector.root(limits.noise)))
