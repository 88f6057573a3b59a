"""Each cluster's sum, kept up to date by the rows that move, and the means that follow from it."""

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.centers import ArrayCenters, Centers
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.distances import cluster_inertias
from fleetmeans.engine.matrices import Matrix
from fleetmeans.engine.memory import aligned_zeros, read_only
from fleetmeans.engine.threads import Scratches
from fleetmeans_kernels import sums_dense
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.moves import (
    CANCELLED,
    INERTIA,
    LEDGER,
    REPORT,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    WEIGHT,
)

#: Dense sums have up to MAX_CHUNKS copies, of CHUNK_BYTES in all, each for enough rows to pay.
MAX_CHUNKS, CHUNK_BYTES, CHUNK_ROWS = 64, 1 << 20, 4096
#: Moves that a thread lists at a time.
MOVES = 1024


class Update(NamedTuple):
    """What replacing the centers with the means did."""

    report: Array  # (REPORT, k)
    #: The centers, if the sums could not write them all in place and must start over with these.
    replacement: Matrix | None = None


class Sums(ABC):
    """The sums of one dataset's rows by cluster. Rows of weight zero are in none."""

    #: (k, LEDGER): the clusters' counts and weights, and what measures their rounding.
    ledger: Array

    def __init__(self, data: Dataset) -> None:
        self.data = data
        #: The cluster that each row is summed in.
        self.counted = np.full(data.n, -1, np.int32)
        self._moves = data.n  # as a forecast of the next work

    def follow(self, labels: Array) -> int:
        """Move the rows to the clusters that `labels` names. Return how many moved."""
        moves = self._move(labels)
        # After the first pass, which moves every row, far fewer do.
        self._moves = min(moves, self.data.n // 4)
        return moves

    def _rebuild(self, clusters: Array) -> None:
        labels, members = self.counted.copy(), np.flatnonzero(clusters[self.counted])
        self._clear(clusters, members)
        self.counted[members], moves, self._moves = -1, self._moves, len(members)
        self.follow(labels)
        self._moves = moves

    @abstractmethod
    def _move(self, labels: Array) -> int: ...

    @abstractmethod
    def _clear(self, clusters: Array, members: Array) -> None: ...

    def settle(self) -> bool:
        """Bring the centers into their final form. Return whether that may have moved them."""
        return False

    @abstractmethod
    def update_centers(self) -> Update:
        """Replace the centers with the means. That of an empty cluster means nothing."""


def remeasure(sums: Sums, centers: Centers, report: Array) -> None:
    """Put right the inertias that `report_sparse` has left in doubt, from the rows themselves."""
    doubtful = report[SCATTER] < CANCELLED * sums.ledger[:, SQUARE]
    if len(rows := np.flatnonzero(doubtful[sums.counted])):
        part = sums.data.select(rows, sums.data.weights_of(rows))
        scatters = cluster_inertias(part, centers, sums.counted[rows])
        report[SCATTER, doubtful] = scatters[doubtful]
        report[INERTIA] = report[SCATTER] + sums.ledger[:, WEIGHT] * report[SHIFT]
        report[SETTLED] = np.where(np.isnan(report[SETTLED]), np.nan, report[SCATTER])


class ArraySums(Sums):
    """Sums of dense rows."""

    def __init__(self, data: Dataset, centers: ArrayCenters) -> None:
        super().__init__(data)
        k, d = centers.values.shape
        chunks = max(
            1, min(MAX_CHUNKS, CHUNK_BYTES // (8 * k * d), data.n // max(CHUNK_ROWS, 64 * k))
        )
        self._centers = centers
        self._form = sums_dense.DenseSums(
            aligned_zeros((chunks, k, d), np.float64),
            np.zeros((chunks, k, LEDGER)),
            centers.export(),
        )
        self.ledger, self._worn = self._form.ledger[0], np.empty(k, bool)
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
            sums_dense.move_dense,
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
        """Fill the means and the report, and return whether a sum is worn."""
        centers, form = self._centers, self._form
        worn = self.data.team.run(
            sums_dense.dense_means,
            centers.k,
            *(form, self.ledger, centers.cosine, centers.form.values, means, report, self._worn),
            work=form.totals.size / 2 + means.size,
            scratch=self._mean.__getitem__,
        )
        return any(worn)

    def update_centers(self) -> Update:
        (means, view), report = next(self._turns), np.empty((REPORT, self._centers.k))
        if self._means(means, report):
            self._rebuild(self._worn)
            self._means(means, report)
        self._centers.hold(means, view)
        self._centers.record_move(report[SHIFT])
        return Update(report)
