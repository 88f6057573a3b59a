"""The sums of dense rows, and the centers that follow from them."""

import itertools

import numpy as np

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros, read_only
from fleetmeans.engine.runtime.team import Scratches
from fleetmeans.engine.update.updater import MOVES, Update, Updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import DenseSums, dense_means, move_dense
from fleetmeans_kernels.update.ledger import (
    LEDGER,
    REPORT,
    SHIFT,
)

#: Dense sums have up to MAX_CHUNKS copies, of CHUNK_BYTES in all, each for enough rows to pay.
MAX_CHUNKS, CHUNK_BYTES, CHUNK_ROWS = 64, 1 << 20, 4096


class DenseUpdater(Updater):
    """Sums of dense rows."""

    def __init__(self, data: Dataset, centers: DenseCenters) -> None:
        super().__init__(data)
        k, d = centers.values.shape
        chunks = max(
            1, min(MAX_CHUNKS, CHUNK_BYTES // (8 * k * d), data.n // max(CHUNK_ROWS, 64 * k))
        )
        self._centers = centers
        self._form = DenseSums(
            aligned_zeros((chunks, k, d), np.float64),
            np.zeros((chunks, k, LEDGER)),
            centers.export(),
        )
        self.ledger, self._inexact = self._form.ledger[0], np.empty(k, bool)
        self._lists = Scratches(
            lambda _: (np.empty(MOVES, np.int64), np.empty(2 * MOVES + 1, np.int64))
        )
        self._mean = Scratches(lambda _: (np.empty(d),))
        #: The means go to each of two arrays in turn, with its view for the kernels.
        dtype = centers.values.dtype
        arrays = (aligned_zeros((k, d), dtype) for _ in range(2))
        self._turns = itertools.cycle((means, read_only(means)) for means in arrays)

    def _move(self, labels: Array) -> int:
        data, (chunks, k, _) = self.data, self._form.totals.shape
        work = data.n / 4 + self._moves * (40 + data.d)
        parts = min(k, -(-data.team.threads_for(work) // chunks))
        moves = data.team.run(
            move_dense,
            chunks * parts,
            data.rows,
            self._form,
            labels,
            self.counted,
            parts,
            work=work,
            step=1,
            scratch=self._lists.__getitem__,
        )
        if parts > 1:
            self.counted[:] = labels
        if chunks > 1:
            self.ledger = np.add.reduce(self._form.ledger)
        return sum(moves)

    def _clear(self, clusters: Array, members: Array) -> None:
        self._form.totals[:, clusters] = self._form.ledger[:, clusters] = 0
        # Each cluster's heaviest member is its new anchor, so copies of a row average to that row.
        if self.data.weights is not None:
            members = members[np.argsort(-self.data.weights[members], kind="stable")]
        owners, first = np.unique(self.counted[members], return_index=True)
        self._form.anchors[owners] = self.data.take(members[first])

    def _means(self, means: Array, report: Array) -> bool:
        """Fill the means and the report, and return whether a sum is inexact."""
        centers, form = self._centers, self._form
        inexact = self.data.team.run(
            dense_means,
            centers.k,
            *(form, self.ledger, centers.cosine, centers.form.values, means, report, self._inexact),
            work=form.totals.size / 2 + means.size,
            scratch=self._mean.__getitem__,
        )
        return any(inexact)

    def update_centers(self) -> Update:
        (means, view), report = next(self._turns), np.empty((REPORT, self._centers.k))
        if self._means(means, report):
            self._rebuild(self._inexact)
            self._means(means, report)
        self._centers.hold(means, view)
        self._centers.record_move(report[SHIFT])
        return Update(report)
