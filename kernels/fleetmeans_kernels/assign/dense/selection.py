"""Which rows and which centers a pass of the flat scan takes. It depends on the *selection*:

    None             all rows against all centers
    ByLength         the same, with the short centers first
    Alarms           the rows whose bound has run out, against all centers
    Neighborhoods    the rows of each cluster against the centers near it

The one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move. A clock for all centers passes over
most rows a vector at a time, and the slower clock of a row's own center then decides.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    span_in_order,
)
from fleetmeans_kernels.assign.dense.by_length import (
    ByLength,
    sort_centers,
    span_by_length,
    strike_beaten,
)
from fleetmeans_kernels.assign.dense.integer_bounds import lead_of
from fleetmeans_kernels.assign.dense.vote import VOTE, Standings
from fleetmeans_kernels.distance.margins import DOWN, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, BOUNDS_AHEAD, LANES
from fleetmeans_kernels.runtime.jit import Array, generic, implements
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes, write_range

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24


class Alarms(NamedTuple):
    """When each row must be scanned again."""

    due: Array  # (n,) float64: by the last clock. It can be read a vector past its end
    own_due: Array  # (n,) float64: by the clock of the row's center
    clock: Array  # (k + 1,) float64
    label: Array  # (n,) int32: the center that `own_due` is for
    lead: Array  # (2, BLOCK_ROWS) float32: a thread's scratch


class Neighborhoods(NamedTuple):
    """The rows by cluster, and the centers that each cluster's rows are to meet."""

    order: Array  # (n,) integers: the rows, cluster by cluster
    cluster: Array  # (n,) int32: the cluster of each of those
    neighbors: Array  # (k, m) int32


Selection = Alarms | ByLength | Neighborhoods | None


@generic
def order_centers(selection: Selection, packed: PackedCenters, limits: Any) -> None:
    """Settle the order in which a pass meets the centers."""


@implements(order_centers, None, Alarms, Neighborhoods)
def _keep_order(selection: Selection, packed: PackedCenters, limits: Any) -> None:
    pass


@implements(order_centers, ByLength)
def _order_by_length(sorting: ByLength, packed: PackedCenters, limits: Any) -> None:
    sort_centers(sorting, packed, limits.diameter / 2)


@generic
def list_due(selection: Selection, first: int, last: int, batch: Array) -> Any:
    """Fill a batch with rows from `first` on. Return the next row, the count, and if some rest."""


