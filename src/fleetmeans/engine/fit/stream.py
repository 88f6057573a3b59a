"""One call of `partial_fit`: a step in buffers that stay, and the labels of its rows."""

from typing import Any, NamedTuple

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.minibatch_step import Rules, Stepper, Tally
from fleetmeans.engine.fit.relocation import relocate
from fleetmeans.engine.parts.running_means import Labels
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.update.running_sums import means_of


def _label(data: Dataset, stepper: Stepper, centers: Any) -> Labels:
    """Return the exact labels of `data`, and its inertia, for the centers as users will see them.

    `centers` are those, from `stepper.means.rounded`.
    """
    found = stepper.means.label_by_rounded(data, centers)
    if found:
        return found
    own = stepper.means.centers  # None above means that these are the rounded centers
    is_batch = data.members == data.n  # or else rows of weight zero were left out of the batch
    labels = stepper.nearest().copy() if is_batch else data.space.nearest_centers(own)
    return Labels(labels, data.space.inertia(own, labels))


class Stream(NamedTuple):
    """The state of a stream between two calls of `partial_fit`."""

    #: The centers before rounding to the users' type: a matrix or, for sparse rows, `RunningSums`,
    #: which `means_of` turns into one. After a step it is None if the returned centers are
    #: unrounded themselves. The caller then puts those here for the next step.
    start: Any
    tally: Tally
    stepper: Stepper | None  # the last step's buffers, which the next step may write over


def partial_step(
    data: Dataset, before: Stream, rules: Rules, dtype: Any, wants_labels: bool
) -> tuple[Stream, Any, Labels | None]:
    """Take one step with all rows of positive weight.

    With `rules.balances`, a batch from a new topic first makes some centers move to it. Returns the
    stream after the step, its centers in `dtype` (an array or `RunningSums`), and the labels and
    inertia of all rows, or None without `wants_labels`.
    """
    batch = data.positive()
    start = before.start
    stepper = before.stepper
    if not (stepper and stepper.take_over(batch, start, before.tally, rules)):
        stepper = Stepper(batch, start, before.tally, rules)
    stepper.step(watches_order=rules.balances)
    if stepper.topic_change:
        # The centers and the tally from before the step, with some centers moved; or None.
        moved = relocate(batch, means_of(start), before.tally, stepper.topic_change, rules.draws)
        if moved:
            # The step is taken again. Without mass, moved centers would take their neighbors' rows
            # by the rule for light centers.
            stepper = Stepper(batch, moved.centers, moved.tally, rules._replace(balances=False))
            stepper.step()
    centers, unrounded = stepper.means.rounded(dtype)
    found = _label(data, stepper, centers) if wants_labels else None
    stepper.release()  # so that the model does not keep the user's rows alive
    # `left_out` has the special paths that a test forbids.
    keeps = stepper.means.is_worth_keeping and "kept_steps" not in left_out()
    return Stream(unrounded, stepper.tally, stepper if keeps else None), centers, found
