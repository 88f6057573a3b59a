"""Mini-batch's centers: the running means of the batches that they have been given."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.data.term_table import SparseCenters, center_counts
from fleetmeans.engine.distance.distances import all_distances
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.update.dense import DenseRunningMeans
from fleetmeans.engine.update.sparse import new_entries, term_parts
from fleetmeans_kernels.data.term_table import merge_squares
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.sparse_running import pull_sparse, zero_centers

#: Ranges of terms in the sparse update. Fixed, since a center's squares are summed range by range.
TERM_PARTS = 2


class RunningMeans(Protocol):
    """Float64 centers, each times its *mass* the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum. They are made
    from `(data, matrix, masses, size)`, where `data` has a row as often as it will come, in batches
    of that size.
    """

    masses: Array
    #: The rows whose update costs as much as clearing a center does.
    clearing_rows: float

    @property
    def centers(self) -> Centers: ...

    @property
    def measures(self) -> bool:
        """Whether the next `pull` will give the batch's inertia."""

    def pull(self, batch: Dataset, labels: Array) -> float:
        """Add rows of positive weight to the centers that the labels name.

        Returns their inertia to the centers from before, if it `measures`.
        """

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return `all_distances` from a few rows to some of the centers."""

    def export(self) -> Matrix:
        """Return a copy of the centers."""


class SparseRunningMeans:
    """Running means whose stored values are sums, and whose factors shrink them as a whole."""

    measures = False

    def __init__(self, data: Dataset, matrix: Matrix, masses: Array, size: int) -> None:
        self.masses, self._start = masses, data.layout.convert(matrix)[0]
        matrix, scale, *_ = check_centers(data, self._start.astype(np.float64), data.metric)
        needs = data.term_counts + center_counts(matrix, data.team)
        self.centers = centers = SparseCenters(matrix, scale, data.metric, data.team, needs)
        self.clearing_rows = centers.work / (1 + data.width)
        self._parts = term_parts(centers.terms, data.term_counts, TERM_PARTS)
        self._pulling = Job(
            data.team,
            pull_sparse,
            TERM_PARTS,
            work=tuning.SPARSE_MOVE(size, data.width),
            scratch=lambda _: (new_entries(data, centers.form),),
            step=1,
        )

    def _clear(self, fresh: Array) -> None:
        centers = self.centers
        args = centers.form, centers.terms, fresh, np.flatnonzero(fresh)
        centers.team.run(zero_centers, len(centers.terms), *args, work=centers.work)
        centers.form.square[:, : centers.k][:, fresh] = 0

    def pull(self, batch: Dataset, labels: Array) -> float:
        centers, form, k = self.centers, self.centers.form, self.centers.k
        weights = np.ones(batch.n) if batch.weights is None else batch.weights
        gained = np.bincount(labels, weights, k)
        fresh, totals = (self.masses == 0) & (gained > 0), self.masses + gained
        if fresh.any():
            self._clear(fresh)
        # What one stored unit is worth in a center's sum.
        worth = np.where(fresh, totals, form.factor[:k] * self.masses)
        changes = np.zeros((TERM_PARTS + 1, *form.square.shape))
        changes[-1] = form.square
        self._pulling.run(batch.rows, form, labels, weights / worth[labels], self._parts, changes)
        merge_squares(changes, np.ones(k, bool), form.square)
        np.divide(worth, totals, out=form.factor[:k], where=totals > 0)
        centers.factored, self.masses = True, totals
        if centers.metric.scales_rows:
            lengths = np.sqrt(np.maximum(centers.squares(), 0))
            form.factor[:k] /= np.where(lengths < NO_DIRECTION, 1, lengths)
            self.masses = totals * np.where(lengths < NO_DIRECTION, 0, lengths)
        return np.nan

    def distances_to(self, data: Dataset, some: Array) -> Array:
        return all_distances(data, self.centers)[:, some]

    def export(self) -> Matrix:
        """Return the centers. Those that have lost their direction start over."""
        matrix = self.centers.export()
        if self.centers.metric.scales_rows and len(
            lost := np.flatnonzero(self.centers.squares() < 0.5)
        ):
            return replace_rows(matrix, lost, self._start[lost])
        return matrix


RUNNING_MEANS: dict[str, Callable[..., RunningMeans]] = {
    "dense": DenseRunningMeans,
    "csr": SparseRunningMeans,
}
