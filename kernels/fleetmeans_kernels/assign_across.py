"""Assignment for many features and few centers, while too many rows move for bounds to pay.

The int8 tile runs with its roles swapped, as in seeding: the rows are in the panels and the centers
are the tile's rows. Lanes then run across rows, so a row costs nothing of its own unless it is in
doubt. A *score* is |c|^2 - 2 x.c, the estimate of `screen.py` without |x|^2.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign import PATIENCE
from fleetmeans_kernels.centers import DenseCenters, center_unit
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import AHEAD, DenseRows, prefetch_row
from fleetmeans_kernels.screen import FAR, UP, Panels, first_lanes
from fleetmeans_kernels.screen_dense import (
    ERROR,
    FACTS,
    SQUARE,
    STEP,
    Int8Screen,
    center_vector,
    pack_as_centers,
    pack_row,
    slack,
)
from fleetmeans_kernels.tasks import END, claim
from fleetmeans_kernels.tile_int8 import tile_dots
from fleetmeans_kernels.vector import (
    at_most,
    convert,
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    root,
    splat,
    store,
    where_at_most,
)

#: A center's number must fit in the lowest bits of a score, which lose this share of it.
MAX_CENTERS = 64
TAG_ERROR = 2.0**-16
#: Rechecks for each row at which the float32 tile is faster.
TOLERATED = 4


class Doubts(NamedTuple):
    """One thread's scores for the panel in hand, and the rechecks that it has put off."""

    scores: Array  # (whole tiles of centers, LANES) float32
    rivals: Array  # (2, LANES) int32: for each row of the panel, a bit for each finalist
    row: Array  # int64, longer than MAX_CENTERS * LANES, which one panel can add
    center: Array  # int64: a row's finalists follow each other, in rising order


@inlined
def _pack_centers(screen: Int8Screen, centers: DenseCenters, panels: Panels) -> tuple[Any, Any]:
    """Pack the centers after the first spare place. Return their largest error and square."""
    error = square = np.float32(0)
    for j in range(len(centers.values)):
        place = screen.spare + 1 + j
        center_vector(screen, centers.values, j, center_unit(centers, j), panels.scale)
        pack_row(screen, place)
        error = maximum(get(screen.facts, place * FACTS + ERROR), error)
        square = maximum(get(screen.facts, place * FACTS + SQUARE), square)
    return error, square


@inlined
def _enter(
    screen: Int8Screen, doubts: Doubts, steps: Any, dots: Any, j: int, ranks: tuple[Any, Any]
) -> tuple[Any, Any]:
    """Store center j's scores, and return the two least so far, tagged with their centers."""
    facts = (screen.spare + 1 + j) * FACTS
    scaled = convert(dots, np.float32) * steps
    scores = multiply_add(
        scaled, get(screen.facts, facts + STEP), get(screen.facts, facts + SQUARE)
    )
    store(doubts.scores, j * LANES, scores)
    tagged = reinterpret(reinterpret(scores, np.int32) & -MAX_CENTERS | j, np.float32)
    return minimum(tagged, ranks[0]), minimum(maximum(tagged, ranks[0]), ranks[1])


@inlined
def _two_best(screen: Int8Screen, doubts: Doubts, panel: int) -> tuple[Any, Any]:
    width, steps = screen.packed.shape[1], load(screen.steps, panel * LANES) * -2
    ranks = splat(FAR), splat(FAR)
    for j in range(0, len(doubts.scores), TILE_ROWS):
        at = (screen.spare + 1 + j) * width
        dots = tile_dots(screen, (at, at + width, at + 2 * width, at + 3 * width), panel)
        ranks = _enter(screen, doubts, steps, dots[0], j, ranks)
        ranks = _enter(screen, doubts, steps, dots[1], j + 1, ranks)
        ranks = _enter(screen, doubts, steps, dots[2], j + 2, ranks)
        ranks = _enter(screen, doubts, steps, dots[3], j + 3, ranks)
    return ranks


