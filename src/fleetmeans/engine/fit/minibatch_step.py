"""One step of mini-batch K-Means, and the rule for centers that get too few rows."""

import copy
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.assign.scanning import ScanAssigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.strain import (
    Crowding,
    Pull,
    Strain,
    crowding_from_outside,
    crowding_of,
    strain_of,
)
from fleetmeans.engine.fit.young import NOISY_FEATURES, are_uneven, give_to_young
from fleetmeans_kernels.runtime.jit import Array

#: The centers are reviewed after this many rows for each,
REVIEW_ROWS = 10
#: or after this share of all rows so far if that is more, so that a long stream hardly pays for it.
REVIEW_SHARE = 0.2
#: Young centers get rows at each step until there have been so many rows for each center. After
#: that, they get rows at reviews, which go on from step to step while the centers are noisy.
YOUTH_ROWS = 32
#: A center starves below a share of the busiest one's weight, which counts as at most so many
#: average weights.
BUSIEST = 10
#: The same where young centers are given rows, which serves them better than a fresh start.
BUSIEST_WITH_YOUNG = 3
#: A center that is moved counts as having had this many times the rows below which it starves.
HEAD_START = 1.5
#: A starved center stays if it saves more than this share of an average cluster's inertia.
WORTH_KEEPING = 0.25
#: Rows of the batch by which that is judged.
REVIEW_SAMPLE = 128
#: For this many batches, a center counts as having had one more row: its own may yet come.
GRACE_BATCHES = 8


class Tally(NamedTuple):
    """What mini-batch K-Means remembers besides its centers."""

    counts: Array  # the weight that each center has been given
    masses: Array  # as in `RunningMeans`
    unreviewed: int  # rows since starved centers were last looked for

    @classmethod
    def empty(cls, k: int) -> "Tally":
        """Return the tally of centers that have seen no rows."""
        return cls(np.zeros(k), np.zeros(k), 0)


class Step(NamedTuple):
    """What one batch did."""

    inertia: float  # of the batch, to the centers before
    shift: float  # summed and squared; NaN unless asked for
    reassigned: int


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

    starving_ratio: float  # `reassignment_ratio`
    #: Whether young centers are given rows, and a stream's centers may move to a new topic.
    balances: bool
    draws: Draws


