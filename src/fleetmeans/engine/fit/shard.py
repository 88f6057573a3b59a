"""A shard: some rows with their centers, and the parts that label and sum them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.assigner import Assigner, nearest_centers
from fleetmeans.engine.assign.scan import Pass
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer, check_centers, place
from fleetmeans.engine.distance.distances import cluster_inertias
from fleetmeans.engine.fit.lloyd import Iteration
from fleetmeans.engine.fit.tolerance import spread_of
from fleetmeans.engine.plans import Plan
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans.engine.update.means import new_updater
from fleetmeans.engine.update.refill import (
    Farthest,
    Labeling,
    Lender,
    Refilled,
    farthest_rows,
    fill_idle_centers,
    refill,
)
from fleetmeans.engine.update.updater import Updater
from fleetmeans_kernels.fit.lloyd import LOG, MOVED, NOT_BEGUN, UPDATED, run_ahead
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import (
    COUNT,
    INERTIA,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    SQUARE_LEFT,
    WEIGHT,
)

#: The sums tell an inertia that is at least this share of the squares that they have seen.
TRUSTED = 2.0**-6


#: The most iterations in one call of compiled code.
AHEAD = 1000


class Assigns(Protocol):
    """What a shard needs of its assigner. `Assigner` is the exact one."""

    labels: Array
    share: float

    def assign(self, centers: Centers) -> Array: ...


class Parts(NamedTuple):
    """What a shard is made of, besides the layout and the metric that its rows bring."""

    placer: Placer
    assigner: Callable[[Dataset, Plan], Assigns] = Assigner
    updater: Callable[[Dataset, Centers, Plan], Updater] = new_updater
    refill: Callable[[Lender], Refilled] = refill
    #: Whether it keeps its buffers after a run, for `start_over`.
    reused: bool = False


def label_rows(data: Dataset, matrix: Matrix) -> Labeling:
    """Return what the rows make of some centers."""
    centers = place(data, matrix, labeling=True)
    labels = nearest_centers(data, centers)
    return Labeling(matrix, labels, *cluster_inertias(data, centers, labels))


def _farthest_from(data: Dataset, result: Labeling, count: int) -> Farthest:
    assert result.labels is not None
    return farthest_rows(data, place(data, result.centers), result.labels, count)


def without_idle_centers(data: Dataset, result: Labeling) -> Labeling:
    """Return a result in which no cluster is empty while distinct rows remain."""
    label = functools.partial(label_rows, data)
    farthest = functools.partial(_farthest_from, data)
    return fill_idle_centers(result, label, farthest)


class Shard:
    """One run's state for the rows in this process. `Shards` and `Lender` describe the methods."""

    def __init__(self, data: Dataset, start: Matrix, parts: Parts) -> None:
        self.data = data
        self._parts = parts
        self.idle_inertia = data.idle_inertia
        #: The rows that are lent, and the clusters that they are lent to.
        self._loan: tuple[Farthest, Array] | None = None
        self._open(start)

    def _open(self, start: Matrix) -> None:
        self.centers, self.plan = self._parts.placer.place(self.data, start)
        self.assigner = self._parts.assigner(self.data, self.plan)
        self.updater = self._parts.updater(self.data, self.centers, self.plan)
        #: The labels from before the sums had to start over.
        self._earlier: Array | None = None
        #: Each cluster's inertia to its new center, if the sums of the last update tell it.
        self._settled: Array | None = None
        #: How far `run_ahead` has come with the next iteration.
        self._stage = NOT_BEGUN

    def start_over(self, start: Matrix) -> None:
        """Begin another run, in the same buffers if they suit it."""
        centers = self.centers
        assigner = self.assigner
        updater = self.updater
        checked = check_centers(self.data, start, centers.metric)
        if not (
            isinstance(centers, DenseCenters)
            and isinstance(assigner, Assigner)
            and isinstance(updater, DenseUpdater)
            and assigner.plan is self.plan
            and checked.scale == centers.scale
        ):
            return self._open(start)
        centers.replace(checked.matrix)
        assigner.forget()
        updater.start_over()
        self._loan = self._earlier = self._settled = None

    def run_ahead(self, most: int, ceiling: float) -> list[Iteration]:
        assigner = self.assigner
        updater = self.updater
        if (
            not isinstance(assigner, Assigner)
            or self._loan
            or self._earlier is not None
            or not most
            or not self.plan.allows("compiled_loop")
        ):
            return []
        assign = assigner.job(self.centers)
        log = np.empty((int(min(most, assigner.passes_left, AHEAD)), LOG))
        jobs = assign, updater.move_job(assigner.labels), updater.update_job()
        job = run_ahead.job(
            *jobs, updater.ledger, updater.report, assigner.few_moves, float(ceiling), log
        )
        job.run()
        done, self._stage, _ = job.counts
        rows = log[:done].tolist()
        pairs = self.data.n * self.centers.k
        idle = self.idle_inertia
        assigner.record(
            done, Pass(int(sum(row[0] for row in rows)), int(sum(row[1] for row in rows)), 0)
        )
        return [
            Iteration(max(inertia, 0.0) + idle, int(moved), shift, 1 - min(screened / pairs, 1.0))
            for screened, _, moved, shift, inertia in rows
        ]

    @property
    def sizes(self) -> Array:
        return self.updater.ledger[:, COUNT]

    @property
    def weights(self) -> Array:
        return self.updater.ledger[:, WEIGHT] if self._earlier is None else np.ones(self.centers.k)

    def assign(self) -> tuple[int, float]:
        if self._stage and isinstance(self.assigner, Assigner):
            labels = self.assigner.assign(self.centers, ran=True)
        else:
            labels = self.assigner.assign(self.centers)
        job = self.updater.move_job(labels)
        moved = job.counts[0] if self._stage >= MOVED else job.run()
        self._stage *= self._stage == UPDATED
        if isinstance(self.assigner, Assigner):
            self.assigner.note_moves(moved)
        if self._loan:
            lent, clusters = self._loan
            now = labels[lent.rows]
            moved += int(np.sum(now != lent.labels) - np.sum(now != clusters))
        if self._earlier is not None:
            moved = int(np.count_nonzero(labels != self._earlier))
        self._loan = self._earlier = self._settled = None
        return moved, 1 - self.assigner.share

    def farthest(self, count: int) -> Farthest:
        return farthest_rows(self.data, self.centers, self.assigner.labels, count)

    def lend(self, rows: Farthest, clusters: Array) -> None:
        self._loan, borrowed = (rows, clusters), self.assigner.labels.copy()
        borrowed[rows.rows] = clusters
        self.updater.follow(borrowed)

    def refill(self) -> Refilled:
        return self._parts.refill(self)

    def update_centers(self) -> tuple[float, float]:
        updater = self.updater
        ran = self._stage == UPDATED
        self._stage = NOT_BEGUN
        report, replacement = (
            updater.finish_update(updater.update_job().attention)
            if ran
            else updater.update_centers()
        )
        if replacement is not None:
            labels = self.assigner.labels
            self._open(replacement)
            self.assigner.labels[:] = self._earlier = labels
        shift, total = (
            report[[SHIFT, INERTIA]].cumsum(axis=1)[:, -1].tolist()
        )  # as `run_ahead` adds
        if self._loan:
            lent, clusters = self._loan
            errors = self.data.part(lent.rows).weighted(lent.distances.copy())
            total = np.delete(report[INERTIA], clusters).sum() + errors.sum()
        elif not self.data.metric.scales_rows and self.plan.allows("inertia_from_sums"):
            self._settled = report[SETTLED]
        return shift, max(float(total), 0.0)

    def spread(self) -> float | None:
        if (
            self._settled is None
            or self.data.weights is not None
            or self.data.layout.name != "dense"
        ):
            return None
        within = float(self.updater.report[SCATTER].sum()) / self.data.n
        return within + spread_of(self.centers.export().astype(np.float64), self.weights)[1]

    def export(self) -> Matrix:
        return self.centers.export()

    def finish(self, relabel: bool) -> Labeling:
        relabel |= self.updater.settle()
        if isinstance(self.assigner, Assigner):
            self.assigner.passes_left = math.inf  # no new plan pays for one more pass
        labels = self.assigner.assign(self.centers) if relabel else self.assigner.labels
        counted = self.updater.counted
        ledger = self.updater.ledger
        if self._parts.reused:
            labels = labels.copy()
        else:
            del self.updater, self.assigner  # makes room for the export
        totals = self._from_sums(labels, counted, ledger)
        totals = totals or cluster_inertias(self.data, self.centers, labels)
        return without_idle_centers(self.data, Labeling(self.centers.export(), labels, *totals))

    def _from_sums(
        self, labels: Array, counted: Array, ledger: Array
    ) -> tuple[Array, Array] | None:
        """Return `cluster_inertias` from the sums and the rows that moved since, if that is sure.

        The squares that have gone through the sums have left their rounding there.
        """
        if self._settled is None:
            return None
        rows = (labels != counted).nonzero()[0]
        data = self.data
        selecting = tuning.SELECTING_VALUES if len(rows) and data.layout.name == "dense" else 0
        if (len(labels) - 4 * len(rows)) * data.width <= selecting:
            return None
        totals = np.array([self._settled, ledger[:, COUNT]])
        if len(rows):
            totals -= cluster_inertias(moved := data.part(rows), self.centers, counted[rows])
            totals += cluster_inertias(moved, self.centers, labels[rows])
        passed = max(ledger[:, SQUARE].sum() + ledger[:, SQUARE_LEFT].sum(), self._settled.sum())
        sure = totals[0].sum() >= TRUSTED * passed and (totals[0] >= 0).all()
        return (totals[0], totals[1]) if sure else None
