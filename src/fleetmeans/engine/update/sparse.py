"""The sums of sparse rows, and the updates of a term table that follow from them."""

import functools

import numpy as np

from fleetmeans.engine.data.centers import SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import replace_rows
from fleetmeans.engine.runtime.memory import aligned_zeros
from fleetmeans.engine.runtime.team import Scratches
from fleetmeans.engine.update.updater import MOVES, Update, Updater, remeasure
from fleetmeans_kernels.data.centers import HIGH, TermTable
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.simd.masks import SPAN
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.entries import LISTED, Entries
from fleetmeans_kernels.update.ledger import COUNT, LEDGER, REPORT, SHIFT, WEIGHT, flag_rebuilds
from fleetmeans_kernels.update.sparse_means import (
    DRIFT,
    Division,
    begin_update,
    end_update,
    list_touched,
    sparse_means,
)
from fleetmeans_kernels.update.sparse_sums import SparseSums, clear_sparse, move_sparse

#: An update is partial up to this share of the terms.
FEW_TERMS = 0.6


def term_parts(terms: Array, counts: Array, parts: int) -> Array:
    """Return the limits of so many ranges of terms, with about as many entries in each."""
    limits = np.full(parts + 1, len(counts))
    limits[0] = 0
    if parts > 1 and len(terms):
        ends = counts[terms].cumsum()
        limits[1:-1] = terms[ends.searchsorted(np.arange(1, parts) * ends[-1] // parts)]
    return limits


def new_entries(data: Dataset, table: TermTable) -> Entries:
    """Return a thread's list for the entries of these rows."""
    size, (row, end) = LISTED + data.longest, np.zeros((2, LISTED + 1), np.int64)
    return Entries(np.empty(size + SPAN, table.start.dtype), np.empty(size), row, end)


class SparseUpdater(Updater):
    """Sums of sparse rows. The table must have room for the rows' term counts."""

    def __init__(self, data: Dataset, centers: SparseCenters, lazy: bool) -> None:
        """If `lazy`, an update may be partial."""
        super().__init__(data)
        k, form, stride = centers.k, centers.form, centers.form.stride
        self._centers, self._partial_is_safe = centers, False
        # A partial update stores multiples of the means, which must not overflow.
        self._lazy = lazy and data.reach < float(np.finfo(form.values.dtype).max) / (2 * DRIFT)
        self.ledger = np.zeros((k, LEDGER))
        self._form = SparseSums(
            owner=aligned_zeros(form.owner.size, form.owner.dtype),
            totals=aligned_zeros(form.values.size, np.float64),
            counts=np.zeros(form.values.size, np.int32),
            ledger=self.ledger,
        )
        self._division = Division(
            divisors=np.ones(stride),
            ratios=np.ones(stride),
            stale=np.zeros(stride, np.uint8),
            ledger=np.full((k, LEDGER), np.nan),
            factor=np.empty(k),
            square=np.empty(k),
            partial=False,
        )
        self._partial = self._division._replace(partial=True)
        self._flags, self._touched = aligned_zeros(data.d, np.uint8), np.empty_like(centers.terms)
        self._spared = centers.spared[:0] if data.signed else centers.spared
        self._inexact, self._none_lost = np.empty(k, bool), np.zeros(k, bool)
        self._parts = functools.cache(
            functools.partial(term_parts, centers.terms, data.term_counts)
        )
        self._lists = Scratches(lambda _: (np.empty(MOVES, np.int64), new_entries(data, form)))
        self._lines = Scratches(lambda _: (np.zeros(stride), np.empty(stride, np.int64)))

    def _move(self, labels: Array) -> int:
        data = self.data
        work = data.n / 4 + self._moves * (20 + 10 * data.width)
        threads = data.team.threads_for(work)
        moves = data.team.run(
            move_sparse,
            threads,
            data.rows,
            self._centers.form,
            self._form,
            labels,
            self.counted,
            data.squares,
            self._parts(threads),
            self._flags if self._partial_is_safe else self._flags[:0],
            work=work,
            step=1,
            scratch=self._lists.__getitem__,
        )
        self.counted[:] = labels
        return sum(moves)

    def _clear(self, clusters: Array, members: Array) -> None:
        clear_sparse(self._centers.form, self._form, self._centers.terms, clusters)
        self.ledger[clusters], self._division.ledger[clusters] = 0, np.nan
        self._partial_is_safe = False

    def _divide(self, sums: SparseSums, terms: Array, division: Division) -> Array:
        """Set some terms' values to sums over divisors, and return the chunks' reports."""
        centers, reports = self._centers, self._centers.new_reports()
        self.data.team.run(
            sparse_means,
            len(reports),
            centers.form,
            sums,
            terms,
            terms.searchsorted(centers.chunk_starts),
            division,
            reports,
            work=3 * centers.work * len(terms) / max(len(centers.terms), 1),
            scratch=self._lines.__getitem__,
        )
        return reports

    def _divide_all(self, sums: SparseSums, divisors: Array) -> Array:
        """Do that for all terms with new divisors, which leaves the factors at one."""
        centers, stale = self._centers, self._division.stale[: self._centers.k].view(bool)
        stale |= centers.factored
        self._division.ratios[:] = 1 / centers.form.factor
        self._division.divisors[: centers.k], centers.form.factor[:] = divisors, 1
        reports, centers.factored = self._divide(sums, centers.terms, self._division), False
        centers.merge_squares(reports, stale)
        return reports

    def update_centers(self) -> Update:
        centers, ledger, lost, kept = self._centers, self.ledger, self._none_lost, None
        if flag_rebuilds(ledger, self._inexact):
            self._rebuild(self._inexact)
        form, division = centers.form, self._division
        touched = list_touched(self._flags, self._touched)
        may_stay = begin_update(
            form, ledger, division, centers.cosine, self.data.weights is not None
        )
        if may_stay and self._partial_is_safe and touched <= FEW_TERMS * len(centers.terms):
            division, centers.factored = self._partial, True
            reports = self._divide(self._form, self._touched[:touched], division)
        elif centers.cosine:
            lengths = self._lengths()
            if (lost := lengths < NO_DIRECTION * ledger[:, WEIGHT]).any():
                kept = centers.export()[lost]
            reports = self._divide_all(self._form, np.where(lost, 1, lengths))
        else:
            reports = self._divide_all(self._form, np.where(ledger[:, COUNT], ledger[:, WEIGHT], 1))
        report = np.empty((REPORT, centers.k))
        doubtful, clear = end_update(
            form, ledger, division, reports, centers.cosine, lost, report, self._spared
        )
        self._partial_is_safe = self._lazy and clear
        centers.record_move(report[SHIFT])
        if doubtful:
            remeasure(self, centers, report)
        if kept is not None:  # a center whose sum is zero stays, but the lists have no room for it
            kept = replace_rows(centers.export(), np.flatnonzero(lost), kept)
        return Update(report, kept)

    def settle(self) -> bool:
        """Multiply the factors into the values, which are then what `predict` will be given."""
        centers, form = self._centers, self._centers.form
        if not centers.factored:
            return False
        values = self._form._replace(owner=form.owner, totals=form.values)
        self._divide_all(values, 1 / form.factor[: centers.k])
        kind = np.finfo(form.values.dtype)
        underflow = len(centers.terms) * float(kind.smallest_subnormal) ** 2
        centers.record_move(2 * (centers.squares() * float(2 * kind.eps) ** 2 + underflow))
        return True

    def _lengths(self) -> Array:
        """Return the length of each cluster's sum."""
        totals = self._centers.form._replace(owner=self._form.owner, values=self._form.totals)
        return np.sqrt(self._centers.sum_squares(totals)[:, HIGH, : self._centers.k].sum(axis=0))
