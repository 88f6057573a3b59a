"""From the scores of an integer tile to bounds on true distances. docs/exactness.md derives them.

Here x and c are a true row and center, x' and c' the packed ones, and e(x) and e(c) their errors:
|x - x'| <= e(x). A score plus |x'|^2 estimates |x' - c'|^2. A row's error moves its distances to
all centers alike, except in the directions in which the centers differ. So when two centers are
compared, it counts in proportion to the centers' *diameter*.

`at` is the flat index in `screen.blocks` at which a block starts, and `squares` is |x'|^2 for each
of its rows. Of a packed vector's facts, SQUARE is its squared length and ERROR its e.

`UP` and `DOWN` are factors just above and below one, which keep a bound true through rounding.
`TINY` is a small length that covers underflow. `ROUNDING` is the relative error of one float32
operation.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
)
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS, SQUARE
from fleetmeans_kernels.assign.dense.tile_integer import block_fact, fact_offset
from fleetmeans_kernels.distance.margins import DOWN, ROUNDING, TINY, UP
from fleetmeans_kernels.runtime.jit import implements, inlined
from fleetmeans_kernels.simd import vector

#: A score plus |x|^2 is off by five roundings of |x|^2 + |c|^2, and |c|^2 <= 2 |x|^2 + 2 |x - c|^2.
#: So |x|^2 counts this much more or less, and the relative error is within UP and DOWN, twice.
_MORE = np.float32(1 + 20 * ROUNDING)
_LESS = np.float32(1 - 20 * ROUNDING)
#: The error of a center that is all but zero: TINY / 2 in each of 2^16 features at most, doubled.
_LEAST_ERROR = 256 * TINY
#: The factors 1 and 2, with a margin for the rounding of what they multiply.
_ONCE = 1.001
_TWICE = 2.001
#: A cap that keeps `CenterLimits.share` finite. Any share from 1 on is of no use anyway.
_LARGEST_SHARE = 2.0**20


class CenterLimits(NamedTuple):
    """What holds for every center: e(c) <= `error`, and e(c) <= `share` * |c'| + `floor`."""

    error: float
    share: float
    floor: float
    diameter: float  # no two centers are farther apart


@implements(blocks.center_limits, Int8Blocks, Int16Blocks)
def _center_limits(screen: BlockScreen, packed: PackedCenters) -> CenterLimits:
    """Return the limits that hold for all packed centers.

    `packed.noise` is how far the reference may be from a true distance. Each e(c) includes it.
    """
    error = 0.0
    squared_share = 0.0
    largest_square = 0.0
    floor = packed.noise + _LEAST_ERROR
    for start in range(0, packed.packed_at.size * FACTS, FACTS):
        own_error = vector.get_f64(packed.facts, start + ERROR)
        square = vector.get_f64(packed.facts, start + SQUARE)
        error = vector.maximum(own_error, error)
        largest_square = vector.maximum(square, largest_square)
        if own_error > floor and vector.squared(own_error - floor) > squared_share * square:
            squared_share = vector.squared(own_error - floor) / square
    share = vector.minimum(_ONCE * vector.root(squared_share), _LARGEST_SHARE)
    diameter = _TWICE * (vector.root(largest_square) + error)
    return CenterLimits(error, share, floor, diameter)


@inlined
def _center_error(limits: CenterLimits, length: Any, estimate: Any) -> Any:
    """Return a bound on e(c), given |x'| as `length` and |x' - c'| as `estimate`.

    It uses |c'| <= length + estimate.
    """
    by_share = vector.multiply_add(length + estimate, limits.share, limits.floor)
    return vector.minimum(by_share, limits.error)


@inlined
def _upper(squares: Any, limits: CenterLimits, score: Any) -> Any:
    """Return an upper bound on |x' - c| for a center with this score."""
    estimate = vector.root(vector.maximum(vector.multiply_add(squares, _MORE, score), 0))
    return (estimate + _center_error(limits, vector.root(squares), estimate)) * (UP * UP)


@inlined
def _score_at(squares: Any, limits: CenterLimits, distance: Any) -> Any:
    """Return an upper bound on the score of any center with |x' - c| <= `distance`."""
    by_share = vector.multiply_add(vector.root(squares), limits.share, distance + limits.floor)
    by_share *= 1 / vector.maximum(1 - limits.share, TINY)
    estimate = vector.minimum(by_share, distance + limits.error) * (UP * UP)  # at least |x' - c'|
    return estimate * estimate * UP - squares * _LESS


