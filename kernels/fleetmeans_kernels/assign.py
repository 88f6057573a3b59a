"""Assignment: prune by the bounds, screen what is left, and recheck what the screen cannot tell."""

from typing import Any

import numpy as np

from fleetmeans_kernels.bounds import Bounds, list_panels, remember
from fleetmeans_kernels.centers import Centers
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import distance
from fleetmeans_kernels.rows import Rows
from fleetmeans_kernels.screen import (
    DOWN,
    FAR,
    TINY,
    UP,
    Batch,
    Panels,
    drop_ties,
    screen_batch,
    upper_bound,
)
from fleetmeans_kernels.tasks import END, claim
from fleetmeans_kernels.vector import (
    at_most,
    count_bits,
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

#: The sparse reference drops 2^-90 of |c|^2, which moves a distance by up to 2^-45 of |c|.
REFERENCE_NOISE = 2.0**-40
#: With more finalists than this, it pays to look for ties first.
CROWD = 4
#: Rechecks that a thread makes before it judges the screen.
PATIENCE = 4096


@inlined
def _front_runner(batch: Batch, r: int) -> tuple[int, int, np.float32, np.float32]:
    """Return the pair and lane of row r's least lower bound, that bound, and the next one.

    Leaves in `least` each pair's least lane, with the front runner left out.
    """
    best_pair, best, second = get(batch.start, r), FAR, FAR
    for pair in range(get(batch.start, r), get(batch.start, r + 1)):
        least = smallest(load(batch.lower, pair * LANES))
        store(batch.least, pair, least)
        best_pair = pair if least < best else best_pair
        best, second = minimum(least, best), minimum(maximum(least, best), second)
    lanes = load(batch.lower, best_pair * LANES)
    lane = lowest_bit(at_most(lanes, best))
    others = smallest(with_lane(lanes, lane, FAR))
    store(batch.least, best_pair, others)
    return best_pair, lane, best, minimum(second, others)


@inlined
def _mark_finalists(batch: Batch, r: int, upper: np.float32) -> int:
    """Mark the lanes whose lower bound is within `upper`, and count them."""
    first, count = get(batch.start, r), 0
    for pair in range(first, get(batch.start, r + 1)):
        mask = at_most(load(batch.lower, pair * LANES), upper)
        store(batch.finalists, pair - first, mask)
        count += count_bits(mask)
    return count


@inlined
def _recheck(
    rows: Rows, centers: Centers, panels: Panels, batch: Batch, r: int, upper: np.float32
) -> tuple[int, int, np.float32, int]:
    """Decide among the finalists by the reference distance, and tighten their lower bounds.

    Returns the winner's pair, lane and upper bound, and how many distances that took.
    """
    first, last = get(batch.start, r), get(batch.start, r + 1)
    best, best_center, best_pair, best_lane, rechecks = np.inf, 0, 0, 0, 0
    for pair in range(first, last):
        mask = get(batch.finalists, pair - first)
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - 1
            if get(batch.lower, pair * LANES + lane) > upper:
                continue
            slot = get(batch.panel, pair) * LANES + lane
            j = get(panels.center, slot)
            exact = distance(rows, get(batch.row, r), centers, j)
            rechecks += 1
            scaled = root(exact) * panels.scale
            noise = REFERENCE_NOISE * root(get(panels.square, slot)) + TINY
            store(batch.lower, pair * LANES + lane, scaled * DOWN - noise)
            if exact < best or (exact == best and j < best_center):
                best, best_center, best_pair, best_lane = exact, j, pair, lane
                upper = np.float32(scaled * UP + noise)
    for pair in range(first, last):
        if get(batch.finalists, pair - first):
            lanes = with_lane(
                load(batch.lower, pair * LANES), best_lane if pair == best_pair else -1, FAR
            )
            store(batch.least, pair, smallest(lanes))
    return best_pair, best_lane, upper, rechecks


@inlined
def _fill_batch(
    bounds: Bounds, panels: Panels, labels: Array, batch: Batch, first: int, last: int
) -> tuple[int, int]:
    """Take rows from `first` on until the batch is full. Return the next row, and the count."""
    count, end, room = 0, 0, batch.panel.size - bounds.group.size
    while first < last and count < batch.row.size and end < room:
        start, end = end, list_panels(bounds, panels, first, get(labels, first), batch.panel, end)
        store(batch.row, count, first)
        store(batch.start, count + 1, end)
        count += end > start
        first += 1
    return first, count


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

    Returns the pairs screened, the distances rechecked, and whether this thread gave up. It does so,
    and stops the others, when the screen leaves more than `tolerated` rechecks for each pair.
    """
    pairs = rechecks = first = last = 0
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return pairs, rechecks, False
        if rechecks > tolerated * pairs + PATIENCE:
            queue[END] = 0
            return pairs, rechecks, True
        first, count = _fill_batch(bounds, panels, labels, batch, first, last)
        screen_batch(screen, rows, centers, panels, batch, count)
        pairs += get(batch.start, count)
        for r in range(count):
            pair, lane, lower, second = _front_runner(batch, r)
            upper = upper_bound(lower, panels, get(batch.panel, pair) * LANES + lane, batch, r)
            if second <= upper:
                store(batch.least, pair, lower)
                if _mark_finalists(batch, r, upper) > CROWD:
                    drop_ties(screen, rows, centers, batch, r)
                pair, lane, upper, made = _recheck(rows, centers, panels, batch, r, upper)
                rechecks += made
            slot = get(batch.panel, pair) * LANES + lane
            store(labels, get(batch.row, r), get(panels.center, slot))
            if bounds.groups:
                store(
                    batch.lower, pair * LANES, with_lane(load(batch.lower, pair * LANES), lane, FAR)
                )
                remember(bounds, batch, r, slot, upper)
