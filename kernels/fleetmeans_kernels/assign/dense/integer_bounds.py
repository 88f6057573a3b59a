"""From the scores of an integer tile to bounds on true distances. docs/exactness.md derives them.

The error of a row's stand-in moves its distances to all centers alike, except in the directions in
which the centers differ. So it counts in proportion to their *diameter*.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
    center_limits,
    lower_terms,
    reach_of,
    score_within,
    upper_bound,
)
from fleetmeans_kernels.assign.dense.tile_integer import block_fact, fact_place
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS, SQUARE
from fleetmeans_kernels.distance.margins import DOWN, ROUNDING, TINY, UP
from fleetmeans_kernels.runtime.jit import implements, inlined
from fleetmeans_kernels.simd import vector

#: A score plus |x|^2 is off by five roundings of |x|^2 + |c|^2, and |c|^2 <= 2 |x|^2 + 2 |x - c|^2.
#: So |x|^2 counts this much more or less, and the relative error is within UP and DOWN, twice.
_MORE = np.float32(1 + 20 * ROUNDING)
_LESS = np.float32(1 - 20 * ROUNDING)


class CenterLimits(NamedTuple):
    """No center's error exceeds `error`, nor `share` of its length plus `floor`."""

    error: float
    share: float
    floor: float
    diameter: float  # no two centers are farther apart


@implements(center_limits, Int8Blocks, Int16Blocks)
def _center_limits(screen: BlockScreen, packed: PackedCenters) -> CenterLimits:
    # The codes of a center that is all but zero leave out TINY / 2 in 2^16 features at most.
    error = 0.0
    share = 0.0
    longest = 0.0
    floor = packed.noise + 256 * TINY
    for at in range(0, packed.packed_at.size * FACTS, FACTS):
        own = vector.get_f64(packed.facts, at + ERROR)
        square = vector.get_f64(packed.facts, at + SQUARE)
        error = vector.maximum(own, error)
        longest = vector.maximum(square, longest)
        if own > floor and vector.squared(own - floor) > share * square:
            share = vector.squared(own - floor) / square
    share = vector.minimum(1.001 * vector.root(share), 2.0**20)
    return CenterLimits(error, share, floor, 2.001 * (vector.root(longest) + error))


@inlined
def _center_error(limits: CenterLimits, length: Any, estimate: Any) -> Any:
    """Bound the error of a center that is so far from a row of this length."""
    return vector.minimum(
        vector.multiply_add(length + estimate, limits.share, limits.floor), limits.error
    )


@inlined
def _upper(squares: Any, limits: CenterLimits, score: Any) -> Any:
    """Bound the distance from a row's stand-in to a true center with a score."""
    estimate = vector.root(vector.maximum(vector.multiply_add(squares, _MORE, score), 0))
    return (estimate + _center_error(limits, vector.root(squares), estimate)) * (UP * UP)


@inlined
def _score_at(squares: Any, limits: CenterLimits, distance: Any) -> Any:
    """Bound the score of a center that is at most so far from a row's stand-in."""
    by_share = vector.multiply_add(vector.root(squares), limits.share, distance + limits.floor)
    by_share *= 1 / vector.maximum(1 - limits.share, TINY)
    estimate = vector.minimum(by_share, distance + limits.error) * (UP * UP)
    return estimate * estimate * UP - squares * _LESS


@implements(reach_of, Int8Blocks, Int16Blocks)
def _reach_of(screen: BlockScreen, at: int, limits: CenterLimits, best: Any) -> Any:
    squares = block_fact(screen, at, SQUARE)
    twice = block_fact(screen, at, ERROR) * 2
    upper = _upper(squares, limits, best)
    rival = vector.minimum(
        upper + twice, vector.root(vector.multiply_add(twice, limits.diameter, upper * upper))
    )
    return _score_at(squares, limits, rival)


@implements(score_within, Int8Blocks, Int16Blocks)
def _score_within(screen: BlockScreen, at: int, limits: CenterLimits, squares: Any) -> Any:
    distance = vector.root(squares) + block_fact(screen, at, ERROR)
    return _score_at(block_fact(screen, at, SQUARE), limits, distance)


@implements(upper_bound, Int8Blocks, Int16Blocks)
def _upper_bound(screen: BlockScreen, at: int, limits: CenterLimits, score: Any) -> Any:
    to_stand_in = _upper(block_fact(screen, at, SQUARE), limits, score)
    return (to_stand_in + block_fact(screen, at, ERROR)) * UP


@implements(lower_terms, Int8Blocks, Int16Blocks)
def _lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    return block_fact(screen, at, SQUARE) * _LESS, DOWN * DOWN, block_fact(screen, at, ERROR)


@inlined
def lead_of(
    screen: BlockScreen, at: int, limits: CenterLimits, best: Any, second: Any
) -> tuple[Any, Any]:
    """Return by how much the best center leads those that score `second` or more, at least.

    Also returns how far the rows are from those, at least.
    """
    squares = block_fact(screen, at, SQUARE)
    error = block_fact(screen, at, ERROR)
    upper = _upper(squares, limits, best)
    estimate = vector.root(vector.maximum(vector.multiply_add(squares, _LESS, second), 0))
    lower = vector.maximum(
        estimate * (DOWN * DOWN) - _center_error(limits, vector.root(squares), estimate), 0
    )
    gap = lower * lower * DOWN - vector.multiply_add(error, 2 * limits.diameter, upper * upper) * UP
    upper += error
    lower -= error
    rival = vector.where_at_most(
        gap, 0, lower, vector.maximum(vector.root(vector.multiply_add(upper, upper, gap)), lower)
    )
    return rival * DOWN - upper * UP, lower


@inlined
def score_error(row_square: Any, row_error: Any, center_square: Any, center_error: Any) -> Any:
    """Bound how far a score is from the true |c|^2 - 2 x.c, given facts of both stand-ins.

    Both errors count in proportion to the center's length, so this is tight for short centers. It
    grows with each argument.
    """
    length = vector.root(center_square)
    lengths = vector.root(row_square) + row_error + (length + center_error)
    half = vector.multiply_add(row_error, length, lengths * center_error)
    return vector.multiply_add(half, np.float32(2.001), row_square * np.float32(ROUNDING))


@inlined
def pair_error(screen: Int8Blocks, at: int, lane: int, packed: PackedCenters, j: int) -> Any:
    """Return the `score_error` for center j and one row of the block at an offset."""
    square_bits = np.int32(vector.get(screen.blocks, fact_place(screen, at, SQUARE) + lane))
    error_bits = np.int32(vector.get(screen.blocks, fact_place(screen, at, ERROR) + lane))
    return score_error(
        vector.reinterpret(square_bits, np.float32),
        vector.reinterpret(error_bits, np.float32),
        vector.get(packed.facts, j * FACTS + SQUARE),
        vector.get(packed.facts, j * FACTS + ERROR),
    )
