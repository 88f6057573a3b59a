"""The updater: the part of a shard that turns labels into new centers.

It keeps each cluster's sum up to date by the rows that move.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.distance.distances import cluster_inertias
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.update.ledger import (
    CANCELLED,
    INERTIA,
    REPORT,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    WEIGHT,
)


class Update(NamedTuple):
    """What replacing the centers with the means did."""

    report: Array  # (REPORT, k). The next update writes over it
    #: The centers, if the sums could not write them all in place and must start over with these.
    replacement: Matrix | None = None


class Updater(ABC):
    """The sums of some rows by cluster, made from `(data, centers, plan)`.

    Rows of weight zero are in none. Both steps are jobs, so that many iterations can run in one
    call.
    """

    #: (k, LEDGER): the clusters' counts and weights, and what measures their rounding.
    ledger: Array

    def __init__(self, data: Dataset, centers: Centers) -> None:
        self.data = data
        self.report = np.empty((REPORT, centers.k))
        #: The cluster that each row is summed in, or -1.
        self.counted = np.full(data.n, -1, np.int32)
        self._moving: tuple[Array, BoundJob] | None = None

    @abstractmethod
    def _bind_moves(self, labels: Array) -> BoundJob: ...

    def move_job(self, labels: Array) -> BoundJob:
        """Return the job that moves the rows to the clusters in `labels`, and counts them."""
        if self._moving is None or self._moving[0] is not labels:
            self._moving = labels, self._bind_moves(labels)
        return self._moving[1]

    @abstractmethod
    def update_job(self) -> BoundJob:
        """Return the job that replaces the centers with the means, unless it needs attention."""

    @abstractmethod
    def finish_update(self, attention: int) -> Update:
        """Do what that job has left undone, given its third count."""

    @abstractmethod
    def _clear(self, clusters: Array) -> None:
        """Empty the sums of the flagged clusters."""

    def follow(self, labels: Array) -> int:
        """Move the rows to the clusters that `labels` names. Return how many moved."""
        return self.move_job(labels).run()

    def update_centers(self) -> Update:
        """Replace the centers with the means. That of an empty cluster means nothing."""
        job = self.update_job()
        job.run()
        return self.finish_update(job.attention)

    def settle(self) -> bool:
        """Bring the centers into their final form. Return whether that may have moved them."""
        return False

    def _rebuild(self, clusters: Array) -> None:
        """Sum the flagged clusters anew."""
        labels = self.counted.copy()
        self._clear(clusters)
        self.counted[clusters[labels]] = -1
        self.follow(labels)

    def _remeasure(self, centers: Centers) -> None:
        """Measure from the rows the inertias that `report_sparse` has left in doubt."""
        report = self.report
        doubtful = report[SCATTER] < CANCELLED * self.ledger[:, SQUARE]
        if len(rows := np.flatnonzero(doubtful[self.counted])):
            scatters = cluster_inertias(self.data.part(rows), centers, self.counted[rows])[0]
            report[SCATTER, doubtful] = scatters[doubtful]
            report[INERTIA] = report[SCATTER] + self.ledger[:, WEIGHT] * report[SHIFT]
            report[SETTLED] = np.where(np.isnan(report[SETTLED]), np.nan, report[SCATTER])
