"""One step of mini-batch K-Means, and the rule for centers that get too few rows."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner, nearest_centers, plan_pass
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import HEADROOM
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.distance.distances import inertia, own_distances
from fleetmeans.engine.update.running_means import RUNNING_MEANS, RunningMeans
from fleetmeans_kernels.runtime.jit import Array

#: Starved centers are looked for after this many rows for each center.
REVIEW_ROWS = 10
#: A center is judged beside the busiest one, but beside no more than so many average ones.
BUSIEST = 10
#: A center that is moved counts as having had this many times the rows below which it starves.
HEAD_START = 1.5
#: A starved center stays if it saves more than this share of an average cluster's inertia.
WORTH_KEEPING = 0.25
#: Rows of the batch by which that is judged.
REVIEW_SAMPLE = 128
#: For this many batches, a center counts as having had one more row: its own may yet come.
GRACE_BATCHES = 8
#: A batch strains a center if it costs the earlier rows this many times the error of a new one,
STRAINED = 1.5
#: and this much more over the number of features, since chance varies more with few.
STRAINED_NARROW = 50
#: It does so too if at least so many rows lie together, and that is this share of their errors.
TOGETHER_ROWS, TOGETHER_SHARE = 5, 0.9
#: A batch with this many times the weight of all before it strains every center.
OUTWEIGHS = 2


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


class Strain(NamedTuple):
    """How a batch has pulled some centers farther than chance would."""

    cost: float  # the most that this has cost one center's earlier rows
    labels: Array  # of the batch's rows
    #: For each center, the share of its new rows' error that their mean has; zero for few rows.
    aside: Array


class Stepper:
    """Applies batches to the centers, after `make_room` for them."""

    means: RunningMeans
    batch: Dataset
    #: If the last step has measured its shift, how it has strained centers; or None.
    strain: Strain | None
    _assigner: Assigner

    def __init__(
        self, centers: Any, tally: Tally, ratio: float, random_state: np.random.RandomState
    ) -> None:
        self._start: tuple[Any, Array] | None = centers, tally.masses.copy()
        self._counts, self._unreviewed = tally.counts.copy(), tally.unreviewed
        self._ratio, self._random_state = ratio, random_state

    def make_room(self, batch: Dataset, coming: Dataset, steps: int = 1) -> None:
        """Lay the centers out for about so many steps. The `coming` rows take turns in a batch."""
        start, masses = self._start or (self.means.settled(np.float64)[0], self.means.masses)
        self.means, self.batch, self._start = (
            RUNNING_MEANS[batch.layout.name](batch, coming, start, masses),
            batch,
            None,
        )
        estimates = batch.layout.name == "csr"  # dense sums tell the inertia
        plan = plan_pass(batch, self.means.centers, estimates=estimates, batches=steps)
        self._assigner = Assigner(batch, plan)

    def take_over(
        self,
        data: Dataset,
        centers: Array,
        tally: Tally,
        ratio: float,
        random_state: np.random.RandomState,
    ) -> bool:
        """Start again with other dense rows and centers, if they suit these buffers."""
        batch, own = self.batch, self.means.centers
        rows, alike = data.rows, data.metric is batch.metric and data.team.asked == batch.team.asked
        alike &= (
            rows.values.shape == batch.rows.values.shape
            and rows.values.dtype == batch.rows.values.dtype
        )
        if not (
            alike
            and isinstance(own, DenseCenters)
            and own.k == len(centers)
            and data.weights is None
        ):
            return False
        if not 1 / HEADROOM < own.scale / screen_scale(data.reach) < HEADROOM:
            return False
        batch.rows.values[:], batch.rows.units[:] = rows.values, rows.units
        own.replace(centers)
        self.means.masses[:], self._counts, self._unreviewed = (
            tally.masses,
            tally.counts.copy(),
            tally.unreviewed,
        )
        self._ratio, self._random_state = ratio, random_state
        return True

    def export(self) -> Matrix:
        """Return the centers, in float64."""
        centers = self.means.centers
        if centers.metric.scales_rows and isinstance(centers, SparseCenters):
            centers = self.means.settled(np.float64)[1]
        return centers.export()

    @property
    def tally(self) -> Tally:
        """The state after the steps so far."""
        return Tally(self._counts, self.means.masses.copy(), self._unreviewed)

    def label(self, data: Dataset, centers: Centers, is_batch: bool) -> tuple[Array, float]:
        """Return the labels and the inertia of some rows, for the centers that `settled` gave."""
        if is_batch and centers is self.means.centers:
            labels = self._assigner.assign(centers).copy()
        else:
            labels = nearest_centers(data, centers)
        return labels, inertia(data, centers, labels)

    def step(self, measure_shift: bool = False) -> Step:
        """Pull the centers towards the batch, in which every weight is positive."""
        batch, means, centers = self.batch, self.means, self.means.centers
        labels = self._assigner.assign(centers)
        self._counts += np.bincount(labels, batch.weights, centers.k)
        starved, total = self._few(batch), None
        if len(starved) or not means.measures:
            estimates = self._assigner.scan.estimates if self._assigner.scan else np.empty(0)
            errors = (
                estimates.copy() if estimates.size else own_distances(batch, centers.form, labels)
            )
            total = float(batch.weighted(errors).sum())
            if len(starved) and len(starved := self._starved(batch, labels, errors, starved)):
                rows = self._random_state.choice(
                    batch.n, len(starved), replace=False, p=errors / total
                )
                labels[rows], means.masses[starved] = starved, 0
        shift, self.strain = np.nan, None
        if measure_shift:
            masses = means.masses.copy()
            inertias, shifts = means.pull_measuring(labels)
            measured, shift = float(inertias.sum()), float(shifts.sum())
            self.strain = self._strain(shifts * masses * means.masses, inertias, masses, labels)
        else:
            measured = means.pull(labels)
        if len(starved):  # lest they starve again at once
            least = np.delete(self._counts, starved).min()
            self._counts[starved] = max(least, HEAD_START * self._starving_count())
        return Step(measured if total is None else total, shift, len(starved))

    def _strain(self, pulls: Array, inertias: Array, masses: Array, labels: Array) -> Strain | None:
        """Return the strain, if joining some center's past with its new rows costs beyond chance.

        `pulls` are those costs times the masses gained. By chance, a cost is about one row's error.
        """
        batch, gained = self.batch, np.abs(self.means.masses - masses)
        row = batch.usual_weight
        chance = (STRAINED + STRAINED_NARROW / max(batch.width, 5)) * row
        chance *= batch.total_weight < OUTWEIGHS * masses.sum()
        joined = gained * masses / np.maximum(self.means.masses, 1e-300)
        scales = joined * inertias
        has_many = (gained >= TOGETHER_ROWS * row) & (scales > 0)
        aside = np.divide(pulls, scales, out=np.zeros(len(pulls)), where=has_many)
        if not (strained := (aside > TOGETHER_SHARE) | (pulls > chance * inertias)).any():
            return None
        costs = pulls / np.maximum(gained, 1e-9 * masses + 1e-300)
        return Strain(float(costs[strained].max()), labels, aside)

    def _starving_count(self) -> float:
        """Return the weight below which a center has had few rows."""
        return min(self._ratio, 1) * min(self._counts.max(), BUSIEST * self._counts.mean())

    def _few(self, batch: Dataset) -> Array:
        """Return the centers that have had few rows, if it is time to review them."""
        counts = self._counts
        self._unreviewed += batch.n
        if self._unreviewed < max(REVIEW_ROWS * len(counts), self.means.clearing_rows):
            return np.empty(0, int)
        self._unreviewed = 0
        return np.flatnonzero(counts < self._starving_count())

    def _starved(self, batch: Dataset, labels: Array, errors: Array, few: Array) -> Array:
        """Return which of the few are to move elsewhere, since they do little for their rows."""
        counts, weight = self._counts, batch.total_weight
        # A small cluster far from all other rows would cost much to give up.
        some = np.arange(0, batch.n, 1 + batch.n // REVIEW_SAMPLE)
        squares = batch.metric.squared(self.means.distances_to(batch.select(some), few))
        gaps = np.where(labels[some, None] == few, squares.max(), squares).min(axis=0)
        benefit_of_doubt = weight / batch.n * (counts.sum() < GRACE_BATCHES * weight)
        savings = (counts[few] + benefit_of_doubt) / counts.sum() * gaps
        idle = few[savings < WORTH_KEEPING * errors.sum() / weight / len(counts)]
        most = min(batch.n // 2, np.count_nonzero(errors / (errors.sum() or 1)))
        return idle[counts[idle].argsort(kind="stable")][:most]