@implements(blocks.reach_of, Int8Blocks, Int16Blocks)
def _reach_of(screen: BlockScreen, at: int, limits: CenterLimits, best: Any) -> Any:
    """Return each row's reach: a center that scores more is farther than one that scores `best`.

    Let U bound the distance from x' to the center that scores `best`. Then c can win only if
    |x' - c| <= min(U + 2 e(x), sqrt(U^2 + 2 e(x) diameter)).
    """
    squares = block_fact(screen, at, SQUARE)
    twice_error = block_fact(screen, at, ERROR) * 2
    upper = _upper(squares, limits, best)
    by_diameter = vector.root(vector.multiply_add(twice_error, limits.diameter, upper * upper))
    return _score_at(squares, limits, vector.minimum(upper + twice_error, by_diameter))


@implements(blocks.score_within, Int8Blocks, Int16Blocks)
def _score_within(screen: BlockScreen, at: int, limits: CenterLimits, true_squares: Any) -> Any:
    """Return for each row the most that a center can score if |x - c|^2 <= `true_squares`.

    It uses |x' - c| <= |x - c| + e(x).
    """
    distance = vector.root(true_squares) + block_fact(screen, at, ERROR)
    return _score_at(block_fact(screen, at, SQUARE), limits, distance)


@implements(blocks.upper_bound, Int8Blocks, Int16Blocks)
def _upper_bound(screen: BlockScreen, at: int, limits: CenterLimits, score: Any) -> Any:
    """Return for each row an upper bound on |x - c| for a center with this `score`.

    It uses |x - c| <= |x' - c| + e(x).
    """
    from_packed_row = _upper(block_fact(screen, at, SQUARE), limits, score)
    return (from_packed_row + block_fact(screen, at, ERROR)) * UP


@implements(blocks.lower_terms, Int8Blocks, Int16Blocks)
def _lower_terms(screen: BlockScreen, at: int, packed: PackedCenters) -> Any:
    """Return (s, factor, e(x)), such that |x - c| >= factor * sqrt(score + s) - e(x) - e(c).

    It uses |x - c| >= |x' - c'| - e(x) - e(c).
    """
    return block_fact(screen, at, SQUARE) * _LESS, DOWN * DOWN, block_fact(screen, at, ERROR)


@inlined
def lead_of(
    screen: BlockScreen, at: int, limits: CenterLimits, best: Any, second: Any
) -> tuple[Any, Any]:
    """Return for each row lower bounds on |x - c| - |x - b| and on |x - c|.

    The center b scores `best`, and c is any center that scores `second` or more.
    """
    squares = block_fact(screen, at, SQUARE)
    error = block_fact(screen, at, ERROR)
    upper = _upper(squares, limits, best)  # at least |x' - b|
    estimate = vector.root(vector.maximum(vector.multiply_add(squares, _LESS, second), 0))
    center_error = _center_error(limits, vector.root(squares), estimate)
    lower = vector.maximum(estimate * (DOWN * DOWN) - center_error, 0)  # at most |x' - c|
    # `gap` is at most |x - c|^2 - |x - b|^2.
    gap = lower * lower * DOWN - vector.multiply_add(error, 2 * limits.diameter, upper * upper) * UP
    upper += error  # now at least |x - b|
    lower -= error  # now at most |x - c|
    # A positive gap gives the least lead where b is as far as it can be.
    by_gap = vector.maximum(vector.root(vector.multiply_add(upper, upper, gap)), lower)
    to_other = vector.where_at_most(gap, 0, lower, by_gap)
    return to_other * DOWN - upper * UP, lower


@inlined
def score_error(row_square: Any, row_error: Any, center_square: Any, center_error: Any) -> Any:
    """Bound how far a score is from the true |c|^2 - 2 x.c, given |x'|^2, e(x), |c'|^2 and e(c).

    The bound is 2 e(c) (|c'| + e(c) + |x'| + e(x)) + 2 e(x) |c'|, plus rounding. It is tight for
    short centers, and it grows with each argument.
    """
    length = vector.root(center_square)
    lengths = vector.root(row_square) + row_error + (length + center_error)
    half = vector.multiply_add(row_error, length, lengths * center_error)
    return vector.multiply_add(half, np.float32(_TWICE), row_square * np.float32(ROUNDING))


@inlined
def pair_error(screen: Int8Blocks, at: int, lane: int, packed: PackedCenters, j: int) -> Any:
    """Return the `score_error` for center j and the row in one lane of the block."""
    # A block is int32, so it holds the bits of its float32 facts.
    square_bits = np.int32(vector.get(screen.blocks, fact_offset(screen, at, SQUARE) + lane))
    error_bits = np.int32(vector.get(screen.blocks, fact_offset(screen, at, ERROR) + lane))
    return score_error(
        vector.reinterpret(square_bits, np.float32),
        vector.reinterpret(error_bits, np.float32),
        vector.get(packed.facts, j * FACTS + SQUARE),
        vector.get(packed.facts, j * FACTS + ERROR),
    )
