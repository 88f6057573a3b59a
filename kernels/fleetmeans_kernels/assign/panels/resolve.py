"""Deciding among the centers that a dense screen has bounded.

A row's *leader* is the center with the least lower bound. Another center is a *close call* if its
lower bound is within the leader's upper one. Close calls are measured by the reference distance.

The steps are separate loops, short and without branches, so that the CPU overlaps many rows. For
the same reason they compare the bits of floats as integers. That orders negative lower bounds
backwards, which is harmless: any center may lead, and every negative bound is a close call.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, prefetch_row, unit
from fleetmeans_kernels.distance.margins import DOWN, FAR, ROUNDING, UP, Panels
from fleetmeans_kernels.distance.reference import beats, distance
from fleetmeans_kernels.runtime.cpu import LANE_BITS, LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.masks import LANE_NUMBERS, append_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_bits,
    least_lanes,
    load,
    lowest_bit,
    minimum,
    reinterpret,
    root,
    squared,
    store,
)

#: A lower bound's lowest bits name its lane, which moves it by less than this share.
TAG_ERROR = 2 * LANES * ROUNDING
#: A *key* is a float32's bits above an index, so the least key names the least value.
NO_KEY, _INDEX = (1 << 63) - 1, (1 << 32) - 1


class BatchResults(NamedTuple):
    """A batch's rows, and the *pairs* of a row and a panel that were screened.

    A *place* is pair * LANES + lane.
    """

    row: Array  # (rows,) int64
    error: Array  # (rows,) float32: e(x)
    upper: Array  # (rows,) float32: on the distance to the nearest center
    key: Array  # (rows,) int64: NO_KEY between uses
    winner: Array  # (rows,) int32: the place of the nearest center so far
    doubts: Array  # (rows,) int32: not zero if another may be nearer
    owner: Array  # (pairs,) int32: the row of the batch
    panel: Array  # (pairs,) int32
    lower: Array  # (pairs, LANES) float32: FAR in place of a winner
    least: Array  # (pairs,) float32: the least lane of `lower`
    open: Array  # (pairs,) int32: a list of pairs
    close_calls: Array  # (pairs * LANES + 1,) int32: the places that are rechecked, each once


@inlined
def enter(results: BatchResults, pair: int, panel: int, lower: Array) -> None:
    """Store a pair's lower bounds."""
    tagged = reinterpret(lower, np.int32) & -LANES | load(LANE_NUMBERS, 0)
    store(results.lower, pair * LANES, reinterpret(tagged, np.float32))
    store(results.panel, pair, panel)


