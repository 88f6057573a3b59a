"""The sums of dense rows that lie in many places. All take them about the same start."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.parts.shared_sums import SharedSums
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans_kernels.runtime.jit import Array

#: The most bytes that one copy takes for each value of the centers: that value, two anchors, two
#: sums, the values before an update, and a change.
VALUE_BYTES = 56


class DenseChanges(NamedTuple):
    """What to add to the sums of the clusters that rows have joined or left."""

    clusters: Array  # their numbers, rising
    totals: Array  # a row of float64 for each
    ledger: Array  # (k, LEDGER): what the ledger gains


class _Moves(DenseUpdater):
    """Sums of only those moves of the rows here that have not been reported yet."""

    def take(self) -> DenseChanges:
        """Return the sums, and empty them."""
        ledger = self.ledger.copy()
        clusters = np.flatnonzero(ledger.any(axis=1))
        totals, *later_chunks = self._sums.totals[:, clusters]
        self._sums.totals[:, clusters] = 0
        self._sums.ledger[:] = 0
        return DenseChanges(clusters, sum(later_chunks, totals), ledger)


class SharedDenseSums(DenseUpdater, SharedSums):
    """One copy of the sums of all dense rows, as a `DenseUpdater` with one chunk lays them out."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        super().__init__(data.select(np.arange(1)), centers)
        self._own = _Moves(data, centers, plan)

    @staticmethod
    def term_counts_of(data: Dataset) -> Array:
        """Return no counts, since dense centers have room for every feature."""
        return np.empty(0, np.int64)

    @staticmethod
    def bytes_for(k: int, d: int, term_counts: Array) -> float:
        """Return the memory for k centers of d features and their sums."""
        return VALUE_BYTES * k * d

    @staticmethod
    def joined(a: DenseChanges, b: DenseChanges, d: int) -> DenseChanges:
        """Return the sum of two changes."""
        clusters = np.union1d(a.clusters, b.clusters)
        totals = np.zeros((len(clusters), a.totals.shape[1]))
        totals[clusters.searchsorted(a.clusters)] = a.totals
        totals[clusters.searchsorted(b.clusters)] += b.totals
        return DenseChanges(clusters, totals, a.ledger + b.ledger)

    def changes(self, old: Array | None, new: Array) -> DenseChanges:
        """Return the changes to the sums as the rows here go to the clusters `new`."""
        self._own.follow(new)  # which knows the old labels
        return self._own.take()

    def add(self, changes: DenseChanges) -> bool:
        """Add some changes to the sums, and return True."""
        self.ledger += changes.ledger
        self._sums.totals[0, changes.clusters] += changes.totals
        return True

    def move_centers(self) -> bool:
        """Move the centers to the means, and return True.

        If a sum is empty or too inexact, it moves none and returns False.
        """
        if not self.sizes.all():
            return False
        before = self._centers.export()
        job = self._update_job()
        job.run()
        if job.attention:  # some centers have been left out, and the others have moved
            self._centers.replace(before)
            return False
        self.earlier_centers = before
        return True
