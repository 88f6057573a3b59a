"""Mini-batch K-Means: the step, the rule for starved centers, and the loop over random batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.centers import DenseCenters, SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import all_distances, inertia, own_distances
from fleetmeans.engine.fit.shard import farthest_rows
from fleetmeans.engine.update.minibatch import RunningMeans
from fleetmeans_kernels.runtime.jit import Array

#: Starved centers are looked for after this many rows for each center.
REVIEW_ROWS = 10
#: A starved center stays if it saves more than this share of an average cluster's inertia.
WORTH_KEEPING = 0.25
#: Rows of the batch by which that is judged.
REVIEW_SAMPLE = 128
#: For this many batches, a center counts as having had one more row: its own may yet come.
GRACE_BATCHES = 8
#: The steps of the first era, within which many fits end. A later one is twice as long as all
#: before it, or so many passes.
FIRST_ERA, ERA_PASSES = 96, 3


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


class Stepper:
    """Applies batches to the centers. Those between two calls of `make_room` have one size."""

    means: RunningMeans

    def __init__(
        self, centers: Matrix, tally: Tally, ratio: float, random_state: np.random.RandomState
    ) -> None:
        self._start: tuple[Matrix, Array] | None = centers, tally.masses.copy()
        self._counts, self._unreviewed = tally.counts.copy(), tally.unreviewed
        self._ratio, self._random_state = ratio, random_state

    def make_room(self, coming: Dataset) -> None:
        """Lay the centers out for the rows of the next batches."""
        self.means = RunningMeans(coming, *(self._start or (self.export(), self.means.masses)))
        self._start = None
        self._assigner: Assigner | None = None

    def export(self) -> Matrix:
        """Return the centers, in float64."""
        return self.means.export()

    @property
    def tally(self) -> Tally:
        """The state after the steps so far."""
        return Tally(self._counts, self.means.masses, self._unreviewed)

    def step(self, batch: Dataset, measure_shift: bool = False) -> Step:
        """Pull the centers towards a batch, in which every weight is positive."""
        centers, k = self.means.centers, self.means.centers.k
        self._assigner = self._assigner or Assigner(batch)
        batch.needs_precision, self._assigner.data = self._assigner.data.needs_precision, batch
        labels, errors = self._assigner.assign_and_estimate(centers)
        self._counts += np.bincount(labels, batch.weights, k)
        starved = self._few(batch)
        if errors is None and (len(starved) or not self.means.measures):
            errors = own_distances(batch, centers.form, labels)
        if errors is not None and len(starved):
            weighted = batch.weighted(errors.copy())
            if len(starved := self._starved(batch, labels, weighted, starved)):
                shares = weighted / weighted.sum()
                rows = self._random_state.choice(batch.n, len(starved), replace=False, p=shares)
                labels, self.means.masses[starved] = labels.copy(), 0
                labels[rows] = starved
        if measure_shift:
            before = batch.weighted(own_distances(batch, centers.form, labels))
        masses, shift = self.means.masses, np.nan
        measured = self.means.pull(batch, labels)
        total = float(batch.weighted(measured if errors is None else errors).sum())
        if measure_shift:
            # A center's squared shift is the fall in its rows' inertia over its old and new mass.
            falls = before - batch.weighted(own_distances(batch, centers.form, labels))
            shift = float((falls / np.maximum(masses + self.means.masses, 1e-300)[labels]).sum())
        if len(starved):  # lest they starve again at once
            self._counts[starved] = np.delete(self._counts, starved).min()
        return Step(total, shift, len(starved))

    def _few(self, batch: Dataset) -> Array:
        """Return the centers that have had few rows, if it is time to review them."""
        centers, counts = self.means.centers, self._counts
        self._unreviewed += batch.n
        # Clearing a sparse center costs the whole table, so that is spread over as many entries.
        clearing = centers.work / (1 + batch.width) if isinstance(centers, SparseCenters) else 0
        if self._unreviewed < max(REVIEW_ROWS * centers.k, clearing):
            return np.empty(0, int)
        self._unreviewed = 0
        return np.flatnonzero(counts < min(self._ratio, 1) * counts.max())

    def _starved(self, batch: Dataset, labels: Array, errors: Array, few: Array) -> Array:
        """Return which of the few are to move elsewhere, since they do little for their rows."""
        centers, counts = self.means.centers, self._counts
        # A small cluster far from all other rows would cost much to give up.
        some = np.arange(0, batch.n, 1 + batch.n // REVIEW_SAMPLE)
        if isinstance(centers, DenseCenters):
            squares = all_distances(
                batch.select(some), DenseCenters(centers.values[few], centers.scale, batch)
            )
        else:
            squares = all_distances(batch.select(some), centers)[:, few]
        squares = 2 * squares if batch.cosine else squares**2
        gaps = np.where(labels[some, None] == few, squares.max(), squares).min(axis=0)
        weight = batch.n if batch.weights is None else batch.weights.sum()
        benefit_of_doubt = weight / batch.n * (counts.sum() < GRACE_BATCHES * weight)
        savings = (counts[few] + benefit_of_doubt) / counts.sum() * gaps
        idle = few[(savings < WORTH_KEEPING * errors.sum() / weight / centers.k)]
        return idle[counts[idle].argsort(kind="stable")][
            : min(batch.n // 2, np.count_nonzero(errors / (errors.sum() or 1)))
        ]


class Sampler:
    """Draws rows in proportion to their weights, at a cost that follows the draw's size."""

    def __init__(self, data: Dataset, random_state: np.random.RandomState) -> None:
        self.data, self._random_state = data, random_state
        self._ends = None if data.weights is None else np.cumsum(data.weights / data.weights.max())

    def draw(self, size: int) -> Array:
        """Return the numbers of that many rows, with repeats."""
        if self._ends is None:
            return self._random_state.randint(0, self.data.n, size)
        return self._ends.searchsorted(
            (1 - self._random_state.random_sample(size)) * self._ends[-1]
        )

    def sample(self, size: int, least: int) -> Dataset:
        """Return a weighted sample that stands for the rows, with at `least` that many rows."""
        if size < self.data.members:
            rows, counts = np.unique(self.draw(size), return_counts=True)
            if len(rows) >= least:
                return self.data.select(rows, counts.astype(np.float64))
        return self.data.positive()