@inlined
def _reach(
    screen: Int8Screen, panels: Panels, panel: int, best: Any, worst: tuple[Any, Any]
) -> Any:
    """Return for each row the greatest score of a center that may be as near as its best."""
    squares, errors = (
        load(panels.square, panel * LANES),
        load(panels.error, panel * LANES) + worst[0],
    )
    # A score is at most 2 (|x|^2 + |c|^2) in size, which bounds what its tag has changed.
    rounding = (squares + worst[1]) * (slack(screen) + 2 * TAG_ERROR)
    upper = (root(maximum(best + squares + rounding, 0)) + errors + errors) * UP
    return multiply_add(upper, upper, rounding - squares)


@inlined
def _list_finalists(doubts: Doubts, k: int, first: int, reach: Any, doubtful: int, end: int) -> int:
    """Append the finalists of the panel's doubtful rows to the lists, and return their new end."""
    low = high = splat(np.int32(0))
    for j in range(minimum(k, 32)):
        low = low | where_at_most(load(doubts.scores, j * LANES), reach, 1 << j)
    for j in range(32, k):
        high = high | where_at_most(load(doubts.scores, j * LANES), reach, 1 << (j - 32))
    store(doubts.rivals, 0, low)
    store(doubts.rivals, LANES, high)
    while doubtful:
        r = lowest_bit(doubtful)
        doubtful &= doubtful - 1
        rivals = get(doubts.rivals, r) & 0xFFFFFFFF | get(doubts.rivals, LANES + r) << 32
        while rivals:
            store(doubts.row, end, first + r)
            store(doubts.center, end, lowest_bit(rivals))
            rivals &= rivals - 1
            end += 1
    return end


@inlined
def _recheck(
    rows: DenseRows, centers: DenseCenters, labels: Array, doubts: Doubts, count: int
) -> None:
    """Label the rows in doubt by the reference distance."""
    best, label = np.inf, 0
    for at in range(count):
        prefetch_row(rows, get(doubts.row, minimum(at + 2 * AHEAD, count - 1)))
        i, j = get(doubts.row, at), get(doubts.center, at)
        exact = distance(rows, i, centers, j)
        label, best = j if exact < best else label, minimum(exact, best)
        if at + 1 == count or get(doubts.row, at + 1) != i:
            store(labels, i, label)
            best = np.inf


@kernel
def assign_across(
    queue: Array,
    rows: DenseRows,
    centers: DenseCenters,
    labels: Array,
    panels: Panels,
    packed: Array,
    spare: int,
    screen: Int8Screen,
    doubts: Doubts,
) -> tuple[int, bool]:
    """Give each row the label of its nearest center. The queue counts panels of rows.

    The first panels are packed once, and flagged in `packed`; later ones each time, into the
    thread's `spare` panel. Returns the rechecks, and whether the thread gave up.
    """
    worst, k = _pack_centers(screen, centers, panels), len(centers.values)
    room = doubts.row.size - MAX_CENTERS * LANES
    for j in range(k, len(doubts.scores)):  # the last tile's padding
        store(screen.facts, (screen.spare + 1 + j) * FACTS + SQUARE, FAR)
    done = rechecks = listed = 0
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return rechecks, False
        for block in range(begin, end):
            first, kept = block * LANES, block < packed.size
            count, panel = minimum(labels.size - first, LANES), block if kept else spare
            if not (kept and get(packed, block)):
                pack_as_centers(screen, panels, rows, first, count, panel * LANES)
                if kept:
                    store(packed, block, 1)
            best, second = _two_best(screen, doubts, panel)
            store(labels, first, reinterpret(best, np.int32) & (MAX_CENTERS - 1))
            reach = _reach(screen, panels, panel, best, worst)
            mask = at_most(second, reach) & first_lanes(count)
            listed = _list_finalists(doubts, k, first, reach, mask, listed)
            if listed > room or block + 1 == end:
                _recheck(rows, centers, labels, doubts, listed)
                rechecks, listed = rechecks + listed, 0
            done += count
            if rechecks > TOLERATED * done + PATIENCE:
                queue[END] = 0
                return rechecks, True
