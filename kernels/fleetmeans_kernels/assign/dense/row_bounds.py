"""The flat scan's one bound for each row, after Hamerly (2010).

A row's *lead* is a lower bound on how much nearer its own center is than every other. A *clock*
adds up, pass by pass, the most by which the centers' steps can have shortened a lead. A row is
*due* to be scanned again when the clock has advanced by its lead.

Each center has a clock for its own rows. One more, the *common* clock, holds for all rows and so
runs faster. It rules out most rows a vector at a time, and the center's clock decides for the rest.

`UP` and `DOWN` are factors just above and below one, which keep a bound true through rounding.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense.best_so_far import UNDECIDED, BestSoFar, undecided_rows
from fleetmeans_kernels.assign.dense.blocks import BlockScreen, block_start
from fleetmeans_kernels.assign.dense.integer_bounds import lead_of
from fleetmeans_kernels.distance.margins import DOWN, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, BOUNDS_AHEAD, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_lanes

#: The share that is taken off a clock's reading: far more than its rounding and the reference's.
_CLOCK_MARGIN = 2.0**-24


class RowBounds(NamedTuple):
    """When each row must be scanned again. Readings of clocks are true lengths, not scaled ones."""

    #: (n,) float64: the common clock's reading then. It can be read a vector past its end
    due: Array
    own_due: Array  # (n,) float64: the reading then of the clock of the row's center
    clock: Array  # (k + 1,) float64: each center's clock, and then the common one
    label: Array  # (n,) int32: the center that `own_due` is for
    lead: Array  # (2, BLOCK_ROWS) float32: a thread's scratch for a block's leads and lower bounds


@inlined
def _common_clock(bounds: RowBounds) -> float:
    return vector.get(bounds.clock, bounds.clock.size - 1)


@inlined
def list_due_rows(bounds: RowBounds, first: int, last: int, batch: Array) -> tuple[int, int]:
    """Fill `batch` with the rows from `first` up to `last` that are due, until it is nearly full.

    Returns the first row that has not been looked at, and the number of rows in the batch.
    """
    count = 0
    while first < last and count + LANES <= batch.size:
        vector.prefetch(bounds.due, first + BOUNDS_AHEAD)  # 16 float64 are two cache lines
        vector.prefetch(bounds.due, first + BOUNDS_AHEAD + LANES // 2)
        now = _common_clock(bounds)
        mask = vector.at_most(vector.load(bounds.due, first), now) & first_lanes(last - first)
        while mask:
            i = first + vector.lowest_bit(mask)
            mask &= mask - 1
            vector.store(batch, count, i)
            own_now = vector.get(bounds.clock, vector.get(bounds.label, i))
            is_due = vector.get(bounds.own_due, i) <= own_now
            count += is_due  # a branch here would be hard to foresee
        first += LANES
    return first, count


@inlined
def write_row_bounds(
    bounds: RowBounds, screen: BlockScreen, limits: Any, scale: float, so_far: BestSoFar, r: int
) -> None:
    """Write when the rows of the batch's block from position r on are due again.

    Call it after the last recheck and before `finish_labels`. A lead comes from the row's two best
    scores or, if those left the row undecided, from its measured distances. `limits` are the error
    bounds of the screen, which must be an integer one, and `scale` turns true lengths into its
    units. Idle rows and lanes past the end of the batch are not `present`, and are not written.
    """
    present = vector.get(so_far.present, r // BLOCK_ROWS)
    best = vector.load_block(so_far.best_score, r)
    second = vector.load_block(so_far.second_score, r)
    # `lower` bounds the distance to every center that the scores have ruled out.
    leads, lower = lead_of(screen, block_start(screen, screen.row, r), limits, best, second)
    vector.store(bounds.lead, 0, leads)
    vector.store(bounds.lead, BLOCK_ROWS, lower)
    undecided = undecided_rows(so_far, r) & present
    inverse = 1 / scale
    while undecided:
        lane = vector.lowest_bit(undecided)
        undecided = undecided & (undecided - 1)
        to_own = vector.root(vector.get(so_far.measured_square, r + lane)) * scale
        to_measured = vector.root(vector.get(so_far.second_square, r + lane)) * scale
        to_ruled_out = vector.get(bounds.lead, BLOCK_ROWS + lane)
        to_other = vector.minimum(to_measured, to_ruled_out)
        # `limits.floor` covers the reference's own error, once for each of the two distances.
        vector.store(bounds.lead, lane, to_other * DOWN - to_own * UP - 2 * limits.floor)
    now = _common_clock(bounds) * (1 - _CLOCK_MARGIN)
    while present:
        lane = vector.lowest_bit(present)
        present &= present - 1
        i = vector.get(screen.row, r + lane)
        label = vector.get(so_far.label, r + lane)
        label = vector.get(so_far.measured_center, r + lane) if label >= UNDECIDED else label
        lead = vector.get(bounds.lead, lane) * inverse
        vector.store(bounds.due, i, now + lead)
        own_now = vector.get(bounds.clock, label) * (1 - _CLOCK_MARGIN)
        vector.store(bounds.own_due, i, own_now + lead)
        vector.store(bounds.label, i, label)
