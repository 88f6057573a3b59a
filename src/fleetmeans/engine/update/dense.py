"""The sums of dense rows, and the centers that follow from them."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, row_squares
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.distance.distances import all_distances, cluster_inertias
from fleetmeans.engine.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Call, InTurn, Job
from fleetmeans.engine.update.updater import Update, Updater
from fleetmeans_kernels.data.centers import add_steps
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel, run
from fleetmeans_kernels.update.dense import dense_means, pull_dense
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
from fleetmeans_kernels.update.ledger import LEDGER, SHIFT

# Chunks of rows have sums of their own. They fix the order of the additions, and so their bits.
#: The most chunks.
MAX_CHUNKS = 64
#: The most bytes of all chunks' sums.
CHUNK_BYTES = 1 << 20
#: The fewest rows in a chunk, and the fewest for each center.
CHUNK_ROWS, CHUNK_CENTER_ROWS = 4096, 64


class DenseUpdater(Updater):
    """Sums of dense rows, each about an *anchor* near its cluster."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan | None = None) -> None:
        super().__init__(data, centers)
        (k, d), n, team = centers.values.shape, data.n, data.team
        chunks = min(CHUNK_BYTES // (8 * k * d), n // max(CHUNK_ROWS, CHUNK_CENTER_ROWS * k))
        chunks = max(1, min(MAX_CHUNKS, chunks))
        self._centers, self._pending = centers, np.empty(k, bool)
        self._update: tuple[Job, InTurn] | None = None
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
        parts, each = (
            1 << (wanted - 1).bit_length(),
            -(-n // (chunks * min(SEGMENT_ROWS, n // threads + 1))),
        )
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

    def _bind_moves(self, labels: Array) -> Call:
        jobs = [
            self._listing.bind(labels, self.counted, self._moves),
            self._applying.bind(self.data.rows, self._form, self._moves),
        ]
        if len(self._form.ledger) > 1:
            jobs.append(merge_ledgers.job(self._form.ledger, self.ledger))
        return InTurn(*jobs)

    def _each_center(self, kernel: kernel) -> Job:
        (chunks, k, _), d = self._form.totals.shape, self.data.d
        return Job(
            self.data.team,
            kernel,
            k,
            work=tuning.DENSE_MEAN(k * d, chunks),
            scratch=lambda _: (np.empty(d),),
        )

    def _averaging(self, again: bool) -> tuple[Job, InTurn]:
        centers, job = self._centers, self._each_center(dense_means)
        args = self._form, self.ledger, centers.form, self.report, self._pending, again
        return job, InTurn(
            job.bind(*args), add_steps.job(centers.travel, self.report[SHIFT], centers.clock)
        )

    def update_job(self) -> Array:
        self._update = self._update or self._averaging(again=False)
        return self._update[1].words

    def finish_update(self, attention: int) -> Update:
        if attention:
            self._rebuild(self._pending)
            held = self._averaging(again=True)
            run(held[1].words)
        return Update(self.report)

    def _clear(self, clusters: Array) -> None:
        self._form.totals[:, clusters] = self._form.ledger[:, clusters] = 0
        self._anchor_on_rows(clusters, self.counted)

    def start_over(self) -> None:
        """Empty all sums, for centers that start elsewhere."""
        self._form.totals[:] = self._form.ledger[:] = 0
        self._form.anchors[:], self.counted[:] = self._centers.values, -1

    def _anchor_on_rows(self, clusters: Array, labels: Array) -> None:
        """Anchor some clusters on their heaviest rows, so that copies of a row average to it."""
        rows = np.full(len(clusters), -1)
        find_heaviest(self.data.rows.weights, labels, rows)
        chosen = clusters & (rows >= 0)
        self._form.anchors[chosen] = self.data.take(rows[chosen])


class DenseRunningMeans(DenseUpdater):
    """Mini-batch's centers: each is the anchor of its sum, which starts with the center's mass.

    `RunningMeans` describes the methods.
    """

    clearing_rows = 0.0

    def __init__(self, batch: Dataset, coming: Dataset, start: Matrix, masses: Array) -> None:
        start = start.export() if isinstance(start, Centers) else start
        centers: Any = Placer().place(coming, start.astype(np.float64, copy=False))[0]
        super().__init__(batch, centers)
        self.centers, self.masses, self._inertias = centers, masses, np.empty(centers.k)
        self._pulling = self._each_center(pull_dense)
        self._pulling.bind(
            self._form, self.ledger, centers.form, masses, self._inertias, centers.travel
        )

    def _anchors(self) -> Array:
        return self._centers.values

    @property
    def measures(self) -> bool:
        return bool(self.masses.all())

    def pull(self, labels: Array) -> float:
        self.counted[:], kept = -1, None
        if not self.masses.all():  # a center without a past starts from a row
            kept = self.centers.export() if self.centers.metric.scales_rows else None
            self._anchor_on_rows(self.masses == 0, labels)
        self.follow(labels)
        run(self._pulling.words)
        if kept is not None:  # its rows may have had no direction
            self.centers.values[self.masses == 0] = kept[self.masses == 0]
        return float(self._inertias.sum())

    def pull_measuring(self, labels: Array) -> tuple[Array, Array]:
        old = self.centers.values.copy()
        inertias = (
            self._inertias
            if self.measures
            else cluster_inertias(self.data, self.centers, labels)[0]
        )
        self.pull(labels)
        return inertias, row_squares(np.subtract(old, self.centers.values, out=old))

    def distances_to(self, data: Dataset, some: Array) -> Array:
        centers = self.centers
        return all_distances(
            data, DenseCenters(centers.values[some], centers.scale, centers.metric, data.team)
        )

    def settled(self, dtype: Any) -> tuple[Matrix, Centers, Matrix]:
        exact = self.centers.export()
        self.centers.replace(matrix := exact.astype(dtype, copy=False))
        return matrix, self.centers, exact
