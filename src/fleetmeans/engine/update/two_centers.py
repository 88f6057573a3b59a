"""The sums of sparse rows in two clusters."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.two_centers import PairCenters
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.update.updater import Update, Updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import LEDGER, REPORT, flag_rebuilds
from fleetmeans_kernels.update.two_centers import move_pair, pair_means


class PairUpdater(Updater):
    """The sums in a `PairTable`."""

    def __init__(self, data: Dataset, centers: PairCenters, plan: Plan) -> None:
        super().__init__(data)
        self._centers, self._table, self._listed = centers, centers.table, False
        self.ledger, self._moved = np.zeros((2, LEDGER)), np.empty(tuning.LISTED_MOVES, np.int64)
        self._inexact = np.empty(2, bool)

    def _move(self, labels: Array, expected: int) -> int:
        data, work = self.data, tuning.TWO_CENTERS_MOVE(expected, self.data.width)
        args = data.rows, self._table.pair, self.ledger, labels, self.counted, self._moved
        moves = data.team.run(move_pair, 1, *args, work=work)[0]
        if not self._listed:  # the first pass meets all the terms
            self._table.list_terms()
            self._listed = True
        return moves

    def _clear(self, clusters: Array, members: Array) -> None:
        self._table.pair.sums[np.ix_(self._table.terms, np.tile(clusters, 2))] = 0
        self.ledger[clusters] = 0

    def update_centers(self) -> Update:
        if flag_rebuilds(self.ledger, self._inexact):
            self._rebuild(self._inexact)
        table, report = self._table, np.empty((REPORT, 2))
        if pair_means(table.form, table.pair, table.terms, self.ledger, report):
            self._remeasure(self._centers, report)
        return Update(report)
