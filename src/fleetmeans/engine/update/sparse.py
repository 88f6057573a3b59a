"""The sums of sparse rows, and the updates of a term table that follow from them."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job, in_turn
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.data.centers import TermTable, add_steps
from fleetmeans_kernels.data.term_table import merge_squares
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.masks import SPAN
from fleetmeans_kernels.update.entries import (
    LISTED_ENTRIES,
    MAX_PARTS,
    ROUND_ENTRIES,
    ROUND_ROWS,
    ROW_FIELDS,
    Listing,
    Round,
)
from fleetmeans_kernels.update.ledger import (
    DOUBTFUL,
    LEDGER,
    NO_MEAN,
    REBUILD,
    SHIFT,
)
from fleetmeans_kernels.update.sparse_means import (
    CHUNK_REPORT,
    LOST_ARE_KEPT,
    PARTIAL,
    PARTIAL_IS_SAFE,
    STATE,
    Division,
    sparse_means,
)
from fleetmeans_kernels.update.sparse_sums import (
    SparseSums,
    apply_sparse_moves,
    clear_sparse,
    move_sparse,
)
from fleetmeans_kernels.update.sparse_update import DRIFT, UpdateJobs, UpdateRules, update_table


def _even_cuts(data: Dataset, centers: SparseCenters, parts: int) -> Array:
    """Return the first term of each of so many ranges with like work to sum, and then their end."""
    if parts == 1 or not len(centers.terms):
        return np.arange(parts + 1) * data.d // parts
    entries = data.term_counts[centers.terms]
    work = np.cumsum(entries + tuning.PLACE_ENTRIES * np.minimum(entries, centers.k))
    inner = centers.terms[work.searchsorted(np.arange(1, parts) * work[-1] // parts)]
    return np.concatenate([[0], inner, [data.d]])


class Rounds:
    """The buffers and the job for rounds of the rows' entries.

    The job's kernel `apply` takes `more` arguments. Each thread has one part of the terms.
    """

    def __init__(self, data: Dataset, centers: SparseCenters, apply: kernel, *more: Any) -> None:
        work = tuning.SPARSE_MOVE(
            min(data.n, ROUND_ROWS, ROUND_ENTRIES / (1 + data.width)), data.width
        )
        room = LISTED_ENTRIES + data.layout.longest + SPAN
        most = max(data.budget, tuning.LEAST_BUDGET) // (400 * room)
        threads = max(min(data.team.threads_for(work), MAX_PARTS, most), 1)
        shape = min(data.n, ROUND_ROWS), ROW_FIELDS
        cuts = _even_cuts(data, centers, threads)
        share = data.d / threads
        uneven = np.abs(cuts - share * np.arange(threads + 1)).max()
        #: Whether a thread that takes an even share of the terms meets mostly its own sums.
        self.has_even_parts = bool(uneven <= tuning.UNEVEN_TERMS * share)
        self.form = Round(np.empty(shape, np.int64), np.zeros(1, np.int64), cuts)

        def scratch(_: int) -> tuple[Listing]:
            words = np.zeros((5, room), np.int64)
            return (Listing(words[0], words[1], np.empty(room), words[2], words[3:]),)

        self._job = Job(data.team, apply, threads, work=work, scratch=scratch, step=1, most=threads)
        #: What the kernel takes that fills the rounds.
        self.arguments = self.form, self._job.bind(data.rows, centers.form, self.form, *more)


class SparseUpdater(SumUpdater):
    """Sums of sparse rows. The table must have room for the rows' term counts."""

    _centers: SparseCenters

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        super().__init__(data, centers, plan)
        k = centers.k
        form = centers.form
        stride = centers.form.stride
        self.ledger = np.zeros((k, LEDGER))
        self._form = SparseSums(
            owner=aligned_zeros(form.owner.size, form.owner.dtype),
            totals=aligned_zeros(form.values.size, np.float64),
            counts=aligned_zeros(form.values.size, np.int32),
        )
        self._division = Division(
            divisors=np.ones(stride),
            stale=np.zeros(stride, np.uint8),
            ledger=np.full((k, LEDGER), np.nan),
            factor=np.empty(k),
            square=np.empty(k),
            error=np.zeros(k),
            terms=np.empty_like(centers.terms),
            cuts=centers.cuts.copy(),
            state=np.zeros(STATE, np.int64),
            changes=centers.changes,
            spared=centers.spared,
        )
        # A partial update stores multiples of the means, which must not overflow.
        fits = data.reach < float(np.finfo(form.values.dtype).max) / (2 * DRIFT)
        partial = fits and plan.shape.passes > 1 and plan.allows("partial_updates")
        most = int(tuning.PARTIAL_TERMS * len(centers.terms)) if partial else -1
        self._rules = UpdateRules(
            centers.metric.scales_rows,
            data.weights is not None,
            most,
            centers.chunk_starts,
            centers.cuts,
        )
        self._touched = aligned_zeros(data.d * partial, np.uint8)
        self._flags = np.zeros((2, k), bool)
        self._reports = centers.new_reports(CHUNK_REPORT)
        self._moved = np.empty(tuning.LISTED_MOVES, np.int64)
        self._rounds = Rounds(data, centers, apply_sparse_moves, self._form, self._touched)
        self._update: tuple[TermTable, BoundJob] | None = None

    def _bind_moves(self, labels: Array) -> BoundJob:
        data = self.data
        jobs = self._rounds.arguments
        return move_sparse.job(
            data.rows,
            self.ledger,
            labels,
            self.counted,
            data.squares,
            *jobs,
            self._moved,
        )

    def _start_afresh(self, clusters: Array | slice) -> None:
        """Have the next update be a full one, in which some clusters are stale."""
        self._division.ledger[clusters] = np.nan
        self._division.state[PARTIAL_IS_SAFE] = 0

    def _clear(self, clusters: Array) -> None:
        clear_sparse(self._centers.form, self._form, self._centers.terms, clusters)
        self.ledger[clusters] = 0
        self._start_afresh(clusters)

    def _dividing(self, sums: SparseSums) -> BoundJob:
        centers = self._centers
        stride = self._centers.form.stride
        job = Job(
            self.data.team,
            sparse_means,
            len(self._reports),
            work=tuning.SPARSE_MEAN(len(centers.terms), centers.places),
            scratch=lambda _: (np.zeros(stride), np.empty(stride, np.int64)),
            in_shares=self._rounds.has_even_parts,
        )
        return job.bind(centers.form, sums, centers.terms, self._division, self._reports)

    def _update_job(self) -> BoundJob:
        centers = self._centers
        form = self._centers.form
        sums = self._form
        if self._update is None or self._update[0] is not form:  # its screen may be replaced
            totals = form._replace(owner=sums.owner, values=sums.totals)
            jobs = UpdateJobs(
                divide=self._dividing(sums),
                square_values=centers.squaring(form, self._reports),
                square_sums=centers.squaring(totals, self._reports),
                reports=self._reports,
            )
            args = self._rules, self._touched, self._flags, centers.factored, self.report
            means = update_table.job(form, self.ledger, self._division, jobs, *args)
            steps = add_steps.job(centers.travel, self.report[SHIFT], centers.clock)
            self._update = form, in_turn(means, steps)
        return self._update[1]

    def _attend(self, attention: int) -> Matrix | None:
        centers = self._centers
        state = self._division.state
        if attention == REBUILD:
            self._rebuild(self._flags[0].copy())
            return self.update_centers().replacement
        if attention == NO_MEAN:  # such a center stays, but the lists have no room for it
            kept = centers.export()[lost := np.flatnonzero(self._flags[1])]
            self._start_afresh(slice(None))
            state[LOST_ARE_KEPT] = 1
            self.update_centers()
            state[LOST_ARE_KEPT] = 0
            return replace_rows(centers.export(), lost, kept)
        if attention == DOUBTFUL:
            centers.record_move(self.report[SHIFT])
            self._remeasure()
        return None

    def settle(self) -> bool:
        """Multiply the factors into the values, which are then what `predict` will be given."""
        centers = self._centers
        form = self._centers.form
        division = self._division
        if not centers.factored[0]:
            return False
        centers.changes.updates[0] += 2  # its notes will not tell the whole change
        division.divisors[:] = 1 / form.factor
        division.cuts[:] = centers.cuts
        division.stale[: centers.k] = 1
        division.state[PARTIAL] = 0
        form.factor[:] = 1
        centers.factored[0] = 0
        job = self._dividing(self._form._replace(owner=form.owner, totals=form.values))
        job.run()
        merge_squares(form, self._reports, centers.metric.scales_rows)
        kind = np.finfo(form.values.dtype)
        underflow = len(centers.terms) * float(kind.smallest_subnormal) ** 2
        centers.record_move(2 * (centers.squares() * float(2 * kind.eps) ** 2 + underflow))
        return True
