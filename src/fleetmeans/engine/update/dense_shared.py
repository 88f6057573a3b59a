"""The sums of dense rows that lie in many places. All take them about the same start."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.parts.shared_sums import SharedSums
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense_sums import VECTOR_FEATURES
from fleetmeans_kernels.update.ledger import LEDGER, SQUARE, WEIGHT, WEIGHT_LEFT

#: The bytes that one copy takes for each value of the centers: that value, two anchors, two sums,
#: the value before an update, and a change.
VALUE_BYTES = 56
#: The bytes that it takes for each cluster besides, in ledgers and reports.
CLUSTER_BYTES = 400
#: Roundings by which a center of length one may differ from the direction that it was made of.
DIRECTION_ROUNDINGS = 4


class DenseChanges(NamedTuple):
    """What to add to the sums of the clusters that rows have joined or left."""

    clusters: Array  # their numbers, rising
    gains: Array  # a row of float64 for each: its line of the ledger, and then its totals


class _UnreportedSums(DenseUpdater):
    """Sums of only those moves of the rows here that have not been reported yet."""

    def take(self) -> DenseChanges:
        """Return the sums, and empty them."""
        clusters = np.flatnonzero(self.ledger.any(axis=1))
        totals = self._sums.totals[:, clusters].sum(axis=0)
        gains = np.hstack([self.ledger[clusters], totals])
        self._sums.totals[:, clusters] = 0
        self._sums.ledger[:] = 0
        return DenseChanges(clusters, gains)


class SharedDenseSums(DenseUpdater, SharedSums):
    """One copy of the sums of all dense rows, as a `DenseUpdater` with one chunk lays them out."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        one_row = data.select(np.arange(1))  # for which the sums have a single chunk
        super().__init__(one_row, centers)
        self._own = _UnreportedSums(data, centers, plan)

    @staticmethod
    def term_counts_of(data: Dataset) -> Array:
        """Return no counts, since dense centers have room for every feature."""
        return np.empty(0, np.int64)

    @staticmethod
    def bytes_for(k: int, d: int, term_counts: Array) -> float:
        """Return the memory for k centers of d features and their sums."""
        return k * (VALUE_BYTES * round_up(d, VECTOR_FEATURES) + CLUSTER_BYTES)

    @staticmethod
    def joined(a: DenseChanges, b: DenseChanges, d: int) -> DenseChanges:
        """Return the sum of two changes."""
        clusters = np.union1d(a.clusters, b.clusters)
        gains = np.zeros((len(clusters), a.gains.shape[1]))
        gains[clusters.searchsorted(a.clusters)] = a.gains
        gains[clusters.searchsorted(b.clusters)] += b.gains
        return DenseChanges(clusters, gains)

    def changes(self, old: Array | None, new: Array) -> DenseChanges:
        """Return the changes to the sums as the rows here go to the clusters `new`."""
        self._own.follow(new)  # which knows the old labels
        return self._own.take()

    def add(self, changes: DenseChanges) -> bool:
        """Add some changes to the sums, and return True."""
        self.ledger[changes.clusters] += changes.gains[:, :LEDGER]
        self._sums.totals[0, changes.clusters] += changes.gains[:, LEDGER:]
        return True

    def _are_as_if_built_anew(self, clusters: Array) -> bool:
        """Tell whether no row has left some clusters, and each has only its anchor's direction.

        Under the cosine metric an anchor is rounded, so such a sum looks inexact however new it is.
        """
        ledger = self.ledger[clusters]
        rounding = DIRECTION_ROUNDINGS * float(np.finfo(self._centers.values.dtype).eps)
        is_on_anchor = ledger[:, SQUARE] <= ledger[:, WEIGHT] * rounding**2
        has_lost_rows = ledger[:, WEIGHT_LEFT].any()
        return self._centers.metric.scales_rows and bool(is_on_anchor.all() and not has_lost_rows)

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
            if not self._are_as_if_built_anew(self._inexact):
                self._centers.replace(before)
                return False
            self._averaging(after_rebuild=True).run()
        self.earlier_centers = before
        return True
