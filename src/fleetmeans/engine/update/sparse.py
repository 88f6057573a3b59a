"""The sums of sparse rows, and the updates of a term table that follow from them.

`centers.form` is the table as the kernels take it, `centers.terms` are the terms that have cells,
and `centers.cuts` says where each chunk begins among those. A center is its stored values times its
factor. The functions in `tuning` estimate work, and `data.width` is the entries of an average row.
"""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job, in_turn
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.data.centers import TermTable, add_steps
from fleetmeans_kernels.data.term_table import merge_squares
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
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
    IGNORES_NO_MEAN,
    IS_PARTIAL,
    MAY_BE_PARTIAL,
    STATE_FLAGS,
    Division,
    MeansScratch,
    Snapshot,
    sparse_means,
)
from fleetmeans_kernels.update.sparse_sums import (
    Membership,
    SparseSums,
    apply_sparse_moves,
    clear_sparse,
    move_sparse,
)
from fleetmeans_kernels.update.sparse_update import (
    DRIFT,
    Outcome,
    UpdateJobs,
    UpdateRules,
    update_table,
)

#: Bytes of the budget for each entry of a thread's `Listing`. An entry takes 48, so all listings
#: together stay within an eighth of the budget.
BUDGET_BYTES_PER_ENTRY = 400


