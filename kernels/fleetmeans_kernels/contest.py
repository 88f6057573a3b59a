"""Deciding among the centers that a dense screen has bounded.

The steps are separate loops, short and without branches, so that the CPU overlaps many rows. For
the same reason they compare the bits of positive floats as integers.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.centers import DenseCenters
from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.distance import beats, distance
from fleetmeans_kernels.rows import AHEAD, DenseRows, prefetch_row, source, unit
from fleetmeans_kernels.screen import FAR, ROUNDING, Panels, append_bits
from fleetmeans_kernels.screen_dense import DenseScreen, center_vector, centered_length
from fleetmeans_kernels.screen_fine import (
    FineScreen,
    fine_estimate,
    has_codes,
    pack_fine,
    take_place,
)
from fleetmeans_kernels.vector import (
    at_most,
    get,
    get_bits,
    least_lanes,
    load,
    lowest_bit,
    minimum,
    reinterpret,
    root,
    store,
)

#: A lower bound's lowest bits name its lane, which moves it by less than this share.
TAG_ERROR = 2 * LANES * ROUNDING
#: A *key* is a float32's bits above an index, so the least key names the least value.
NO_KEY, _INDEX = (1 << 63) - 1, (1 << 32) - 1
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


class Contest(NamedTuple):
    """A batch's rows, and the *pairs* of a row and a panel that were screened.

    A *place* is pair * LANES + lane.
    """

    row: Array  # (rows,) int64
    error: Array  # (rows,) float32: e(x)
    upper: Array  # (rows,) float32: on the distance to the nearest center
    key: Array  # (rows,) int64: NO_KEY between uses
    winner: Array  # (rows,) int32: the place of the nearest center so far
    rivals: Array  # (rows,) int32: not zero if another may be nearer
    owner: Array  # (pairs,) int32: the row of the batch
    panel: Array  # (pairs,) int32
    lower: Array  # (pairs, LANES) float32: FAR in place of a winner
    least: Array  # (pairs,) float32: the least lane of `lower`
    open: Array  # (pairs,) int32: a list of pairs
    finalists: Array  # (pairs * LANES + 1,) int32: the places that are rechecked, each once
    margin: Array  # (pairs * LANES,) float32: how far each recheck may be off


@inlined
def enter(contest: Contest, pair: int, panel: int, lower: Array) -> None:
    """Store a pair's lower bounds."""
    tagged = reinterpret(lower, np.int32) & -LANES | load(_LANE_NUMBERS, 0)
    store(contest.lower, pair * LANES, reinterpret(tagged, np.float32))
    store(contest.panel, pair, panel)


