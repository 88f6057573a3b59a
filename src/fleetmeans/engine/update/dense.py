"""The sums of dense rows, and the centers that follow from them."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.distance.distances import all_distances
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.update.updater import Update, Updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import (
    DenseSums,
    dense_means,
    find_heaviest,
    merge_ledgers,
    move_dense,
)
from fleetmeans_kernels.update.ledger import LEDGER, LENGTH, REPORT, SHIFT, SQUARE, WEIGHT

# Chunks of rows have sums of their own. They fix the order of the additions, and so their bits.
#: The most chunks.
MAX_CHUNKS = 64
#: The most bytes of all chunks' sums.
CHUNK_BYTES = 1 << 20
#: The fewest rows in a chunk, and the fewest for each center.
CHUNK_ROWS, CHUNK_CENTER_ROWS = 4096, 64


def _new_lists(_: int) -> tuple[Array, Array]:
    return np.empty(tuning.LISTED_MOVES, np.int64), np.empty(2 * tuning.LISTED_MOVES + 1, np.int64)


class DenseUpdater(Updater):
    """Sums of dense rows, each about an *anchor* near its cluster."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan | None = None) -> None:
        super().__init__(data)
        (k, d), team = centers.values.shape, data.team
        chunks = min(CHUNK_BYTES // (8 * k * d), data.n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * k))
        chunks = max(1, min(MAX_CHUNKS, chunks))
        self._centers, self._inexact = centers, np.empty(k, bool)
        self._form = DenseSums(
            aligned_zeros((chunks, k, d), np.float64),
            np.zeros((chunks, k, LEDGER)),
            self._anchors(),
        )
        self.ledger = self._form.ledger[0] if chunks == 1 else np.zeros((k, LEDGER))
        work = self._work(data.n)
        self._moving = Job(team, move_dense, chunks * k, work=work, scratch=_new_lists, step=1)
        work = tuning.DENSE_MEAN(k * d, chunks)
        self._averaging = Job(team, dense_means, k, work=work, scratch=lambda _: (np.empty(d),))

    def _anchors(self) -> Array:
        return self._centers.export()

    def _work(self, moves: int) -> float:
        return tuning.FIND_MOVES(self.data.n) + tuning.DENSE_MOVE(moves, self.data.d)

    def _move(self, labels: Array, expected: int) -> int:
        (chunks, k, _), work = self._form.totals.shape, self._work(expected)
        parts = min(k, -(-self._moving.threads_for(work) // chunks))
        self._moving.items = chunks * parts
        args = self.data.rows, self._form, labels, self.counted, parts
        moves = self._moving.run(*args, expected=work)[0]
        if parts > 1:
            self.counted[:] = labels
        if chunks > 1:
            merge_ledgers(self._form.ledger, self.ledger)
        return moves

    def _clear(self, clusters: Array, members: Array) -> None:
        self._form.totals[:, clusters] = self._form.ledger[:, clusters] = 0
        self._anchor_on_rows(clusters, self.counted)

    def _anchor_on_rows(self, clusters: Array, labels: Array) -> None:
        """Anchor some clusters on their heaviest rows, so that copies of a row average to it."""
        rows = np.full(len(clusters), -1)
        find_heaviest(self.data.rows.weights, labels, rows)
        chosen = clusters & (rows >= 0)
        self._form.anchors[chosen] = self.data.take(rows[chosen])

    def _average(self, report: Array, again: bool) -> int:
        args = self._form, self.ledger, self._centers.form, report, self._inexact, again
        return self._averaging.run(*args)[0]

    def update_centers(self) -> Update:
        report = np.empty((REPORT, self._centers.k))
        if self._average(report, again=False):
            self._rebuild(self._inexact)
            self._average(report, again=True)
        self._centers.record_move(report[SHIFT])
        return Update(report)


class DenseRunningMeans(DenseUpdater):
    """Mini-batch's centers: each is the anchor of its sum, which starts with the center's mass.

    `RunningMeans` describes the methods.
    """

    def __init__(self, data: Dataset, matrix: Matrix, masses: Array, size: int) -> None:
        centers: Any = Placer().place(data, matrix.astype(np.float64, copy=False))[0]
        super().__init__(data.select(np.arange(size)), centers)
        self.centers, self.masses, self.clearing_rows = centers, masses, 0.0

    def _anchors(self) -> Array:
        return self._centers.values

    @property
    def measures(self) -> bool:
        return bool(self.masses.all())

    def pull(self, batch: Dataset, labels: Array) -> float:
        self.data, self.counted[:], self._form.ledger[:] = batch, -1, 0
        kept = None
        if not self.masses.all():  # a center without a past starts from a row
            kept = self.centers.export() if self.centers.metric.scales_rows else None
            self._anchor_on_rows(self.masses == 0, labels)
        self._move(labels, batch.n)
        self._inexact[:] = pulled = self.ledger[:, WEIGHT] > 0
        self.ledger[:, WEIGHT] += self.masses
        report = np.zeros((REPORT, self.centers.k))
        self._average(report, again=True)
        self._form.totals[:, pulled] = 0
        self.masses = np.where(pulled, self.ledger[:, WEIGHT] * report[LENGTH], self.masses)
        if kept is not None:  # its rows may have had no direction
            lost = pulled & (self.masses == 0)
            self.centers.values[lost] = kept[lost]
        self.centers.travel[pulled] += 1  # has them packed again. No bound relies on how far
        return float(self.ledger[:, SQUARE].sum())

    def distances_to(self, data: Dataset, some: Array) -> Array:
        centers = self.centers
        return all_distances(
            data, DenseCenters(centers.values[some], centers.scale, centers.metric, data.team)
        )

    def export(self) -> Matrix:
        return self.centers.export()