@implements(list_due, None, ByLength)
def _list_all(selection: Selection, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    count = vector.minimum(last - first, batch.size)
    write_range(batch, 0, first, count)
    return first + count, count, False


@implements(list_due, Alarms)
def _list_due(alarms: Alarms, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    count = 0
    while first < last and count + LANES <= batch.size:
        vector.prefetch(alarms.due, first + BOUNDS_AHEAD)
        vector.prefetch(alarms.due, first + BOUNDS_AHEAD + LANES // 2)
        now = vector.get(alarms.clock, alarms.clock.size - 1)
        mask = vector.at_most(vector.load(alarms.due, first), now) & first_lanes(last - first)
        while mask:
            i = first + vector.lowest_bit(mask)
            mask &= mask - 1
            vector.store(batch, count, i)
            own_now = vector.get(alarms.clock, vector.get(alarms.label, i))
            count += (
                vector.get(alarms.own_due, i) <= own_now
            )  # a branch here would be hard to foresee
        first += LANES
    return first, count, True


@implements(list_due, Neighborhoods)
def _list_cluster(
    near: Neighborhoods, first: int, last: int, batch: Array
) -> tuple[int, int, bool]:
    count = 0
    while count < vector.minimum(last - first, batch.size) and vector.get(
        near.cluster, first + count
    ) == vector.get(near.cluster, first):
        vector.store(batch, count, vector.get(near.order, first + count))
        count += 1
    return first + count, count, False


@generic
def centers_to_meet(selection: Selection, k: int) -> Any:
    """Return how many centers a batch meets."""


@implements(centers_to_meet, None, ByLength, Alarms)
def _meets_all(selection: Selection, k: int) -> int:
    return k


@implements(centers_to_meet, Neighborhoods)
def _meets_neighbors(near: Neighborhoods, k: int) -> int:
    return near.neighbors.shape[1]


@generic
def list_span(
    selection: Selection, taken: int, screen: BlockScreen, packed: PackedCenters, first: int
) -> Any:
    """Write the next centers from `first` on into `screen.span`, and return how many.

    They are for the batch that ends at row `taken`.
    """


@implements(list_span, None, Alarms)
def _list_in_order(
    selection: Selection, taken: int, screen: BlockScreen, packed: PackedCenters, first: int
) -> int:
    k = packed.packed_at.size
    return span_in_order(screen, first, vector.minimum(first + SPAN_CENTERS, k), k)


@implements(list_span, ByLength)
def _list_by_length(
    sorting: ByLength, taken: int, screen: BlockScreen, packed: PackedCenters, first: int
) -> int:
    return span_by_length(sorting, screen, packed, first)


@implements(list_span, Neighborhoods)
def _list_neighbors(
    near: Neighborhoods, taken: int, screen: BlockScreen, packed: PackedCenters, first: int
) -> int:
    k = packed.packed_at.size
    m = near.neighbors.shape[1]
    at = vector.get(near.cluster, taken - 1) * m + first
    size = vector.minimum(m - first, SPAN_CENTERS)
    for slot in range(SPAN_CENTERS):
        vector.store(screen.span, slot, vector.get(near.neighbors, at + slot) if slot < size else k)
    return size


@generic
def thin_scores(
    selection: Selection, screen: BlockScreen, standings: Standings, r: int, size: int, least: Any
) -> Any:
    """Strike what the order of the centers allows from a block's scores. Return the new `least`."""


@implements(thin_scores, None, Alarms, Neighborhoods)
def _thin_none(
    selection: Selection, screen: BlockScreen, standings: Standings, r: int, size: int, least: Any
) -> Any:
    return least


implements(thin_scores, ByLength)(strike_beaten.function)


@generic
def set_alarms(
    selection: Selection,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
) -> None:
    """Set when the rows of the block at r are due again."""


@implements(set_alarms, None, ByLength, Neighborhoods)
def _set_none(
    selection: Selection,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
) -> None:
    pass


@implements(set_alarms, Alarms)
def _set_alarms(
    alarms: Alarms,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
) -> None:
    present = vector.get(standings.present, r // BLOCK_ROWS)
    best = vector.load_block(standings.best, r)
    second = vector.load_block(standings.second, r)
    leads, lower = lead_of(screen, block_start(screen, screen.row, r), limits, best, second)
    vector.store(alarms.lead, 0, leads)
    vector.store(alarms.lead, BLOCK_ROWS, lower)
    contested = vector.at_most(VOTE, vector.load_block(standings.label, r)) & present
    inverse = 1 / scale
    while contested:
        lane = vector.lowest_bit(contested)
        contested = contested & (contested - 1)
        own = vector.root(vector.get(standings.exact, r + lane)) * scale
        rival = vector.root(vector.get(standings.runner_up, r + lane)) * scale
        rival = vector.minimum(rival, vector.get(alarms.lead, BLOCK_ROWS + lane))
        vector.store(alarms.lead, lane, rival * DOWN - own * UP - 2 * limits.floor)
    now = vector.get(alarms.clock, alarms.clock.size - 1) * (1 - MARGIN)
    while present:
        lane = vector.lowest_bit(present)
        present &= present - 1
        i = vector.get(screen.row, r + lane)
        label = vector.get(standings.label, r + lane)
        label = vector.get(standings.nearest, r + lane) if label >= VOTE else label
        lead = vector.get(alarms.lead, lane) * inverse
        vector.store(alarms.due, i, now + lead)
        vector.store(alarms.own_due, i, vector.get(alarms.clock, label) * (1 - MARGIN) + lead)
        vector.store(alarms.label, i, label)
