"""Each cluster's sum, kept up to date by the rows that move, and the means that follow from it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.centers import ArrayCenters
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.matrices import Matrix
from fleetmeans.engine.memory import aligned_zeros
from fleetmeans_kernels import sums_dense
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.moves import (
    LEDGER,
)

#: Dense sums have up to MAX_CHUNKS copies, of CHUNK_BYTES in all, each for enough rows to pay.
MAX_CHUNKS, CHUNK_BYTES, CHUNK_ROWS = 64, 1 << 20, 4096
#: Moves that a thread lists at a time.
MOVES = 1024


class Update(NamedTuple):
    """What replacing the centers with the means did, for each cluster."""

    shifts: Array  # squared
    scatters: Array  # the inertia of its members to their mean
    inertias: Array  # the same to the old center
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
        self._moves = self._move(labels)
        return self._moves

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
            scratch=lambda _: (np.empty(MOVES, np.int64), np.empty(2 * MOVES + 1, np.int64)),
        )
        if parts > 1:
            self.counted[:] = labels
        self.ledger = np.add.reduce(self._form.ledger)
        return sum(moves)

    def _clear(self, clusters: Array, members: Array) -> None:
        self._form.totals[:, clusters] = self._form.ledger[:, clusters] = 0
        # Each cluster's heaviest member is its new anchor, so copies of a row average to that row.
        if self.data.weights is not None:
            members = members[np.argsort(-self.data.weights[members], kind="stable")]
        owners, first = np.unique(self.counted[members], return_index=True)
        self._form.anchors[owners] = self.data.take(members[first])

    def _means(self) -> tuple[Array, Array]:
        centers = self._centers
        means, report = np.empty_like(centers.values), np.empty((sums_dense.REPORT, centers.k))
        self.data.team.run(
            sums_dense.dense_means,
            centers.k,
            self._form,
            self.ledger,
            centers.cosine,
            centers.form.values,
            means,
            report,
            work=self._form.totals.size / 2 + 2 * means.size,
            scratch=lambda _: (np.empty(self.data.d),),
        )
        return means, report

    def update_centers(self) -> Update:
        means, (shifts, scatters, inertias, worn) = self._means()
        if np.count_nonzero(worn):
            self._rebuild(worn > 0)
            means, (shifts, scatters, inertias, worn) = self._means()
        self._centers.hold(means)
        self._centers.record_move(shifts)
        return Update(shifts, scatters, inertias)
