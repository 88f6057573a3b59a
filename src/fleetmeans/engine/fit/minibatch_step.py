"""One step of mini-batch K-Means, and the rule for centers that get too few rows.

A step labels a batch and *pulls* each center to the running mean of all its rows so far. Now and
then a step is also a *review*, which *reassigns* the centers that get next to no rows: each starts
again at a row of the batch that is far from its own center.
"""

import copy
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.light_centers import NOISY_FEATURES, are_uneven, give_to_light_centers
from fleetmeans.engine.fit.topic_change import (
    Pull,
    Surplus,
    TopicChange,
    find_surplus,
    find_topic_change,
    surplus_of_far_batch,
)
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans_kernels.runtime.jit import Array

#: A review is due after this many rows for each center,
REVIEW_ROWS = 10
#: or after this share of all rows so far if that is more, so that a long stream hardly pays for it.
REVIEW_SHARE = 0.2
#: Light centers get rows at each step until there have been this many rows for each center. After
#: that, they get rows at reviews, which go on from step to step while the centers are noisy.
EARLY_ROWS = 32
#: A center is *underused* if its count is below `reassignment_ratio` times the greatest count. That
#: one is taken as at most this many average counts,
BUSIEST = 10
#: or this many where light centers are given rows, which serves them better than a new start.
BUSIEST_WITH_GIVING = 3
#: A reassigned center gets at least this many times the count below which it would be underused.
HEAD_START = 1.5
#: An underused center stays if it saves more than this share of an average cluster's inertia.
WORTH_KEEPING = 0.25
#: The most rows of the batch by which that saving is estimated.
REVIEW_SAMPLE = 128
#: For this many batches, that estimate gives a center one more row, since its own may yet come.
GRACE_BATCHES = 8


class Tally(NamedTuple):
    """What mini-batch K-Means remembers besides its centers."""

    counts: Array  # the weight that each center has been given
    masses: Array  # what each center weighs against new rows. A fit shrinks them, unlike the counts
    unreviewed: int  # the rows since the last review

    @classmethod
    def empty(cls, k: int) -> "Tally":
        """Return the tally of centers that have seen no rows."""
        return cls(np.zeros(k), np.zeros(k), 0)


class Step(NamedTuple):
    """What one batch did."""

    #: Of the batch, to the centers before. It may be an estimate, or NaN with `watches_order`.
    inertia: float
    shift: float  # the sum of the squared distances that the centers moved; NaN unless asked for
    reassigned: int  # how many centers


class Draws:
    """The random state of some steps. It is copied at its first use, since a model may share it."""

    def __init__(self, shared: np.random.RandomState) -> None:
        self._shared = shared
        #: The state after the draws so far.
        self.latest = shared

    def generator(self) -> np.random.RandomState:
        """Return the state to draw from."""
        if self.latest is self._shared:
            self.latest = copy.deepcopy(self._shared)
        return self.latest


class Rules(NamedTuple):
    """What a step may do besides pulling each center towards its nearest rows."""

    reassignment_ratio: float  # the share of the greatest count below which a center is underused
    #: Whether light centers are given rows, and a stream's centers may move to a new topic.
    balances: bool
    draws: Draws