@inlined
def find_least(contest: Contest, pairs: int) -> None:
    """Bring `least` up to date."""
    for pair in range(0, pairs, LANES // 2):
        store(contest.least, pair, least_lanes(contest.lower, pair * LANES))


@inlined
def _slot_at(contest: Contest, place: int) -> int:
    return get(contest.panel, place >> LANE_BITS) * LANES + (place & (LANES - 1))


@inlined
def center_at(contest: Contest, panels: Panels, place: int) -> int:
    """Return the center that a place stands for."""
    return get(panels.center, _slot_at(contest, place))


@inlined
def _find_front_runners(panels: Panels, contest: Contest, count: int, pairs: int) -> None:
    """Make the center with the least lower bound each row's winner, and bound it from above."""
    find_least(contest, pairs)
    for pair in range(pairs):
        r, key = get(contest.owner, pair), get_bits(contest.least, pair) << 32 | pair
        store(contest.key, r, minimum(key, get(contest.key, r)))
    for r in range(count):
        key = get(contest.key, r)
        place = (key & _INDEX) * LANES + (key >> 32 & (LANES - 1))
        error = get(panels.error, _slot_at(contest, place)) + get(contest.error, r)
        upper = (get(contest.lower, place) + error + error) * panels.grow
        store(contest.upper, r, minimum(upper, get(contest.upper, r)))
        store(contest.lower, place, FAR)
        store(contest.winner, r, place)
        store(contest.key, r, NO_KEY)
        store(contest.rivals, r, 0)


@inlined
def _lanes_in_reach(contest: Contest, pair: int) -> int:
    return at_most(load(contest.lower, pair * LANES), get(contest.upper, get(contest.owner, pair)))


@inlined
def _front_runner_lane(contest: Contest, pair: int) -> int:
    """Return a mask of the lane that holds the front runner of the pair's row, if one does."""
    place = get(contest.winner, get(contest.owner, pair))
    return (place >> LANE_BITS == pair) << (place & (LANES - 1))


@inlined
def _list_contested(contest: Contest, pairs: int) -> int:
    """List in `open` the pairs that hold a rival of the front runner, and count them."""
    near = contested = 0
    for first in range(0, pairs, 64):
        mask = 0
        for pair in range(minimum(first + 64, pairs) - 1, first - 1, -1):
            upper = get_bits(contest.upper, get(contest.owner, pair))
            mask += mask + (get_bits(contest.least, pair) <= upper)
        near = append_bits(mask, first, contest.open, near)
    for at in range(near):
        pair = get(contest.open, at)
        r, lanes = get(contest.owner, pair), _lanes_in_reach(contest, pair)
        store(contest.rivals, r, get(contest.rivals, r) | lanes)
        store(contest.open, contested, pair)
        contested += lanes != 0
    return contested


@inlined
def _row_of(contest: Contest, at: int) -> int:
    return get(contest.row, get(contest.owner, get(contest.finalists, at) >> LANE_BITS))


@inlined
def _pack_newcomers(
    rows: DenseRows,
    k: int,
    scale: float,
    screen: DenseScreen,
    fine: FineScreen,
    contest: Contest,
    doubtful: int,
) -> None:
    """Give fine codes to the doubtful rows that have none."""
    for at in range(doubtful if fine.codes.size else 0):
        i, coming = _row_of(contest, at), _row_of(contest, minimum(at + AHEAD, doubtful - 1))
        if not has_codes(fine, k + coming):
            prefetch_row(rows, coming)
        place = -1 if has_codes(fine, k + i) else take_place(fine)
        if place >= 0:
            center_vector(screen, rows.values, source(rows, i), unit(rows, i), scale)
            pack_fine(fine, screen.centered, centered_length(screen), k + i, place)


@inlined
def _recheck(
    rows: DenseRows,
    centers: DenseCenters,
    panels: Panels,
    fine: FineScreen,
    contest: Contest,
    first: int,
    last: int,
) -> None:
    """Measure some finalists closely, and leave the best of each row in its key."""
    k = len(centers.values)
    for at in range(first, last):
        ahead = minimum(at + AHEAD, last - 1)
        coming = _row_of(contest, ahead)
        place, i = get(contest.finalists, at), _row_of(contest, at)
        j = center_at(contest, panels, place)
        if has_codes(fine, k + i):
            later = center_at(contest, panels, get(contest.finalists, ahead))
            square, margin = fine_estimate(fine, k + i, j, k + coming, later)
        else:
            prefetch_row(rows, coming)
            # The screens put a zero row at the origin, which is nearer than the cosine metric says.
            square = distance(rows, i, centers, j) if unit(rows, i) else 1.0
            square, margin = square * (panels.scale * panels.scale), 0.0
        store(contest.lower, place, square)
        store(contest.margin, at, margin + get(panels.noise, 0))
    for at in range(first, last):
        place = get(contest.finalists, at)
        r, length = get(contest.owner, place >> LANE_BITS), root(get(contest.lower, place))
        margin = length * np.float32(8 * ROUNDING) + get(contest.margin, at)
        store(contest.lower, place, length - margin)
        store(contest.upper, r, minimum(length + margin, get(contest.upper, r)))
    for at in range(first, last):
        place = get(contest.finalists, at)
        r, key = (
            get(contest.owner, place >> LANE_BITS),
            get_bits(contest.lower, place) << 32 | place,
        )
        store(contest.key, r, minimum(key, get(contest.key, r)))


@inlined
def _crown(
    rows: DenseRows,
    centers: DenseCenters,
    panels: Panels,
    contest: Contest,
    doubtful: int,
    finalists: int,
) -> None:
    """Make the best finalists the winners, and let the reference decide what is still too close."""
    for at in range(doubtful):
        r = get(contest.owner, get(contest.finalists, at) >> LANE_BITS)
        store(contest.winner, r, get(contest.key, r) & _INDEX)
        store(contest.lower, get(contest.winner, r), FAR)
        store(contest.key, r, NO_KEY)
    for at in range(finalists):
        place = get(contest.finalists, at)
        r, lower = get(contest.owner, place >> LANE_BITS), get(contest.lower, place)
        if lower <= get(contest.upper, r):
            winner = get(contest.winner, r)
            j, other = center_at(contest, panels, place), center_at(contest, panels, winner)
            if beats(rows, get(contest.row, r), centers, j, other):
                store(contest.lower, winner, lower)
                store(contest.lower, place, FAR)
                store(contest.winner, r, place)


@inlined
def decide(
    rows: DenseRows,
    centers: DenseCenters,
    panels: Panels,
    screen: DenseScreen,
    fine: FineScreen,
    contest: Contest,
    count: int,
    pairs: int,
) -> int:
    """Leave each row's nearest center in `winner`, and return how many rechecks that took."""
    _find_front_runners(panels, contest, count, pairs)
    contested, first, last = _list_contested(contest, pairs), 0, 0
    for r in range(count):
        store(contest.finalists, last, get(contest.winner, r))
        last += get(contest.rivals, r) != 0
    doubtful = last
    _pack_newcomers(rows, len(centers.values), panels.scale, screen, fine, contest, doubtful)
    # The front runners go first: their distances rule out about half of their rivals.
    while first < last:
        _recheck(rows, centers, panels, fine, contest, first, last)
        first = last
        for at in range(contested):
            pair = get(contest.open, at)
            lanes = _lanes_in_reach(contest, pair) & ~_front_runner_lane(contest, pair)
            while True:  # most pairs have no rival left or one, and those need no branch
                store(contest.finalists, last, pair * LANES + lowest_bit(lanes))
                last, lanes = last + (lanes != 0), lanes & (lanes - 1)
                if not lanes:
                    break
        contested = 0
    _crown(rows, centers, panels, contest, doubtful, last)
    return last
