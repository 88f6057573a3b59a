"""One call of `partial_fit`: a step in buffers that stay, and the labels of its rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.assigner import nearest_centers
from fleetmeans.engine.assign.nearest import find_nearest
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import inertia
from fleetmeans.engine.fit.minibatch_step import Rules, Stepper, Tally
from fleetmeans.engine.fit.relocation import relocate
from fleetmeans.engine.plan import left_out
from fleetmeans.engine.update.running_sums import means_of
from fleetmeans_kernels.runtime.jit import Array

#: No more than this share of a center's length is lost in float64, the reference's errors included.
FLOAT64_ROUNDING = 2.0**-40
#: Rounding the centers hardly changes the inertia while they are at most so many usual errors long.
LONGEST_CENTER = 8


class Labels(NamedTuple):
    """Some rows' nearest centers, and their inertia."""

    labels: Array
    inertia: float


def _may_keep(batch: Dataset) -> bool:
    """Tell whether the buffers for a batch are worth keeping for the next."""
    if "kept_steps" in left_out():
        return False
    return batch.layout.name == "csr" or batch.n * batch.d <= tuning.KEPT_BATCH_VALUES


def _new_stepper(batch: Dataset, start: Any, tally: Tally, rules: Rules) -> Stepper:
    if batch.layout.name == "dense" and _may_keep(batch):
        # A copy, lest the user's rows be kept alive or written to.
        batch = batch.part(np.arange(batch.n)).gathered(always=True)
    return Stepper(batch, start, tally, rules)


def _labels_unless_close(data: Dataset, table: SparseCenters, dtype: Any) -> Labels | None:
    """Return the labels for a table's centers, unless rounding those to a type may change them.

    That moves no center by more than a share of its length, and so no distance either.
    """
    kind = np.finfo(dtype)
    longest = math.sqrt(max(table.squares().max(), 0))
    moved = max(kind.eps, FLOAT64_ROUNDING) * longest + data.d * float(kind.smallest_subnormal)
    farthest = longest + data.reach * math.sqrt(data.layout.longest)
    slack = moved + FLOAT64_ROUNDING * farthest

    def closing(distance: Any) -> Any:
        """Return how much rounding can narrow the gap between two squares of about a distance."""
        return 4 * slack * (distance + slack) + 4 * data.noise**2

    window = float(closing(farthest))
    near, squares = find_nearest(data, table, min(table.k, 2), window=window)
    total = float(data.weighted(squares[:, 0].copy()).sum())
    is_close = squares[:, -1] - squares[:, 0] <= closing(np.sqrt(squares[:, 0]))
    if data.idle_inertia:
        is_close &= ~data.idle()
    if table.k > 1 and is_close.any():
        return None
    if longest**2 * data.total_weight > LONGEST_CENTER**2 * total:
        return None
    return Labels(near[:, 0].copy(), total + data.idle_inertia)


def _label(data: Dataset, stepper: Stepper, centers: Any) -> Labels:
    """Return the exact labels of some rows for the centers that a stepper has just settled."""
    own = stepper.means.centers
    if isinstance(own, SparseCenters):
        is_worth_laying_out = data.n > tuning.LAYOUT_ROWS + own.k * data.d
        found = None if is_worth_laying_out else _labels_unless_close(data, own, centers.dtype)
        if found:
            return found
        own = place(data, centers.export(), labeling=True)
    is_batch = own is stepper.means.centers and data.members == data.n
    labels = stepper.nearest().copy() if is_batch else nearest_centers(data, own)
    return Labels(labels, inertia(data, own, labels))


class Stream(NamedTuple):
    """What a stream goes on from."""

    start: Any  # its centers, unrounded: a matrix or `RunningSums`
    tally: Tally
    stepper: Stepper | None  # has buffers that the next step may use up


def partial_step(
    data: Dataset, before: Stream, rules: Rules, dtype: Any, wants_labels: bool
) -> tuple[Stream, Any, Labels | None]:
    """Take one step with all rows of positive weight.

    If the rules say so, a batch that is out of order makes centers move to it first. Returns the
    stream after the step, its centers in a type, and the rows' labels if those are wanted.
    """
    batch = data.positive()
    start = before.start
    stepper = before.stepper
    if not (stepper and stepper.take_over(batch, start, before.tally, rules)):
        stepper = _new_stepper(batch, start, before.tally, rules)
    stepper.step(watches_order=rules.balances)
    if stepper.strain:
        moved = relocate(batch, means_of(start), before.tally, stepper.strain, rules.draws)
        if moved:
            # The moved centers have no mass yet, and must not draw rows from their neighbors.
            stepper = _new_stepper(batch, *moved, rules._replace(balances=False))
            stepper.step()
    centers, unrounded = stepper.means.settled(dtype)
    found = _label(data, stepper, centers) if wants_labels else None
    stepper.release()
    return Stream(unrounded, stepper.tally, stepper if _may_keep(batch) else None), centers, found