@inlined
def find_least(results: BatchResults, pairs: int) -> None:
    """Bring `least` up to date."""
    for pair in range(0, pairs, LANES // 2):
        store(results.least, pair, least_lanes(results.lower, pair * LANES))


@inlined
def _slot_at(results: BatchResults, place: int) -> int:
    return get(results.panel, place >> LANE_BITS) * LANES + (place & (LANES - 1))


@inlined
def center_at(results: BatchResults, panels: Panels, place: int) -> int:
    """Return the center that a place stands for."""
    return get(panels.center, _slot_at(results, place))


@inlined
def upper_from(panels: Panels, slot: int, lower: np.float32, row_error: np.float32) -> np.float32:
    """Return the upper bound that goes with a row's lower bound for the center in a slot."""
    error = get(panels.error, slot) + row_error
    return (lower + error + error) * panels.grow


@inlined
def _find_leaders(panels: Panels, results: BatchResults, count: int, pairs: int) -> None:
    """Make the center with the least lower bound each row's winner, and bound it from above."""
    find_least(results, pairs)
    for pair in range(pairs):
        r, key = get(results.owner, pair), get_bits(results.least, pair) << 32 | pair
        store(results.key, r, minimum(key, get(results.key, r)))
    for r in range(count):
        key = get(results.key, r)
        place = (key & _INDEX) * LANES + (key >> 32 & (LANES - 1))
        slot = _slot_at(results, place)
        upper = upper_from(panels, slot, get(results.lower, place), get(results.error, r))
        store(results.upper, r, minimum(upper, get(results.upper, r)))
        store(results.lower, place, FAR)
        store(results.winner, r, place)
        store(results.key, r, NO_KEY)
        store(results.doubts, r, 0)


@inlined
def _lanes_in_reach(results: BatchResults, pair: int) -> int:
    return at_most(load(results.lower, pair * LANES), get(results.upper, get(results.owner, pair)))


@inlined
def _leader_lane(results: BatchResults, pair: int) -> int:
    """Return a mask of the lane that holds the leader of the pair's row, if one does."""
    place = get(results.winner, get(results.owner, pair))
    return (place >> LANE_BITS == pair) << (place & (LANES - 1))


@inlined
def _list_doubtful_pairs(results: BatchResults, pairs: int) -> int:
    """List in `open` the pairs that hold a close call, and count them."""
    near = doubtful_pairs = 0
    for first in range(0, pairs, 64):
        mask = 0
        for pair in range(minimum(first + 64, pairs) - 1, first - 1, -1):
            upper = get_bits(results.upper, get(results.owner, pair))
            mask += mask + (get_bits(results.least, pair) <= upper)
        near = append_bits(mask, first, results.open, near)
    for at in range(near):
        pair = get(results.open, at)
        r, lanes = get(results.owner, pair), _lanes_in_reach(results, pair)
        store(results.doubts, r, get(results.doubts, r) | lanes)
        store(results.open, doubtful_pairs, pair)
        doubtful_pairs += lanes != 0
    return doubtful_pairs


@inlined
def _row_of(results: BatchResults, at: int) -> int:
    return get(results.row, get(results.owner, get(results.close_calls, at) >> LANE_BITS))


@inlined
def _recheck(
    rows: DenseRows,
    centers: CenterArray,
    panels: Panels,
    results: BatchResults,
    first: int,
    last: int,
) -> None:
    """Measure some close calls by the reference, and leave the best of each row in its key."""
    for at in range(first, last):
        place, i = get(results.close_calls, at), _row_of(results, at)
        prefetch_row(rows, _row_of(results, minimum(at + ROWS_AHEAD, last - 1)))
        # The screens put a zero row at the origin, which is nearer than the cosine metric says.
        square = (
            distance(rows, i, centers, center_at(results, panels, place)) if unit(rows, i) else 1.0
        )
        store(results.lower, place, square * squared(panels.scale))
    for at in range(first, last):
        place = get(results.close_calls, at)
        r, length = get(results.owner, place >> LANE_BITS), root(get(results.lower, place))
        store(results.lower, place, length * DOWN - np.float32(get(panels.noise, 0)))
        store(
            results.upper,
            r,
            minimum(length * UP + np.float32(get(panels.noise, 0)), get(results.upper, r)),
        )
    for at in range(first, last):
        place = get(results.close_calls, at)
        r = get(results.owner, place >> LANE_BITS)
        key = get_bits(results.lower, place) << 32 | place
        store(results.key, r, minimum(key, get(results.key, r)))


@inlined
def _pick_winners(
    rows: DenseRows,
    centers: CenterArray,
    panels: Panels,
    results: BatchResults,
    doubtful: int,
    close_calls: int,
) -> None:
    """Make each row's best rechecked center its winner. The reference decides what is too close."""
    for at in range(doubtful):
        r = get(results.owner, get(results.close_calls, at) >> LANE_BITS)
        store(results.winner, r, get(results.key, r) & _INDEX)
        store(results.lower, get(results.winner, r), FAR)
        store(results.key, r, NO_KEY)
    for at in range(close_calls):
        place = get(results.close_calls, at)
        r, lower = get(results.owner, place >> LANE_BITS), get(results.lower, place)
        if lower <= get(results.upper, r):
            winner = get(results.winner, r)
            j, other = center_at(results, panels, place), center_at(results, panels, winner)
            if beats(rows, get(results.row, r), centers, j, other):
                store(results.lower, winner, lower)
                store(results.lower, place, FAR)
                store(results.winner, r, place)


@inlined
def resolve(
    rows: DenseRows,
    centers: CenterArray,
    panels: Panels,
    results: BatchResults,
    count: int,
    pairs: int,
) -> int:
    """Leave each row's nearest center in `winner`, and return how many rechecks that took."""
    _find_leaders(panels, results, count, pairs)
    doubtful_pairs, first, last = _list_doubtful_pairs(results, pairs), 0, 0
    for r in range(count):
        store(results.close_calls, last, get(results.winner, r))
        last += get(results.doubts, r) != 0
    doubtful = last
    # The leaders go first: their distances rule out about half of the other close calls.
    while first < last:
        _recheck(rows, centers, panels, results, first, last)
        first = last
        for at in range(doubtful_pairs):
            pair = get(results.open, at)
            lanes = _lanes_in_reach(results, pair) & ~_leader_lane(results, pair)
            while True:  # most pairs have no close call left or one, and those need no branch
                store(results.close_calls, last, pair * LANES + lowest_bit(lanes))
                last, lanes = last + (lanes != 0), lanes & (lanes - 1)
                if not lanes:
                    break
        doubtful_pairs = 0
    _pick_winners(rows, centers, panels, results, doubtful, last)
    return last