def batches(sampler: Sampler, stepper: Stepper, size: int, count: int) -> Iterator[Dataset]:
    """Yield `count` random batches, for which the stepper has room.

    Batches are drawn an era ahead, so that sparse centers are laid out for exactly the terms to
    come. Eras grow, up to a few passes over the data, which keeps that work in proportion.
    """
    done = 0
    while done < count:
        steps = min(
            max(FIRST_ERA, min(2 * done, ERA_PASSES * sampler.data.n // size)), count - done
        )
        picks = sampler.draw(steps * size)
        stepper.make_room(sampler.data.select(picks))
        for batch in picks.reshape(steps, size):
            yield sampler.data.select(batch)
        done += steps


def label_all(data: Dataset, matrix: Matrix) -> tuple[Matrix, Array, float]:
    """Return centers, labels and inertia, after moving idle centers to the farthest rows."""
    k = matrix.shape[0]
    for attempt in range(k + 1):
        centers = place(data, matrix.astype(np.float64, copy=False))
        labels = Assigner(data).assign(centers)
        empty = np.flatnonzero(np.bincount(labels, data.weights, k) == 0)
        if not len(empty) or attempt == k:
            break
        far, distances = farthest_rows(data, centers, labels)
        far = far[distances > 0][: len(empty)]
        if not len(far):
            break
        matrix = replace_rows(matrix, empty[: len(far)], data.take(far))
    return matrix, labels, inertia(data, centers, labels)
