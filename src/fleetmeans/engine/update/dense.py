"""The sums of dense rows, and the centers that follow from them."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import spread_of
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job, in_turn
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.data.centers import add_steps
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.update.dense import DenseOutcome, dense_means
from fleetmeans_kernels.update.dense_sums import (
    MOVE_FIELDS,
    PART_CLUSTERS,
    SEGMENT_ROWS,
    VECTOR_FEATURES,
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
#: The fewest rows in a chunk.
CHUNK_ROWS = 4096
#: The fewest rows in a chunk for each center.
CHUNK_CENTER_ROWS = 64

#: How many times less work the later passes of a run are than the first, which moves every row.
LATER_PASS_SAVING = 4


def _count_chunks(n: int, d: int, k: int) -> int:
    """Return how many chunks n rows are cut into. The number of threads must play no part."""
    by_memory = CHUNK_BYTES // (8 * k * d)  # a float64 has 8 bytes
    by_rows = n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * k)
    return max(1, min(MAX_CHUNKS, by_memory, by_rows))


def _count_parts(k: int, chunks: int, threads: int) -> int:
    """Return how many parts the k clusters are cut into: a power of two.

    If there are too few chunks for the threads, the parts make about two tasks for each thread.
    """
    for_threads = -(-(2 * threads - 1) // chunks) if chunks < threads else 1
    fewest = -(-k // PART_CLUSTERS)  # a listed move has bits for only so many clusters in a part
    wanted = max(min(for_threads, k), fewest)
    return 1 << (wanted - 1).bit_length()


class DenseUpdater(SumUpdater):
    """Sums of dense rows, each about an *anchor* near its cluster.

    A first job lists the rows that move, by *segments*: ranges of rows within a chunk. A second
    adds them to the sums, with a task for each chunk and *part*: the clusters with equal j % parts.
    `counted` is the cluster that each row is summed in, or -1. `report` has what the last update
    did to each cluster: its center's squared SHIFT, and as SCATTER its inertia about its mean.
    """

    _centers: DenseCenters
    #: What it costs to select some rows, in values that could be read in that time.
    selecting_values = tuning.SELECTING_VALUES

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan | None = None) -> None:
        super().__init__(data, centers, plan)
        k, d = centers.values.shape
        n = data.n
        team = data.team
        chunks = _count_chunks(n, d, k)
        self._inexact = np.empty(k, bool)
        self._update: BoundJob | None = None
        self._sums = DenseSums(
            aligned_zeros((chunks, k, round_up(d, VECTOR_FEATURES)), np.float64),
            aligned_zeros((chunks, k, LEDGER), np.float64),
            self._anchors(),
        )
        self.ledger = self._sums.ledger[0] if chunks == 1 else np.zeros((k, LEDGER))
        work = tuning.DENSE_MOVE(n, d)
        has_later_passes = plan is not None and plan.shape.passes > 1
        threads = team.threads_for(work / LATER_PASS_SAVING if has_later_passes else work)
        parts = _count_parts(k, chunks, threads)
        most_rows = min(SEGMENT_ROWS, n // threads + 1)
        segments = chunks * -(-n // (chunks * most_rows))
        segment_rows = n // segments + 1
        # A row makes up to two moves: it leaves one cluster and joins another.
        self._moves = Moves(np.empty(2 * n, np.uint32), np.empty((segments, parts), np.int32))
        self._listing = Job(
            team,
            list_dense_moves,
            segments,
            work=tuning.FIND_MOVES(n),
            scratch=lambda _: (
                aligned_empty(segment_rows, np.int64),
                aligned_zeros(parts, np.int32),
            ),
        )
        self._applying = Job(
            team,
            apply_dense_moves,
            chunks * parts,
            work=work,
            scratch=lambda _: (np.empty((tuning.LISTED_MOVES, MOVE_FIELDS), np.int64),),
            step=1,
            most=threads,
        )

    def _anchors(self) -> Array:
        """Return the (k, d) array that the sums are taken about: a copy of the start."""
        return self._centers.export()

    def _bind_moves(self, labels: Array) -> BoundJob:
        """Return a new job that moves each row from its `counted` cluster to its label's."""
        jobs = [
            self._listing.bind(labels, self.counted, self._moves),
            self._applying.bind(self.data.rows, self._sums, self._moves),
        ]
        if len(self._sums.ledger) > 1:
            jobs.append(merge_ledgers.job(self._sums.ledger, self.ledger))
        return in_turn(*jobs)

    def _each_center(self, kernel: kernel) -> Job:
        """Return the unbound job of a kernel that claims clusters and needs (d,) scratch."""
        chunks, k, _ = self._sums.totals.shape
        d = self.data.d
        return Job(
            self.data.team,
            kernel,
            k,
            work=tuning.DENSE_MEAN(k * d, chunks),
            scratch=lambda _: (aligned_empty(d, np.float64),),
        )

    def _averaging(self, after_rebuild: bool) -> BoundJob:
        """Return the job that moves the centers to the means, and adds their steps to the travel.

        It leaves out the clusters whose sums have gathered too much rounding, flags them in
        `_inexact`, and then stops before the steps. With `after_rebuild` it moves only the flagged
        ones.
        """
        centers = self._centers
        outcome = DenseOutcome(self.report, self._inexact)
        job = self._each_center(dense_means)
        means = job.bind(self._sums, self.ledger, centers.form, outcome, after_rebuild)
        steps = add_steps.job(centers.travel, self.report[SHIFT], centers.clock)
        return in_turn(means, steps)

    def _update_job(self) -> BoundJob:
        """Return the job that moves the centers to the means. It is bound once."""
        if self._update is None:
            self._update = self._averaging(after_rebuild=False)
        return self._update

    def _attend(self, attention: int) -> None:
        """Sum anew the clusters that the update has left out, if any, and move their centers."""
        if attention:  # the number of clusters that were left out
            self._rebuild(self._inexact)
            self._averaging(after_rebuild=True).run()

    def _clear(self, clusters: Array) -> None:
        """Empty the sums of the flagged clusters, and anchor them on their heaviest rows."""
        self._sums.totals[:, clusters] = 0
        self._sums.ledger[:, clusters] = 0
        self._anchor_on_rows(clusters, self.counted)

    def known_spread(self) -> float | None:
        """Return the rows' mean squared distance from their mean, if the last update tells it.

        That is the spread within the clusters plus the spread between their centers. The result is
        None for weighted rows, and unless the report's inertias are in use and up to date.
        """
        if not self._knows_inertias or self.data.weights is not None:
            return None
        within = float(self.report[SCATTER].sum()) / self.data.n
        _, between = spread_of(self._centers.export().astype(np.float64), self.weights)
        return within + between

    @property
    def can_start_over(self) -> bool:
        """Whether `start_over` makes this updater as good as a new one, as it always does."""
        return True

    def start_over(self, start: Array) -> None:
        """Empty all clusters, and put the centers and the anchors at `start`, (k, d)."""
        self._centers.replace(start)
        self._sums.totals[:] = 0
        self._sums.ledger[:] = 0
        self._sums.anchors[:] = self._centers.values
        self.counted[:] = -1

    def _anchor_on_rows(self, clusters: Array, labels: Array) -> None:
        """Anchor the flagged clusters on their heaviest rows, so copies of a row average to it."""
        rows = np.full(len(clusters), -1)
        find_heaviest(self.data.rows.weights, labels, rows)
        chosen = clusters & (rows >= 0)
        self._sums.anchors[chosen] = self.data.take(rows[chosen])
