"""The sums of dense rows, and the centers that follow from them."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import spread_of
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job, in_turn
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.data.centers import add_steps
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.update.dense import dense_means
from fleetmeans_kernels.update.dense_sums import (
    HALF,
    PART_CLUSTERS,
    SEGMENT_ROWS,
    DenseSums,
    Moves,
    apply_dense_moves,
    find_heaviest,
    list_dense_moves,
    merge_ledgers,
)
from fleetmeans_kernels.update.ledger import LEDGER, SCATTER, SHIFT

# Chunks of rows have sums of their own. They fix the order of the additions, and so their bits.
#: The most chunks.
MAX_CHUNKS = 64
#: The most bytes of all chunks' sums.
CHUNK_BYTES = 1 << 20
#: The fewest rows in a chunk, and the fewest for each center.
CHUNK_ROWS, CHUNK_CENTER_ROWS = 4096, 64


class DenseUpdater(SumUpdater):
    """Sums of dense rows, each about an *anchor* near its cluster."""

    _centers: DenseCenters
    selecting_values = tuning.SELECTING_VALUES

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan | None = None) -> None:
        super().__init__(data, centers, plan)
        k, d = centers.values.shape
        n = data.n
        team = data.team
        chunks = min(CHUNK_BYTES // (8 * k * d), n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * k))
        chunks = max(1, min(MAX_CHUNKS, chunks))
        self._pending = np.empty(k, bool)
        self._update: BoundJob | None = None
        totals = aligned_zeros((chunks, k, round_up(d, HALF)), np.float64)
        self._form = DenseSums(
            totals, aligned_zeros((chunks, k, LEDGER), np.float64), self._anchors()
        )
        self.ledger = self._form.ledger[0] if chunks == 1 else np.zeros((k, LEDGER))
        # After the first pass, which moves every row, far fewer do.
        work = tuning.DENSE_MOVE(n, d)
        threads = team.threads_for(work / 4 if plan and plan.shape.passes > 1 else work)
        wanted = max(
            min(-(-(2 * threads - 1) // chunks) if chunks < threads else 1, k),
            -(-k // PART_CLUSTERS),
        )
        parts = 1 << (wanted - 1).bit_length()
        each = -(-n // (chunks * min(SEGMENT_ROWS, n // threads + 1)))
        self._moves = Moves(np.empty(2 * n, np.uint32), np.empty((chunks * each, parts), np.int32))
        rows = n // (chunks * each) + 1
        self._listing = Job(
            team,
            list_dense_moves,
            chunks * each,
            work=tuning.FIND_MOVES(n),
            scratch=lambda _: (np.empty(rows, np.int64),),
        )
        self._applying = Job(
            team,
            apply_dense_moves,
            chunks * parts,
            work=work,
            scratch=lambda _: (np.empty(2 * tuning.LISTED_MOVES, np.int64),),
            step=1,
            most=threads,
        )

    def _anchors(self) -> Array:
        return self._centers.export()

    def _bind_moves(self, labels: Array) -> BoundJob:
        jobs = [
            self._listing.bind(labels, self.counted, self._moves),
            self._applying.bind(self.data.rows, self._form, self._moves),
        ]
        if len(self._form.ledger) > 1:
            jobs.append(merge_ledgers.job(self._form.ledger, self.ledger))
        return in_turn(*jobs)

    def _each_center(self, kernel: kernel) -> Job:
        chunks, k, _ = self._form.totals.shape
        d = self.data.d
        return Job(
            self.data.team,
            kernel,
            k,
            work=tuning.DENSE_MEAN(k * d, chunks),
            scratch=lambda _: (np.empty(d),),
        )

    def _averaging(self, again: bool) -> BoundJob:
        centers = self._centers
        args = self._form, self.ledger, centers.form, self.report, self._pending, again
        means = self._each_center(dense_means).bind(*args)
        steps = add_steps.job(centers.travel, self.report[SHIFT], centers.clock)
        return in_turn(means, steps)

    def _update_job(self) -> BoundJob:
        if self._update is None:
            self._update = self._averaging(again=False)
        return self._update

    def _attend(self, attention: int) -> None:
        if attention:
            self._rebuild(self._pending)
            self._averaging(again=True).run()

    def _clear(self, clusters: Array) -> None:
        self._form.totals[:, clusters] = self._form.ledger[:, clusters] = 0
        self._anchor_on_rows(clusters, self.counted)

    def known_spread(self) -> float | None:
        if not self._knows_inertias or self.data.weights is not None:
            return None
        within = float(self.report[SCATTER].sum()) / self.data.n
        _, between = spread_of(self._centers.export().astype(np.float64), self.weights)
        return within + between

    @property
    def can_start_over(self) -> bool:
        return True

    def start_over(self, start: Array) -> None:
        self._centers.replace(start)
        self._form.totals[:] = 0
        self._form.ledger[:] = 0
        self._form.anchors[:] = self._centers.values
        self.counted[:] = -1

    def _anchor_on_rows(self, clusters: Array, labels: Array) -> None:
        """Anchor some clusters on their heaviest rows, so that copies of a row average to it."""
        rows = np.full(len(clusters), -1)
        find_heaviest(self.data.rows.weights, labels, rows)
        chosen = clusters & (rows >= 0)
        self._form.anchors[chosen] = self.data.take(rows[chosen])
