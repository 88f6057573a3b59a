"""One call of `partial_fit`: a step in buffers that stay, and the labels of its rows."""

from typing import Any, NamedTuple

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.minibatch_step import Rules, Stepper, Tally
from fleetmeans.engine.fit.relocation import relocate
from fleetmeans.engine.parts.running_means import Labels
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.update.running_sums import means_of


def _label(data: Dataset, stepper: Stepper, centers: Any) -> Labels:
    """Return the exact labels of some rows for the centers that a stepper has just settled."""
    found = stepper.means.label_by_settled(data, centers)
    if found:
        return found
    own = stepper.means.centers
    is_batch = data.members == data.n
    labels = stepper.nearest().copy() if is_batch else data.space.nearest_centers(own)
    return Labels(labels, data.space.inertia(own, labels))


class Stream(NamedTuple):
    """What a stream goes on from."""

    #: Its centers, unrounded: a matrix or `RunningSums`. A step gives None if it rounded none.
    start: Any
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
        stepper = Stepper(batch, start, before.tally, rules)
    stepper.step(watches_order=rules.balances)
    if stepper.strain:
        moved = relocate(batch, means_of(start), before.tally, stepper.strain, rules.draws)
        if moved:
            # The moved centers have no mass yet, and must not draw rows from their neighbors.
            stepper = Stepper(batch, *moved, rules._replace(balances=False))
            stepper.step()
    centers, unrounded = stepper.means.settled(dtype)
    found = _label(data, stepper, centers) if wants_labels else None
    stepper.release()
    keeps = stepper.means.is_worth_keeping and "kept_steps" not in left_out()
    return Stream(unrounded, stepper.tally, stepper if keeps else None), centers, found