class Stepper:
    """Applies a batch to some centers, and then others that take its place.

    A fit says how many `steps` it expects. A stream does not, and calls `take_over` between them.
    """

    #: How the last step has strained centers, if it has watched for that.
    strain: Strain | None = None
    #: Whether the last step has found the centers noisy, as `young.py` defines that.
    is_noisy = False

    def __init__(
        self, batch: Dataset, start: Any, tally: Tally, rules: Rules, steps: int | None = None
    ) -> None:
        is_stream = steps is None
        self.means = batch.space.running_means(start, tally.masses.copy(), is_stream)
        self._go_on_from(tally, rules)
        self._assigner = self._new_assigner(steps or 1)

    def _go_on_from(self, tally: Tally, rules: Rules) -> None:
        self._counts = tally.counts.copy()
        self._unreviewed = tally.unreviewed
        self._rules = rules

    def _new_assigner(self, steps: int = 1) -> ScanAssigner:
        means = self.means
        space = means.batch.space
        plan = space.plan_pass(means.centers, estimates=means.needs_estimates, batches=steps)
        return ScanAssigner(means.batch, plan)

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
        batch = self.means.batch
        return self._assigner.assign(self.means.centers, batch)[: batch.n]

    def step(self, measures_shift: bool = False, watches_order: bool = False) -> Step:
        """Pull the centers towards the batch, in which every weight is positive."""
        batch = self.means.batch
        k = len(self._counts)
        labels = self.nearest()
        gained = np.bincount(labels, batch.weights, k)
        seen = self._counts.sum() / batch.usual_weight
        self._unreviewed += batch.n
        is_review = self._unreviewed >= max(REVIEW_ROWS * k, REVIEW_SHARE * seen)
        is_due = self._favors_young and seen > 0 and (is_review or seen < YOUTH_ROWS * k)
        gives = is_due and are_uneven(self.means.masses, batch.usual_weight)
        # The pull can tell the inertia only while the labels are those of the nearest centers.
        inertias: list[float | None] = []
        if gives or not self.means.measures:
            errors = self._errors(labels)
            inertias.append(float(batch.weighted(errors.copy()).sum()))
        crowders = gained
        self.is_noisy = False
        if gives:
            self.is_noisy = give_to_young(self.means, labels, errors)
            gained = np.bincount(labels, batch.weights, k)
            crowders = np.minimum(gained, crowders)  # rows that were handed over crowd neither side
        crowding = None
        if watches_order:
            crowding = crowding_from_outside(self.means, labels, gained)
            crowding = crowding or crowding_of(batch, crowders, self._counts)
        self._counts += gained
        starved = 0
        if is_review:
            starved, before = self._move_starved(labels)
            inertias.append(before)
            if not (starved or self.is_noisy):  # else young centers need the next step too
                self._unreviewed = 0
        measured, shift = self._pull(labels, measures_shift, crowding)
        total = next((known for known in inertias if known is not None), measured)
        return Step(total, shift, starved)

    @property
    def _favors_young(self) -> bool:
        return self._rules.balances and self.means.batch.d >= NOISY_FEATURES

    def _pull(
        self, labels: Array, measures_shift: bool, crowding: Crowding | None
    ) -> tuple[float, float]:
        """Pull the centers and set `strain`. Return the inertia and the shift, or NaN for each."""
        means = self.means
        self.strain = None
        if measures_shift:
            inertias, shifts = means.pull_measuring(labels)
            return float(inertias.sum()), float(shifts.sum())
        if crowding is None:
            return means.pull(labels), np.nan
        masses = means.masses.copy()
        inertias, shifts = means.pull_measuring(labels, crowding.to_measure)
        self.strain = strain_of(means.batch, crowding, Pull(masses, means.masses, inertias, shifts))
        return np.nan, np.nan

    def _errors(self, labels: Array) -> Array:
        """Return the rows' squared distances to their nearest centers, or the scan's estimates."""
        scan = self._assigner.scan
        if scan and scan.estimates.size:
            return scan.estimates
        return self.means.batch.space.own_distances(self.means.centers, labels)

    def _move_starved(self, labels: Array) -> tuple[int, float | None]:
        """Give starved centers a fresh start, each at a row whose label is changed.

        Returns how many they are, and the batch's inertia from before if that had to be measured.
        """
        counts = self._counts
        batch = self.means.batch
        averages = BUSIEST_WITH_YOUNG if self._favors_young else BUSIEST
        busiest = min(counts.max(), averages * counts.sum() / len(counts))
        starving = min(self._rules.starving_ratio, 1) * busiest
        few = np.flatnonzero(counts < starving)
        if not len(few):
            return 0, None
        errors = batch.weighted(batch.space.own_distances(self.means.centers, labels))
        starved = self._starved(batch, labels, errors, few)
        if len(starved):
            chances = errors / errors.sum()
            generator = self._rules.draws.generator()
            rows = generator.choice(batch.n, len(starved), replace=False, p=chances)
            labels[rows] = starved
            self.means.masses[starved] = 0
            counts[starved] = max(np.delete(counts, starved).min(), HEAD_START * starving)
        return len(starved), float(errors.sum())

    def _starved(self, batch: Dataset, labels: Array, errors: Array, few: Array) -> Array:
        """Return which of the few are to move elsewhere, since they do little for their rows."""
        counts = self._counts
        weight = batch.total_weight
        # A small cluster far from all other rows would cost much to give up.
        some = np.arange(0, batch.n, 1 + batch.n // REVIEW_SAMPLE)
        squares = batch.metric.squared(self.means.distances_to(batch.select(some), few))
        gaps = np.where(labels[some, None] == few, squares.max(), squares).min(axis=0)
        benefit_of_doubt = weight / batch.n if counts.sum() < GRACE_BATCHES * weight else 0.0
        savings = (counts[few] + benefit_of_doubt) / counts.sum() * gaps
        idle = few[savings < WORTH_KEEPING * errors.sum() / weight / len(counts)]
        most = min(batch.n // 2, np.count_nonzero(errors / (errors.sum() or 1)))
        return idle[counts[idle].argsort(kind="stable")][:most]
