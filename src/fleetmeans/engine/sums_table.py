"""The sums of sparse rows, and the updates of a term table that follow from them."""

import numpy as np

from fleetmeans.engine.centers import TableCenters
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.matrices import replace_rows
from fleetmeans.engine.memory import aligned_zeros
from fleetmeans.engine.sums import CANCELLED, MOVES, Sums, Update, settled, sparse_scatters
from fleetmeans.engine.threads import Scratches
from fleetmeans_kernels import sums_sparse
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.entries import ENTRIES_AHEAD, LISTED, Entries
from fleetmeans_kernels.moves import (
    COUNT,
    LEDGER,
    SQUARE,
    WEIGHT,
    WEIGHT_LEFT,
    flag_worn,
)
from fleetmeans_kernels.sums_dense import NO_DIRECTION
from fleetmeans_kernels.vector import QUAD


def new_entries(data: Dataset) -> Entries:
    """Return a thread's list for the entries of these rows."""
    return Entries(*np.zeros((4, LISTED + ENTRIES_AHEAD + data.longest + 8), np.int64))


class TableSums(Sums):
    """Sums of sparse rows. The table must have room for the rows' term counts.

    When few rows move, an update is *partial*: only the terms that they touch are divided anew, by
    the divisors of the last full update, and the table's factors make up the difference.
    """

    #: An update is partial up to this share of the terms, and while no weight has changed this
    #: much.
    FEW_TERMS, DRIFT = 0.6, 64

    def __init__(self, data: Dataset, centers: TableCenters, lazy: bool) -> None:
        super().__init__(data)
        self._lazy = lazy
        self._centers, places = centers, centers.form.values.size
        self.ledger = np.zeros((centers.k, LEDGER))
        self._entries_to = np.cumsum(np.append(data.term_counts[centers.terms], 0))
        self._averaged = np.full((centers.k, LEDGER), np.nan)
        self._divisors, self._partial_is_safe = np.ones(centers.form.stride), False
        self._form = sums_sparse.SparseSums(
            owner=np.zeros(centers.form.owner.size, centers.form.owner.dtype),
            totals=aligned_zeros(places, np.float64),
            counts=np.zeros(places, np.int32),
            touched=np.zeros(data.d, bool),
            ledger=self.ledger,
        )
        self._lists = Scratches(lambda _: (np.empty(MOVES, np.int64), new_entries(data)))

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
            data.squares,
            parts,
            work=work,
            step=1,
            scratch=self._lists.__getitem__,
        )
        self.counted[:] = labels
        return sum(moves)

    def _clear(self, clusters: Array, members: Array) -> None:
        sums_sparse.clear_sparse(self._centers.form, self._form, self._centers.terms, clusters)
        self.ledger[clusters], self._averaged[clusters], self._partial_is_safe = 0, np.nan, False

    def _may_be_partial(self, touched: int) -> bool:
        centers, ledger = self._centers, self.ledger
        if not self._partial_is_safe or touched > self.FEW_TERMS * len(centers.terms):
            return False
        sizes, joined = self._divisors[: centers.k], ledger - self._averaged
        if centers.cosine:  # no sum may come near zero, where its old center would be needed
            lengths = sizes / centers.form.factor[: centers.k]
            return bool((4 * joined[:, WEIGHT_LEFT] + 2 * joined[:, WEIGHT] < lengths).all())
        ratios = ledger[:, WEIGHT] / sizes
        return bool(ratios.min() > 1 / self.DRIFT and ratios.max() < self.DRIFT)

    def _divide(
        self, sums: sums_sparse.SparseSums, terms: Array, stale: Array
    ) -> tuple[Array, Array, Array]:
        """Set the values to sums over divisors. Return the reports, their SHIFT and CROSS."""
        centers, reports = self._centers, self._centers.new_reports()
        cuts = terms.searchsorted(centers.chunk_starts)
        quads = np.flatnonzero(np.add.reduceat(stale, np.arange(0, centers.k, QUAD))) * QUAD
        self.data.team.run(
            sums_sparse.sparse_means,
            len(reports),
            centers.form,
            sums,
            terms,
            cuts,
            self._divisors,
            quads,
            reports,
            work=3 * centers.work * len(terms) / max(len(centers.terms), 1),
            scratch=lambda _: (np.zeros(centers.form.stride),),
        )
        steps, crosses = np.add.reduce(reports[:, sums_sparse.SHIFT :, : centers.k])
        return reports, steps, crosses

    def _shifts(self, old: Array, squares: Array, steps: Array, crosses: Array) -> Array:
        """Return |f' v' - f v|^2 from the old factors f, |v|^2, |v' - v|^2 and (v' - v).v."""
        new = self._centers.form.factor[: len(old)]
        parts = new * new * steps + (new - old) ** 2 * squares
        # The last term keeps the result above the truth where the sum cancels.
        return parts + 2 * new * (new - old) * crosses + (new != old) * parts * 2.0**-40

    def update_centers(self) -> Update:
        centers, form, k = self._centers, self._centers.form, self._centers.k
        if flag_worn(self.ledger, worn := np.empty(k, bool)):
            self._rebuild(worn)
        weights, factors, squares = (
            self.ledger[:, WEIGHT],
            form.factor[:k].copy(),
            form.square[0, :k].copy(),
        )
        touched, lost, kept = np.flatnonzero(self._form.touched), np.zeros(k, bool), None
        # Every row that joins or leaves shows in the ledger, unless it is too light to.
        stale = (self.ledger != self._averaged).any(axis=1) | (self.data.weights is not None)
        if self._may_be_partial(len(touched)):
            _, steps, crosses = self._divide(self._form, touched, stale)
            form.square[0, :k] += 2 * crosses + steps
            form.factor[:k] = (
                form.square[0, :k] ** -0.5 if centers.cosine else self._divisors[:k] / weights
            )
            centers.factored = True
        else:
            stale |= centers.factored
            sizes = (
                self._lengths()
                if centers.cosine
                else np.where(self.ledger[:, COUNT] > 0, weights, 1)
            )
            if centers.cosine and (lost := sizes < NO_DIRECTION * weights).any():
                kept = centers.export()[lost]
            self._divisors[:k], form.factor[:], centers.factored = (
                np.where(lost, 1, sizes),
                1,
                False,
            )
            reports, steps, crosses = self._divide(self._form, centers.terms, stale)
            centers.merge_squares(reports, stale)
        self._form.touched[touched], self._averaged = False, self.ledger.copy()
        shifts = np.where(lost, 0, self._shifts(factors, squares, steps, crosses))
        centers.record_move(shifts)
        if kept is not None:  # a center whose sum is zero stays, but the lists have no room for it
            kept = replace_rows(centers.export(), np.flatnonzero(lost), kept)
        scatters, inertias = self._inertias(shifts, lost)
        return Update(shifts, scatters, inertias, settled(centers, scatters), kept)

    def _inertias(self, shifts: Array, lost: Array) -> tuple[Array, Array]:
        """Return each cluster's inertia to its mean, and to its old center."""
        centers, weights, squares = self._centers, self.ledger[:, WEIGHT], self.ledger[:, SQUARE]
        lengths = np.where(lost, 0, self._divisors[: centers.k] / centers.form.factor[: centers.k])
        explained = lengths * (lengths / weights) if centers.cosine else weights * centers.squares()
        self._partial_is_safe = self._lazy and explained.sum() < (1 - CANCELLED) * squares.sum()
        scatters = sparse_scatters(self, centers, explained)
        if centers.cosine:
            return scatters, 2 * weights - lengths * (2 - shifts)
        return scatters, scatters + weights * shifts

    def settle(self) -> bool:
        """Multiply the factors into the values, which are then what `predict` will be given."""
        centers, form, k = self._centers, self._centers.form, self._centers.k
        if not centers.factored:
            return False
        factors, everyone = form.factor[:k].copy(), np.ones(k, bool)
        self._divisors[:k], form.factor[:], centers.factored = 1 / factors, 1, False
        values = self._form._replace(owner=form.owner, totals=form.values)
        centers.merge_squares(self._divide(values, centers.terms, everyone)[0], everyone)
        centers.record_move(centers.squares() * (2 * np.finfo(form.values.dtype).eps) ** 2)
        return True

    def _lengths(self) -> Array:
        """Return the length of each cluster's sum."""
        totals = self._centers.form._replace(owner=self._form.owner, values=self._form.totals)
        return np.sqrt(
            self._centers.sum_squares(totals)[:, sums_sparse.HIGH, : self._centers.k].sum(axis=0)
        )
