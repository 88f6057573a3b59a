"""The sums of sparse rows, and the updates of a term table that follow from them."""

import functools

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import replace_rows
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.update.updater import Update, Updater
from fleetmeans_kernels.data.centers import HIGH, TermTable
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.simd.masks import SPAN
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.entries import LISTED, Entries
from fleetmeans_kernels.update.ledger import COUNT, LEDGER, REPORT, SHIFT, WEIGHT, flag_rebuilds
from fleetmeans_kernels.update.sparse_means import (
    CHUNK_REPORT,
    CLEAR,
    DOUBTFUL,
    DRIFT,
    Division,
    add_square_changes,
    begin_update,
    end_update,
    list_touched,
    sparse_means,
)
from fleetmeans_kernels.update.sparse_sums import SparseSums, clear_sparse, move_sparse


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
    size, (row, end) = LISTED + data.layout.longest, np.zeros((2, LISTED + 1), np.int64)
    return Entries(np.empty(size + SPAN, table.start.dtype), np.empty(size), row, end)


class SparseUpdater(Updater):
    """Sums of sparse rows. The table must have room for the rows' term counts."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        super().__init__(data)
        k, form, stride = centers.k, centers.form, centers.form.stride
        self._centers, self._partial_is_safe = centers, False
        # A partial update stores multiples of the means, which must not overflow.
        fits = data.reach < float(np.finfo(form.values.dtype).max) / (2 * DRIFT)
        self._may_be_partial = fits and plan.shape.passes > 1 and plan.allows("partial_updates")
        self.ledger = np.zeros((k, LEDGER))
        self._form = SparseSums(
            owner=aligned_zeros(form.owner.size, form.owner.dtype),
            totals=aligned_zeros(form.values.size, np.float64),
            counts=np.zeros(form.values.size, np.int32),
            ledger=self.ledger,
        )
        self._division = Division(
            divisors=np.ones(stride),
            stale=np.zeros(stride, np.uint8),
            ledger=np.full((k, LEDGER), np.nan),
            factor=np.empty(k),
            square=np.empty(k),
            error=np.zeros(k),
            partial=False,
        )
        self._flags, self._touched = aligned_zeros(data.d, np.uint8), np.empty_like(centers.terms)
        self._inexact, self._none_lost = np.empty(k, bool), np.zeros(k, bool)
        self._parts = functools.cache(
            functools.partial(term_parts, centers.terms, data.term_counts)
        )
        self._moving = Job(
            data.team,
            move_sparse,
            data.d,
            work=self._work(data.n),
            scratch=lambda _: (np.empty(tuning.LISTED_MOVES, np.int64), new_entries(data, form)),
            step=1,
        )
        self._dividing = Job(
            data.team,
            sparse_means,
            len(centers.cuts) - 1,
            work=tuning.SPARSE_MEAN(len(centers.terms), centers.places),
            scratch=lambda _: (np.zeros(stride), np.empty(stride, np.int64)),
        )

    def _work(self, moves: int) -> float:
        return tuning.FIND_MOVES(self.data.n) + tuning.SPARSE_MOVE(moves, self.data.width)

    def _move(self, labels: Array, expected: int) -> int:
        data, work = self.data, self._work(expected)
        self._moving.items = threads = self._moving.threads_for(work)
        moves = self._moving.run(
            *(data.rows, self._centers.form, self._form, labels, self.counted, data.squares),
            self._parts(threads),
            self._flags if self._partial_is_safe else self._flags[:0],
            expected=work,
        )[0]
        self.counted[:] = labels
        return moves

    def _clear(self, clusters: Array, members: Array) -> None:
        clear_sparse(self._centers.form, self._form, self._centers.terms, clusters)
        self.ledger[clusters], self._division.ledger[clusters] = 0, np.nan
        self._partial_is_safe = False

    def _divide(self, sums: SparseSums, terms: Array, division: Division) -> tuple[Array, int]:
        """Set some terms' values to sums over divisors.

        Returns the chunks' reports, and the most additions that any of their sums has taken.
        """
        centers, reports = self._centers, self._centers.new_reports(CHUNK_REPORT)
        cuts, work = (
            terms.searchsorted(centers.chunk_starts),
            tuning.SPARSE_MEAN(len(terms), centers.places),
        )
        self._dividing.run(centers.form, sums, terms, cuts, division, reports, expected=work)
        # A term can add twice for a center, when the owners of its list change.
        return reports, 2 * int((cuts[1:] - cuts[:-1]).max()) + len(cuts)

    def _divide_all(self, sums: SparseSums, divisors: Array) -> tuple[Array, int]:
        """Do that for all terms with new divisors, which leaves the factors at one."""
        centers, stale = self._centers, self._division.stale[: self._centers.k].view(bool)
        stale |= centers.factored
        self._division.divisors[: centers.k], centers.form.factor[:] = divisors, 1
        reports, additions = self._divide(sums, centers.terms, self._division)
        centers.merge_squares(reports, stale)
        centers.factored, self._division.error[:] = False, 0
        return reports, additions

    def _divide_touched(self, touched: Array, division: Division) -> tuple[Array, int]:
        """Do that for some terms with the divisors that there are. The factors make up for it."""
        centers = self._centers
        reports, additions = self._divide(self._form, touched, division)
        if add_square_changes(centers.form, division, reports, additions):
            centers.merge_squares(centers.sum_squares(centers.form), np.ones(centers.k, bool))
            division.error[:] = 0
        centers.factored = True
        return reports, additions

    def update_centers(self) -> Update:
        centers, ledger, lost, kept = self._centers, self.ledger, self._none_lost, None
        if flag_rebuilds(ledger, self._inexact):
            self._rebuild(self._inexact)
        form, division, cosine = centers.form, self._division, centers.metric.scales_rows
        touched = list_touched(self._flags, self._touched)
        may_stay = begin_update(form, ledger, division, cosine, self.data.weights is not None)
        if (
            may_stay
            and self._partial_is_safe
            and touched <= tuning.PARTIAL_TERMS * len(centers.terms)
        ):
            division = division._replace(partial=True)
            sums = self._divide_touched(self._touched[:touched], division)
        elif cosine:
            lengths = self._lengths()
            if (lost := lengths < NO_DIRECTION * ledger[:, WEIGHT]).any():
                kept = centers.export()[lost]
            sums = self._divide_all(self._form, np.where(lost, 1, lengths))
        else:
            sums = self._divide_all(self._form, np.where(ledger[:, COUNT], ledger[:, WEIGHT], 1))
        report = np.empty((REPORT, centers.k))
        flags = end_update(form, ledger, division, *sums, cosine, lost, report)
        self._partial_is_safe = self._may_be_partial and bool(flags & CLEAR)
        centers.record_move(report[SHIFT])
        if flags & DOUBTFUL:
            self._remeasure(centers, report)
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
