"""Assignment: prune by the bounds, screen what is left, and recheck what the screen cannot tell."""

from typing import Any

import numpy as np

from fleetmeans_kernels.bounds import Bounds, list_panels, list_unsettled, remember
from fleetmeans_kernels.centers import Centers
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import AHEAD, Rows, prefetch_row
from fleetmeans_kernels.screen import (
    DOWN,
    FAR,
    UP,
    Batch,
    Panels,
    drop_ties,
    first_lanes,
    screen_batch,
    slot_of,
    upper_bounds,
)
from fleetmeans_kernels.tasks import END, claim, stopped
from fleetmeans_kernels.vector import (
    at_most,
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    root,
    smallest,
    store,
    with_lane,
)

#: With more finalists than this, it pays to look for ties first.
CROWD = 4
#: Rechecks that a thread makes before it judges the screen.
PATIENCE = 4096


@inlined
def _rank_pairs(batch: Batch, count: int) -> None:
    """Find each pair's `least` lane, and each row's `best` pair and the `second` of the others."""
    for pair in range(get(batch.start, count)):
        store(batch.least, pair, smallest(load(batch.lower, pair * LANES)))
    for r in range(count):
        best_pair, best, second = get(batch.start, r), FAR, FAR
        for pair in range(get(batch.start, r), get(batch.start, r + 1)):
            least = get(batch.least, pair)
            best_pair = pair if least < best else best_pair
            best, second = minimum(least, best), minimum(maximum(least, best), second)
        store(batch.best, r, best_pair)
        store(batch.second, r, second)


@inlined
def _rank_lanes(panels: Panels, batch: Batch, count: int) -> None:
    """Narrow `best` and `second` to lanes, and leave the best out of its pair's `least`."""
    for r in range(count):
        pair = get(batch.best, r)
        lanes = load(batch.lower, pair * LANES)
        lane = lowest_bit(at_most(lanes, get(batch.least, pair)))
        others = smallest(with_lane(lanes, lane, FAR))
        slot = get(batch.panel, pair) * LANES + lane
        store(batch.front, r, get(batch.least, pair))
        store(batch.front, batch.row.size + r, get(panels.error, slot))
        store(batch.front, 2 * batch.row.size + r, get(panels.square, slot))
        store(batch.least, pair, others)
        store(batch.best, r, pair * LANES + lane)
        store(batch.second, r, minimum(get(batch.second, r), others))


@inlined
def _list_doubtful(panels: Panels, batch: Batch, count: int) -> int:
    """Bound each front runner from above, and list the rows in which another center may beat it."""
    doubtful = 0
    for first in range(0, count, LANES):
        upper = upper_bounds(panels, batch, first)
        store(batch.upper, first, upper)
        mask = at_most(load(batch.second, first), upper) & first_lanes(count - first)
        while mask:
            store(batch.doubtful, doubtful, first + lowest_bit(mask))
            mask &= mask - 1
            doubtful += 1
    return doubtful


@inlined
def _list_finalists(batch: Batch, r: int, end: int) -> int:
    """Append the other centers that may win row r to `finalists[:end]`, and return its new end."""
    upper, best = get(batch.upper, r), get(batch.best, r)
    for pair in range(get(batch.start, r), get(batch.start, r + 1)):
        if get(batch.least, pair) <= upper:
            mask = at_most(load(batch.lower, pair * LANES), upper)
            mask &= ~((pair == best >> LANE_BITS) << (best & (LANES - 1)))
            while mask:
                store(batch.finalists, end, pair * LANES + lowest_bit(mask))
                store(batch.holder, end, r)
                mask &= mask - 1
                end += 1
    return end


@inlined
def _recheck(rows: Rows, centers: Centers, panels: Panels, batch: Batch, finalists: int) -> None:
    """Measure the finalists by the reference distance. One that beats its row's best wins."""
    noise = get(panels.noise, 0)
    for at in range(finalists):
        prefetch_row(rows, get(batch.row, get(batch.holder, minimum(at + AHEAD, finalists - 1))))
        r, place = get(batch.holder, at), get(batch.finalists, at)
        j = get(panels.center, slot_of(batch, place))
        exact = distance(rows, get(batch.row, r), centers, j)
        scaled, best = root(exact) * panels.scale, get(batch.exact, r)
        store(batch.lower, place, scaled * DOWN - noise)
        if exact < best or (
            exact == best and j < get(panels.center, slot_of(batch, get(batch.best, r)))
        ):
            store(batch.exact, r, exact)
            store(batch.best, r, place)
            store(batch.upper, r, scaled * UP + noise)


