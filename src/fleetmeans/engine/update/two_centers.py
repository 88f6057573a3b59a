"""The sums of sparse rows in two clusters."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.two_centers import PairCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.team import Job, in_turn
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.update.ledger import DOUBTFUL, LEDGER, REBUILD, flag_rebuilds
from fleetmeans_kernels.update.two_centers import move_pair, pair_means


class PairUpdater(SumUpdater):
    """Sums of sparse rows in two clusters, which are kept in the centers' `PairTable`.

    The base class has `counted`, the cluster that each row is summed in or -1, and `report`, which
    gets each center's squared shift and its cluster's inertias. The table's `pair.sums` is (d, 4),
    and its `terms` are those in use.
    """

    _centers: PairCenters

    def __init__(self, data: Dataset, centers: PairCenters, plan: Plan) -> None:
        super().__init__(data, centers, plan)
        self._table = centers.table
        self.ledger = np.zeros((2, LEDGER))
        self._moved = np.empty(tuning.LISTED_MOVES, np.int64)
        self._inexact = np.empty(2, bool)
        self._moves = Job(data.team, move_pair, 1, work=tuning.TWO_CENTERS_MOVE(data.n, data.width))
        self._means = pair_means.job(self._table.form, self._table.pair, self.ledger, self.report)
        self._update = in_turn(flag_rebuilds.job(self.ledger, self._inexact), self._means)

    def _bind_moves(self, labels: Array) -> BoundJob:
        """Return a new job that moves each row from its `counted` cluster to its label's."""
        return self._moves.bind(
            self.data.rows, self._table.pair, self.ledger, labels, self.counted, self._moved
        )

    def _clear(self, clusters: Array) -> None:
        """Empty the sums and the ledger of the flagged clusters."""
        columns = np.tile(clusters, 2)  # the clusters' totals, and then their counts
        self._table.pair.sums[np.ix_(self._table.terms, columns)] = 0
        self.ledger[clusters] = 0

    def _update_job(self) -> BoundJob:
        """Return the job that moves the centers to the means, unless a sum is `_inexact`."""
        return self._update

    def _attend(self, attention: int) -> None:
        """Do what the update's job has left undone.

        With REBUILD no center has moved, since some sums have gathered too much rounding and must
        be built anew. With DOUBTFUL some inertias must be measured from the rows.
        """
        if attention == REBUILD:
            self._rebuild(self._inexact)
            self._means.run()
            attention = self._means.attention
        if attention == DOUBTFUL:
            self._remeasure()
