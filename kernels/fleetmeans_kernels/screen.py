"""What every screen has in common.

A screen bounds distances cheaply, in float32 and in units of `Panels.scale`. It works on a
*batch*: some rows, each paired with some panels of `LANES` centers. For each pair it writes a lower
bound for every lane; `upper_bounds` turns any of them into the matching upper bound.

Each screen has an estimate s of the squared distance between stand-ins for the row x and the center
c, which lie within e(x) and e(c) of them. Rounding moves s by at most a relative error, and by
slack(x) * (|x|^2 + |c|^2) if it was computed from a dot product. So, with e = e(x) + e(c),

    lower = sqrt(s - slack * (|x|^2 + |c|^2)) * shrink - e
    upper = (sqrt((lower + e)^2 + 2 * slack * (|x|^2 + |c|^2)) + e) * grow
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import Centers
from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.rows import Rows
from fleetmeans_kernels.vector import get, load, maximum, minimum, multiply_add, root, rough_root

#: The relative error of one float32 operation.
ROUNDING = 2.0**-24
#: Scaled values are at most about 2^30, so no distance comes near this.
FAR = np.float32(2.0**100)
#: Squares below 2^-126 underflow. This much in every e covers 2^26 of them.
TINY = 2.0**-50
#: A margin for the handful of roundings in one step of bookkeeping.
UP, DOWN = np.float32(1 + 8 * ROUNDING), np.float32(1 - 8 * ROUNDING)


class Panels(NamedTuple):
    """The centers' places in the panels. A *slot* is panel * LANES + lane."""

    center: Array  # (slots,) int32: who is in a slot; -1 pads the last panel
    slot: Array  # (k,) int32: the inverse
    square: Array  # (slots,) float32: |c|^2
    error: Array  # (slots,) float32: e(c); -FAR in the padding, which puts it out of reach
    noise: Array  # (1,) float64: how far the reference may be from a true distance
    scale: float
    shrink: np.float32
    grow: np.float32


class Batch(NamedTuple):
    """One thread's rows in hand. The pairs of row r are numbered from start[r] to start[r + 1]."""

    row: Array  # (rows,) int64
    start: Array  # (rows + 1,) int64
    square: Array  # (rows,) float32: |x|^2
    error: Array  # (rows,) float32: e(x)
    slack: Array  # (rows,) float32
    panel: Array  # (pairs,) int32
    lower: Array  # (pairs, LANES) float32
    least: Array  # (pairs,) float32: the least lane of `lower`
    best: Array  # (rows,) int64: the front runner's place in `lower`
    front: Array  # (3, rows) float32: its lower bound, and its center's error and square
    second: Array  # (rows,) float32: the least lower bound of the others
    upper: Array  # (rows,) float32: the front runner's upper bound
    doubtful: Array  # (rows,) int64: rows of the batch that need a recheck
    waiting: Array  # (rows,) int64: rows on their way into a batch
    finalists: Array  # (pairs * LANES,) int32: the places in `lower` that may win a doubtful row
    holder: Array  # (pairs * LANES,) int32: the row of each finalist
    exact: Array  # (rows,) float64: the best reference distance of a doubtful row


def screen_batch(
    screen: Any, rows: Rows, centers: Centers, panels: Panels, batch: Batch, count: int
) -> None:
    """Fill in `square`, `error`, `slack` and `lower` for the first `count` rows of a batch."""
    raise NotImplementedError


def drop_ties(
    screen: Any, rows: Rows, centers: Centers, batch: Batch, first: int, last: int
) -> int:
    """Drop from one row's range of finalists any that are known to lose. Return its end."""
    raise NotImplementedError


@inlined
def rough_lower_bounds(estimates: Any, panels: Panels, slot: int, batch: Batch, r: int) -> Any:
    """Return lower bounds from estimates that are free of slack, by the quick square root.

    Its error must be in `shrink` and `grow`. Raising an estimate to the least normal float32 adds
    less than TINY.
    """
    roots = rough_root(maximum(estimates, 2.0**-126))
    return multiply_add(roots, panels.shrink, -get(batch.error, r) - load(panels.error, slot))


@inlined
def upper_bounds(panels: Panels, batch: Batch, r: int) -> Any:
    """Return the upper bounds that go with the front runners' lower ones, for a vector of rows."""
    rows = batch.row.size
    error = load(batch.front, rows + r) + load(batch.error, r)
    slack = load(batch.slack, r) * (load(batch.front, 2 * rows + r) + load(batch.square, r))
    reach = load(batch.front, r) + error
    return (root(multiply_add(reach, reach, slack + slack)) + error) * panels.grow


@inlined
def slot_of(batch: Batch, place: int) -> int:
    """Return the slot that a place in `lower` stands for."""
    return get(batch.panel, place >> LANE_BITS) * LANES + (place & (LANES - 1))


@inlined
def first_lanes(count: int) -> int:
    """Return a mask of the first `count` lanes, or of all."""
    return (1 << minimum(count, LANES)) - 1
