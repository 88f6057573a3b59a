"""Each cluster's sum, kept up to date by the rows that move, and the means that follow from it."""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans.engine.centers import ArrayCenters, Centers, TableCenters, place
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.distances import own_distances
from fleetmeans.engine.matrices import Matrix, replace_rows
from fleetmeans.engine.memory import aligned_zeros
from fleetmeans_kernels import sums_dense, sums_sparse
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.moves import (
    COUNT,
    LEDGER,
    SQUARE,
    WEIGHT,
    flag_worn,
)
from fleetmeans_kernels.sums_dense import NO_DIRECTION
from fleetmeans_kernels.vector import QUAD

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
            scratch=lambda _: (np.empty(MOVES, np.int64),),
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


class TableSums(Sums):
    """Sums of sparse rows. The table must have room for the rows' term counts."""

    #: Below this share of the squared sizes, their difference says too little of the inertia.
    CANCELLED = 1e-3

    def __init__(self, data: Dataset, centers: TableCenters) -> None:
        super().__init__(data)
        self._centers, places = centers, centers.form.values.size
        self.ledger = np.zeros((centers.k, LEDGER))
        self._entries_to = np.cumsum(np.append(data.term_counts[centers.terms], 0))
        self._averaged = np.full((centers.k, LEDGER), np.nan)
        self._form = sums_sparse.SparseSums(
            owner=np.zeros(centers.form.owner.size, centers.form.owner.dtype),
            totals=aligned_zeros(places, np.float64),
            counts=np.zeros(places, np.int32),
            ledger=self.ledger,
        )

    def _move(self, labels: Array) -> int:
        data = self.data
        work = data.n / 4 + self._moves * (20 + 10 * data.width)
        threads = data.team.threads_for(work)
        shares = np.arange(threads + 1) * self._entries_to[-1] // threads
        parts = self._centers.terms[self._entries_to.searchsorted(shares)] if shares[-1] else shares
        parts[0], parts[-1] = 0, data.d
        moves = data.team.run(
            sums_sparse.move_sparse,
            threads,
            data.rows,
            self._centers.form,
            self._form,
            labels,
            self.counted,
            parts,
            work=work,
            step=1,
            scratch=lambda _: (
                np.empty(MOVES, np.int64),
                *np.empty((2, data.longest + 1), np.int64),
            ),
        )
        self.counted[:] = labels
        return sum(moves)

    def _clear(self, clusters: Array, members: Array) -> None:
        sums_sparse.clear_sparse(self._centers.form, self._form, self._centers.terms, clusters)
        self.ledger[clusters], self._averaged[clusters] = 0, np.nan

    def update_centers(self) -> Update:
        centers, form = self._centers, self._centers.form
        if flag_worn(self.ledger, worn := np.empty(centers.k, bool)):
            self._rebuild(worn)
        # Every row that joins or leaves shows in the ledger, unless it is too light to.
        stale = (self.ledger != self._averaged).any(axis=1) | (self.data.weights is not None)
        self._averaged = self.ledger.copy()
        weights, reports = self.ledger[:, WEIGHT], centers.new_reports()
        divisors, lost, old = np.ones(form.stride), np.zeros(centers.k, bool), None
        divisors[: centers.k] = np.where(self.ledger[:, COUNT] > 0, weights, 1)
        if centers.cosine:
            lengths = self._lengths()
            lost = lengths < NO_DIRECTION * weights
            divisors[: centers.k], old = (
                np.where(lost, 1, lengths),
                centers.export()[lost] if lost.any() else None,
            )
        quads = np.flatnonzero(np.add.reduceat(stale, np.arange(0, centers.k, QUAD))) * QUAD
        self.data.team.run(
            sums_sparse.sparse_means,
            len(reports),
            form,
            self._form,
            centers.terms,
            centers.cuts,
            divisors,
            quads,
            reports,
            work=2 * centers.work,
            scratch=lambda _: (np.zeros(form.stride),),
        )
        centers.merge_squares(reports, stale)
        shifts = np.where(lost, 0, reports[:, sums_sparse.SHIFT, : centers.k].sum(axis=0))
        centers.record_move(shifts)
        squares = self.ledger[:, SQUARE]
        if centers.cosine:
            # A center whose sum is zero stays, but the lists have no room for its terms.
            kept = (
                None if old is None else replace_rows(centers.export(), np.flatnonzero(lost), old)
            )
            return Update(
                shifts,
                squares - lengths * (lengths / weights),
                2 * weights - lengths * (2 - shifts),
                kept,
            )
        scatter = squares - weights * centers.squares()
        if not self.data.cosine and scatter.sum() < self.CANCELLED * squares.sum():
            distances = own_distances(self.data, centers, self.counted)
            scatter = np.bincount(self.counted, self.data.weighted(distances), centers.k)
        return Update(shifts, scatter, scatter + weights * shifts)

    def _lengths(self) -> Array:
        """Return the length of each cluster's sum."""
        totals = self._centers.form._replace(owner=self._form.owner, values=self._form.totals)
        return np.sqrt(
            self._centers.sum_squares(totals)[:, sums_sparse.HIGH, : self._centers.k].sum(axis=0)
        )


def open_sums(data: Dataset, centers: Centers) -> Sums:
    """Return empty sums that update these centers."""
    if isinstance(centers, TableCenters):
        return TableSums(data, centers)
    assert isinstance(centers, ArrayCenters)
    return ArraySums(data, centers)


class PlainMeans:
    """The clusters' float64 means for labels from elsewhere. A mean of directions stays short."""

    def __init__(self, data: Dataset, k: int) -> None:
        plain, heaviest = copy.copy(data), 0 if data.weights is None else data.weights.argmax()
        plain.cosine = False
        start = (
            sparse.csr_array((k, data.d))
            if data.sparse
            else data.take(np.full(k, heaviest)).astype(np.float64)
        )
        self._centers = place(plain, start, data.term_counts if data.sparse else None)
        self.sums = open_sums(data, self._centers)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means, and each cluster's inertia about its own."""
        self.moved = self.sums.follow(labels)
        scatters = self.sums.update_centers().scatters
        return self._centers.export(), np.maximum(scatters, 0)