class Stepper:
    """Takes the steps of some centers, in buffers that serve one batch after another.

    A fit says how many `steps` it expects, and writes each batch's row numbers into `batch`. A
    stream gives no `steps`, and brings each further batch with `take_over`. `start` is a matrix of
    centers, or the unrounded centers that an earlier step has left.

    `means` has the batch, the centers and their masses. Its `pull` returns the batch's inertia if
    `means.measures`. If `means.copies_batches`, it copies each batch into the same arrays, so that
    one assigner serves them all. A batch's `usual_weight` is what counts as one row.
    """

    #: The change of topic that the last step has found, if it has watched for one.
    topic_change: TopicChange | None = None
    #: Whether the last step has found the centers *noisy*: many rows were better off at light ones.
    is_noisy = False

    def __init__(
        self, batch: Dataset, start: Any, tally: Tally, rules: Rules, steps: int | None = None
    ) -> None:
        is_stream = steps is None
        self.means = batch.space.running_means(start, tally.masses.copy(), is_stream)
        self._go_on_from(tally, rules)
        self._assigner = self._new_assigner(steps or 1)

    def _go_on_from(self, tally: Tally, rules: Rules) -> None:
        """Take the counts and the rules for the coming steps. `means` has the masses."""
        self._counts = tally.counts.copy()
        self._unreviewed = tally.unreviewed
        self._rules = rules

    def _new_assigner(self, steps: int = 1) -> Assigner:
        """Return an assigner for the present batch, planned for `steps` batches of its size."""
        means = self.means
        space = means.batch.space
        plan = space.plan_pass(means.centers, estimates=means.needs_estimates, batches=steps)
        return space.assigner(plan)

    def take_over(self, batch: Dataset, start: Any, tally: Tally, rules: Rules) -> bool:
        """Start again with other rows and centers, if they suit these buffers. Tell if they do."""
        if not self.means.take_over(batch, start, tally.masses.copy()):
            return False
        self._go_on_from(tally, rules)
        if not self.means.copies_batches:
            self._assigner = self._new_assigner()
        return True

    def release(self) -> None:
        """Let go of a batch whose rows are the user's own, until `take_over`."""
        if not self.means.copies_batches:
            del self._assigner
        self.means.release_batch()

    @property
    def tally(self) -> Tally:
        """The state after the steps so far."""
        return Tally(self._counts, self.means.masses.copy(), self._unreviewed)

    def nearest(self) -> Array:
        """Return the batch's nearest centers, in a buffer that the next call reuses."""
        return self._assigner.assign_batch(self.means.centers, self.means.batch)

    def step(self, measures_shift: bool = False, watches_order: bool = False) -> Step:
        """Pull the centers towards the batch, in which every weight is positive.

        With `watches_order`, it also sets `topic_change` if the batch is from a new topic, unless
        it `measures_shift`.
        """
        means = self.means
        batch = means.batch
        k = len(self._counts)
        labels = self.nearest()
        gained = np.bincount(labels, batch.weights, k)
        self._unreviewed += batch.n
        is_review, gives_rows = self._rules_due()

        # The pull measures the inertia on its way, but by the labels that it is given. So the first
        # rule that may change labels measures it beforehand.
        inertia = None
        if gives_rows or not means.measures:
            errors = self._errors(labels)
            inertia = float(batch.weighted(errors.copy()).sum())

        gained_as_nearest = gained  # rows that are given away add to no center's surplus
        self.is_noisy = False
        if gives_rows:
            self.is_noisy = give_to_light_centers(means, labels, errors)  # it changes `labels`
            gained = np.bincount(labels, batch.weights, k)
            gained_as_nearest = np.minimum(gained, gained_as_nearest)

        surplus = None
        if watches_order:
            # The first finds a heavy batch far outside all centers, and the second goes by counts.
            surplus = surplus_of_far_batch(means, labels, gained)
            surplus = surplus or find_surplus(batch, gained_as_nearest, self._counts)
        self._counts += gained

        reassigned = 0
        if is_review:
            reassigned, inertia_at_review = self._review(labels)
            if inertia is None:
                inertia = inertia_at_review

        inertia_at_pull, shift = self._pull(labels, measures_shift, surplus)
        if inertia is None:
            inertia = inertia_at_pull
        return Step(inertia, shift, reassigned)

    @property
    def _may_give_rows(self) -> bool:
        """Whether the rule for light centers applies to these rows at all."""
        return self._rules.balances and self.means.batch.d >= NOISY_FEATURES

    def _rules_due(self) -> tuple[bool, bool]:
        """Tell whether this step is a review, and whether it gives rows to light centers."""
        k = len(self._counts)
        row_weight = self.means.batch.usual_weight
        rows_seen = self._counts.sum() / row_weight
        is_review = self._unreviewed >= max(REVIEW_ROWS * k, REVIEW_SHARE * rows_seen)
        is_due = rows_seen > 0 and (is_review or rows_seen < EARLY_ROWS * k)
        gives_rows = is_due and self._may_give_rows and are_uneven(self.means.masses, row_weight)
        return is_review, gives_rows

    def _pull(
        self, labels: Array, measures_shift: bool, surplus: Surplus | None
    ) -> tuple[float, float]:
        """Pull the centers, and set `topic_change`.

        Returns the batch's inertia and the summed squared shift. The shift is NaN unless it
        `measures_shift`. The inertia is then void too, if there is a `surplus` or `means` does not
        measure it.
        """
        means = self.means
        self.topic_change = None
        if measures_shift:
            inertias, shifts = means.pull_measuring(labels)
            return float(inertias.sum()), float(shifts.sum())
        if surplus is None:
            return means.pull(labels), np.nan
        old_masses = means.masses.copy()
        # Each center's rows' inertia and its squared shift. If some are flagged, only theirs hold.
        inertias, shifts = means.pull_measuring(labels, surplus.to_measure)
        pull = Pull(old_masses, means.masses, inertias, shifts)
        self.topic_change = find_topic_change(means.batch, surplus, pull)
        return np.nan, np.nan

    def _errors(self, labels: Array) -> Array:
        """Return the rows' squared distances to their nearest centers, or the scan's estimates."""
        estimates = self._assigner.estimates
        if estimates is not None:
            return estimates
        return self.means.batch.space.own_distances(self.means.centers, labels)

    def _review(self, labels: Array) -> tuple[int, float | None]:
        """Reassign the underused centers that are not worth keeping, by changing some `labels`.

        Returns how many they are, and the batch's inertia by the labels that came in. That inertia
        is None if no center is underused, since it is then not measured.
        """
        counts = self._counts
        batch = self.means.batch
        averages = BUSIEST_WITH_GIVING if self._may_give_rows else BUSIEST
        busiest = min(counts.max(), averages * counts.sum() / len(counts))
        least_count = min(self._rules.reassignment_ratio, 1) * busiest
        underused = np.flatnonzero(counts < least_count)
        reassigned = 0
        inertia = None
        if len(underused):
            # `_errors` will not do: it may give estimates, and light centers may have taken rows.
            errors = batch.weighted(batch.space.own_distances(self.means.centers, labels))
            inertia = float(errors.sum())
            centers = self._not_worth_keeping(underused, labels, errors)
            reassigned = len(centers)
            if reassigned:
                self._reassign(centers, labels, errors, HEAD_START * least_count)
        if not (reassigned or self.is_noisy):  # or else the next step is a review too
            self._unreviewed = 0
        return reassigned, inertia

    def _not_worth_keeping(self, underused: Array, labels: Array, errors: Array) -> Array:
        """Return the `underused` centers that save their rows little, the least used first.

        `errors` has the rows' weighted squared distances to their centers. A small cluster that is
        far from all other rows would cost much to give up, so its center is kept.
        No more are returned than half the batch's rows, or than its rows that have an error.
        """
        counts = self._counts
        batch = self.means.batch
        weight = batch.total_weight
        sample = np.arange(0, batch.n, 1 + batch.n // REVIEW_SAMPLE)
        # (sample, underused): squared distances.
        squares = batch.metric.squared(self.means.distances_to(batch.select(sample), underused))
        is_own_row = labels[sample, None] == underused
        # Each center's squared distance from the nearest sampled row of another cluster.
        gaps = np.where(is_own_row, squares.max(), squares).min(axis=0)
        extra_row = weight / batch.n if counts.sum() < GRACE_BATCHES * weight else 0.0
        savings = (counts[underused] + extra_row) / counts.sum() * gaps  # for a unit of weight
        useless = underused[savings < WORTH_KEEPING * errors.sum() / weight / len(counts)]
        drawable_rows = np.count_nonzero(errors / (errors.sum() or 1))
        most = min(batch.n // 2, drawable_rows)
        return useless[counts[useless].argsort(kind="stable")][:most]

    def _reassign(self, centers: Array, labels: Array, errors: Array, least_count: float) -> None:
        """Start `centers` again, each at a row that is drawn in proportion to its error.

        The row gets the center's label, and the center loses its mass, so the pull takes it there.
        Its count becomes the least of the other centers', but at least `least_count`.
        """
        generator = self._rules.draws.generator()
        rows = generator.choice(len(errors), len(centers), replace=False, p=errors / errors.sum())
        labels[rows] = centers
        self.means.masses[centers] = 0
        self._counts[centers] = max(np.delete(self._counts, centers).min(), least_count)