@inlined
def _fill_batch(
    bounds: Bounds, panels: Panels, labels: Array, batch: Batch, first: int, last: int
) -> int:
    """Take rows from `waiting[first:last]` until the batch is full, and count them."""
    count, end, room = 0, 0, batch.panel.size - bounds.group.size
    while count < minimum(last - first, batch.row.size) and end < room:
        i = get(batch.waiting, first + count)
        end = list_panels(bounds, panels, i, get(labels, i), batch.panel, end)
        store(batch.row, count, i)
        count += 1
        store(batch.start, count, end)
    return count


@inlined
def _settle(
    rows: Rows, centers: Centers, panels: Panels, screen: Any, batch: Batch, count: int
) -> tuple[int, int]:
    """Leave each row's winner in `best` and `upper`. Count the doubtful rows and the rechecks.

    The steps are separate loops, so that the CPU overlaps the work of neighboring rows.
    """
    _rank_pairs(batch, count)
    _rank_lanes(panels, batch, count)
    doubtful, rechecks = _list_doubtful(panels, batch, count), 0
    # The front runners go first: their exact distances rule out about half of their rivals.
    for rivals in range(2):
        finalists = 0
        for at in range(doubtful):
            r, first = get(batch.doubtful, at), finalists
            if rivals:
                finalists = _list_finalists(batch, r, first)
                if finalists - first > CROWD:
                    finalists = drop_ties(screen, rows, centers, batch, first, finalists)
            else:
                store(batch.finalists, at, get(batch.best, r))
                store(batch.holder, at, r)
                store(batch.exact, r, np.inf)
                finalists += 1
        _recheck(rows, centers, panels, batch, finalists)
        rechecks += finalists
    return doubtful, rechecks


@inlined
def _record(
    panels: Panels, bounds: Bounds, labels: Array, batch: Batch, count: int, doubtful: int
) -> None:
    for r in range(count):
        best = get(batch.best, r)
        store(labels, get(batch.row, r), get(panels.center, slot_of(batch, best)))
        store(batch.lower, best, FAR)
    if bounds.groups:
        for at in range(doubtful if bounds.span else 0):  # a recheck has outdated `least`
            r = get(batch.doubtful, at)
            for pair in range(get(batch.start, r), get(batch.start, r + 1)):
                store(batch.least, pair, smallest(load(batch.lower, pair * LANES)))
        for r in range(count):
            remember(bounds, batch, r)


@kernel
def assign(
    queue: Array,
    rows: Rows,
    centers: Centers,
    panels: Panels,
    bounds: Bounds,
    labels: Array,
    tolerated: float,
    screen: Any,
    batch: Batch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center, and keep its bounds true.

    Returns the pairs screened, the distances rechecked, and whether this thread gave up. It does
    so, and stops the others, when the screen leaves more than `tolerated` rechecks for each pair.
    """
    pairs = rechecks = first = last = taken = waiting = 0
    while not stopped(queue):
        if taken == waiting:
            if first >= last:
                first, last = claim(queue)
            if first >= last:
                break
            taken = waiting = 0
            while first < last and 8 * waiting < 7 * batch.row.size:
                end = minimum(first + batch.row.size - waiting, last)
                waiting = list_unsettled(bounds, panels, labels, first, end, batch.waiting, waiting)
                first = end
        count = _fill_batch(bounds, panels, labels, batch, taken, waiting)
        screen_batch(screen, rows, centers, panels, batch, count)
        doubtful, made = _settle(rows, centers, panels, screen, batch, count)
        _record(panels, bounds, labels, batch, count, doubtful)
        taken, pairs, rechecks = taken + count, pairs + get(batch.start, count), rechecks + made
        if rechecks > tolerated * pairs + PATIENCE:
            queue[END] = 0
            return pairs, rechecks, True
    return pairs, rechecks, False
