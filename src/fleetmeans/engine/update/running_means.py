"""Mini-batch's centers: the running means of the batches that they have been given."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.matrices import replace_rows
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.data.term_table import SparseCenters, center_counts
from fleetmeans.engine.distance.distances import all_distances, cluster_inertias
from fleetmeans.engine.update.dense import DenseRunningMeans
from fleetmeans.engine.update.sparse import Rounds
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.entries import MAX_PARTS
from fleetmeans_kernels.update.sparse_running import apply_pulls, pull_sparse, zero_centers

#: The fewest entries of a batch in each part of the terms.
PART_ENTRIES = 2048


class RunningMeans(Protocol):
    """Float64 centers, each times its *mass* the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum. They are made
    from `(batch, coming, start, masses)`. The batch's rows are replaced between the pulls, and
    `coming` has each as often as it will come. The start is a matrix, or what `settled` gave.
    """

    masses: Array
    #: The rows whose update costs as much as clearing a center does.
    clearing_rows: float

    @property
    def centers(self) -> Centers: ...

    @property
    def measures(self) -> bool:
        """Whether the next `pull` will give the batch's inertia."""

    def pull(self, labels: Array) -> float:
        """Add the batch's rows, whose weights are positive, to the centers that the labels name.

        Returns their inertia to the centers from before, if it `measures`.
        """

    def pull_measuring(self, labels: Array) -> tuple[Array, Array]:
        """Pull, and return for each center its rows' inertia before, and its squared shift."""

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return `all_distances` from a few rows to some of the centers."""

    def settled(self, dtype: Any) -> tuple[Any, Centers, Any]:
        """Return the centers in a type: as they are kept from now on, and ready to label rows.

        The third is a start that has not been rounded to that type.
        """


class SparseRunningMeans:
    """Running means whose stored values are sums, and whose factors shrink them as a whole."""

    measures = False

    def __init__(self, batch: Dataset, coming: Dataset, start: Any, masses: Array) -> None:
        if isinstance(start, SparseCenters):
            scale = min(start.scale, screen_scale(coming.reach))
        else:
            start, scale, *_ = check_centers(coming, start.astype(np.float64), coming.metric)
        self.masses, self._start, self._batch, team = masses, start, batch, batch.team
        needs = coming.term_counts + center_counts(start, team)
        self.centers = centers = SparseCenters(
            start, scale, batch.metric, team, needs, dtype=np.float64
        )
        centers.largest = coming.reach
        self.clearing_rows = centers.work / (1 + batch.width)
        # The parts fix the order in which squares are summed, so they do not follow the threads.
        wanted = min(int(batch.n * batch.width) // (PART_ENTRIES + 32 * centers.k) + 1, MAX_PARTS)
        parts = 1 << wanted.bit_length() - 1
        self._changes = np.zeros((2 * parts, centers.k, 2, 2))
        self._rounds = Rounds(batch, centers.form, apply_pulls, self._changes, parts=parts)

    def _clear(self, fresh: Array) -> None:
        centers = self.centers
        args = centers.form, centers.terms, fresh, np.flatnonzero(fresh)
        centers.team.run(zero_centers, len(centers.terms), *args, work=centers.work)
        centers.form.square[:, : centers.k][:, fresh] = 0

    def pull(self, labels: Array) -> float:
        batch, centers, form, k = self._batch, self.centers, self.centers.form, self.centers.k
        weights = np.ones(batch.n) if batch.weights is None else batch.weights
        gained = np.bincount(labels, weights, k)
        fresh, totals = (self.masses == 0) & (gained > 0), self.masses + gained
        if fresh.any():
            self._clear(fresh)
        # What one stored unit is worth in a center's sum.
        worth = np.where(fresh, totals, form.factor[:k] * self.masses)
        jobs = self._rounds.arguments
        pull_sparse(batch.rows, form, labels, weights / worth[labels], *jobs, self._changes)
        np.divide(worth, totals, out=form.factor[:k], where=totals > 0)
        centers.factored[0], self.masses = 1, totals
        if centers.metric.scales_rows:
            lengths = np.sqrt(np.maximum(centers.squares(), 0))
            form.factor[:k] /= np.where(lengths < NO_DIRECTION, 1, lengths)
            self.masses = totals * np.where(lengths < NO_DIRECTION, 0, lengths)
        return np.nan

    def pull_measuring(self, labels: Array) -> tuple[Array, Array]:
        before, masses = cluster_inertias(self._batch, self.centers, labels)[0], self.masses.copy()
        self.pull(labels)
        # A center's squared shift is the fall in its rows' inertia over its old and new mass.
        falls = before - cluster_inertias(self._batch, self.centers, labels)[0]
        return before, falls / np.maximum(masses + self.masses, 1e-300)

    def distances_to(self, data: Dataset, some: Array) -> Array:
        return all_distances(data, self.centers)[:, some]

    def settled(self, dtype: Any) -> tuple[Any, Centers, Any]:
        centers = self.centers
        source: Any = centers
        if centers.metric.scales_rows and len(lost := np.flatnonzero(centers.squares() < 0.5)):
            start = self._start.export() if isinstance(self._start, Centers) else self._start
            source = replace_rows(centers.export(), lost, start[lost])  # they start over
        values = source if source is centers else source.astype(dtype)
        table = SparseCenters(values, centers.scale, centers.metric, centers.team, dtype=dtype)
        table.largest = centers.largest
        return table, table, source


RUNNING_MEANS: dict[str, Callable[..., RunningMeans]] = {
    "dense": DenseRunningMeans,
    "csr": SparseRunningMeans,
}