def _balanced_cuts(data: Dataset, centers: SparseCenters, parts: int) -> Array:
    """Cut the terms into `parts` ranges of like work to sum. Return their first terms, and d."""
    if parts == 1 or not len(centers.terms):
        return np.arange(parts + 1) * data.d // parts
    entries = data.term_counts[centers.terms]
    # A term costs its entries, and CELL_ENTRIES times as much for each center that it can be in.
    work = np.cumsum(entries + tuning.CELL_ENTRIES * np.minimum(entries, centers.k))
    inner = centers.terms[work.searchsorted(np.arange(1, parts) * work[-1] // parts)]
    return np.concatenate([[0], inner, [data.d]])


def _are_about_even(cuts: Array, d: int) -> bool:
    """Tell whether the ranges between some `cuts` have about equally many of the d terms."""
    parts = len(cuts) - 1
    share = d / parts
    farthest = np.abs(cuts - share * np.arange(parts + 1)).max()
    return bool(farthest <= tuning.UNEVEN_TERMS * share)


def _new_listing(room: int) -> Listing:
    """Return one thread's scratch for `room` entries.

    A *listing* holds the entries of moved rows that the thread is about to add to the sums.
    """
    return Listing(
        term=np.zeros(room, np.int64),
        start=np.zeros(room, np.int64),
        value=np.empty(room),
        move=np.empty(room, np.int64),
        in_lines=np.empty(room, np.int64),
        in_lists=np.empty(room, np.int64),
    )


def _new_round(data: Dataset, centers: SparseCenters) -> tuple[Round, Job]:
    """Return an empty round, and the unbound job that applies it, with a part for each thread.

    A *round* is a batch of moved rows, and a *part* is a range of terms. The job moves the round's
    entries between the clusters' sums.
    """
    most_rows = min(data.n, ROUND_ROWS)
    work = tuning.SPARSE_MOVE(min(most_rows, ROUND_ENTRIES / (1 + data.width)), data.width)
    # A listing may run over by the longest row, and is read SPAN entries at a time.
    room = LISTED_ENTRIES + data.layout.longest + SPAN
    affordable = max(data.budget, tuning.LEAST_BUDGET) // (BUDGET_BYTES_PER_ENTRY * room)
    threads = max(min(data.team.threads_for(work), MAX_PARTS, affordable), 1)
    round_ = Round(
        rows=np.empty((most_rows, ROW_FIELDS), np.int64),
        size=np.zeros(1, np.int64),
        cuts=_balanced_cuts(data, centers, threads),
    )
    job = Job(
        data.team,
        apply_sparse_moves,
        threads,
        work=work,
        scratch=lambda _: (_new_listing(room),),
        step=1,
        most=threads,
    )
    return round_, job


def _new_division(centers: SparseCenters, flagged_terms: int) -> Division:
    """Return the state that updates keep, as it is before the first one.

    `flagged_terms` is d if the terms of moved rows are to be flagged for partial updates, and else
    zero. A NaN in the old ledger makes a cluster count as changed.
    """
    k = centers.k
    stride = centers.form.stride
    return Division(
        divisors=np.ones(stride),
        stale=np.zeros(stride, np.uint8),
        touched=aligned_zeros(flagged_terms, np.uint8),
        terms=np.empty_like(centers.terms),
        cuts=centers.cuts.copy(),
        state=np.zeros(STATE_FLAGS, np.int64),
        old=Snapshot(ledger=np.full((k, LEDGER), np.nan), factor=np.empty(k), square=np.empty(k)),
        square_error=np.zeros(k),
        changes=centers.changes,
        spared=centers.spared,
        factored=centers.factored,
    )


class SparseUpdater(SumUpdater):
    """Sums of sparse rows. Each term in the table must have a cell for each row that has it.

    The base class has `counted`, the cluster that each row is summed in or -1, and `report`, whose
    row SHIFT gets each center's squared shift.
    """

    _centers: SparseCenters

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        super().__init__(data, centers, plan)
        k = centers.k
        table = centers.form
        self.ledger = np.zeros((k, LEDGER))
        self._sums = SparseSums(
            owner=aligned_zeros(table.owner.size, table.owner.dtype),
            totals=aligned_zeros(table.values.size, np.float64),
            counts=aligned_zeros(table.values.size, np.int32),
        )
        # A partial update stores up to 2 * DRIFT times the rows' values, which must not overflow.
        fits = data.reach < float(np.finfo(table.values.dtype).max) / (2 * DRIFT)
        allows_partial = fits and plan.shape.passes > 1 and plan.allows("partial_updates")
        self._division = _new_division(centers, data.d if allows_partial else 0)
        self._rules = UpdateRules(
            cosine=centers.metric.scales_rows,
            weighted=data.weights is not None,
            most_touched=int(tuning.PARTIAL_TERMS * len(centers.terms)) if allows_partial else -1,
            chunk_starts=centers.chunk_starts,
            cuts=centers.cuts,
        )
        self._outcome = Outcome(self.report, np.zeros(k, bool), np.zeros(k, bool))
        # Each chunk's sums over its terms, such as the centers' squared values and steps.
        self._reports = centers.new_reports(CHUNK_REPORT)
        self._moved = np.empty(tuning.LISTED_MOVES, np.int64)
        self._round, applying = _new_round(data, centers)
        touched = self._division.touched
        # The job reads no screen, and must not keep one alive that the centers replace.
        cells = centers.without_screens()
        self._apply_round = applying.bind(data.rows, cells, self._round, self._sums, touched)
        #: If so, a thread that divides an even share of the terms finds their sums in its cache.
        self._has_even_parts = _are_about_even(self._round.cuts, data.d)
        #: The job of an update, and the form of the table that it is bound to.
        self._update: BoundJob | None = None
        self._bound_table: TermTable | None = None

    def _bind_moves(self, labels: Array) -> BoundJob:
        """Return a new job that moves each row from its `counted` cluster to its label's."""
        data = self.data
        membership = Membership(labels, self.counted, self._moved)
        return move_sparse.job(
            data.rows, data.squares, membership, self.ledger, self._round, self._apply_round
        )

    def _force_full_update(self, clusters: Array | slice) -> None:
        """Have the next update be a full one that writes all the values of some clusters."""
        self._division.old.ledger[clusters] = np.nan
        self._division.state[MAY_BE_PARTIAL] = 0

    def _clear(self, clusters: Array) -> None:
        """Empty the sums of the flagged clusters, and have the next update write them in full."""
        clear_sparse(self._centers.form, self._sums, self._centers.terms, clusters)
        self.ledger[clusters] = 0
        self._force_full_update(clusters)

    def _dividing(self, sums: SparseSums) -> BoundJob:
        """Return the job that writes `sums` over the divisors into the table."""
        centers = self._centers
        stride = centers.form.stride
        job = Job(
            self.data.team,
            sparse_means,
            len(self._reports),
            work=tuning.SPARSE_MEAN(len(centers.terms), centers.cells_per_term),
            scratch=lambda _: (
                MeansScratch(aligned_zeros(stride, np.float64), aligned_empty(stride, np.int64)),
            ),
            step="share" if self._has_even_parts else None,
        )
        return job.bind(centers.form, sums, centers.terms, self._division, self._reports)

    def _update_job(self) -> BoundJob:
        """Return the job that moves the centers to the means, and adds their steps to the travel.

        It stops before the steps if it needs attention. `squaring` gives a job that sums the
        squared values of each center.
        """
        centers = self._centers
        table = centers.form
        if self._update is None or self._bound_table is not table:  # it may have a new screen
            sums_as_table = table._replace(owner=self._sums.owner, values=self._sums.totals)
            jobs = UpdateJobs(
                divide=self._dividing(self._sums),
                square_values=centers.squaring(table, self._reports),
                square_sums=centers.squaring(sums_as_table, self._reports),
                reports=self._reports,
            )
            means = update_table.job(
                table, self.ledger, self._division, jobs, self._rules, self._outcome
            )
            steps = add_steps.job(centers.travel, self.report[SHIFT], centers.clock)
            self._update = in_turn(means, steps)
            self._bound_table = table
        return self._update

    def _attend(self, attention: int) -> Matrix | None:
        """Do what the update's job has left undone. Return centers that replace these, or None.

        REBUILD means that some sums have gathered too much rounding, and NO_MEAN that one has no
        direction for the cosine metric. No center has moved then. With DOUBTFUL they have, but some
        inertias must be measured from the rows.
        """
        if attention == REBUILD:
            self._rebuild(self._outcome.inexact.copy())
            return self.update_centers().replacement
        if attention == NO_MEAN:
            return self._update_around_directionless()
        if attention == DOUBTFUL:  # the job has stopped before adding the steps
            self._centers.record_move(self.report[SHIFT])
            # `PlainMeans` gets here with cosine rows too. Their reference distance is wrong for
            # means that are not of length one, and no more precise than the subtraction.
            if not self.data.metric.scales_rows:
                self._remeasure()
        return None

    def _update_around_directionless(self) -> Matrix:
        """Update the centers, and return them with the old ones where a sum has no direction.

        Such a center is to stay, but the table's lists have no room for its terms beside the sums'.
        """
        centers = self._centers
        state = self._division.state
        directionless = np.flatnonzero(self._outcome.directionless)
        kept = centers.export()[directionless]
        self._force_full_update(slice(None))
        state[IGNORES_NO_MEAN] = 1  # so the update goes ahead this time
        self.update_centers()
        state[IGNORES_NO_MEAN] = 0
        return replace_rows(centers.export(), directionless, kept)

    def settle(self) -> bool:
        """Multiply the factors into the values, which are then what `predict` will be given.

        Returns whether there were factors. If so, the rounding has moved the centers slightly.
        """
        centers = self._centers
        table = centers.form
        division = self._division
        if not centers.is_factored:
            return False
        # The notes will not tell the whole change, and the bounds use them only after one update.
        centers.changes.updates[0] += 2
        # This is a full update with the table's own values for sums, and 1 / factor for divisors.
        division.divisors[:] = 1 / table.factor
        division.cuts[:] = centers.cuts
        division.stale[: centers.k] = 1
        division.state[IS_PARTIAL] = 0
        table.factor[:] = 1
        centers.is_factored = False
        self._dividing(self._sums._replace(owner=table.owner, totals=table.values)).run()
        merge_squares(table, self._reports, centers.metric.scales_rows)
        # Bounds must allow for the rounding, so record an upper limit on each squared shift.
        kind = np.finfo(table.values.dtype)
        rounding = centers.squares() * float(2 * kind.eps) ** 2
        underflow = len(centers.terms) * float(kind.smallest_subnormal) ** 2
        centers.record_move(2 * (rounding + underflow))
        return True
