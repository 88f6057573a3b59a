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
from fleetmeans_kernels.update.ledger import (
    CANCELLED,
    INERTIA,
    SCATTER,
    SETTLED,
    SHIFT,
    SQUARE,
    WEIGHT,
)


class Update(NamedTuple):
    """What replacing the centers with the means did."""

    report: Array  # (REPORT, k)
    #: The centers, if the sums could not write them all in place and must start over with these.
    replacement: Matrix | None = None


class Updater(ABC):
    """The sums of some rows by cluster, made from `(data, centers, plan)`.

    Rows of weight zero are in none.
    """

    #: (k, LEDGER): the clusters' counts and weights, and what measures their rounding.
    ledger: Array

    def __init__(self, data: Dataset) -> None:
        self.data = data
        #: The cluster that each row is summed in, or -1.
        self.counted = np.full(data.n, -1, np.int32)
        self._expected_moves = data.n

    def follow(self, labels: Array) -> int:
        """Move the rows to the clusters that `labels` names. Return how many moved."""
        moves = self._move(labels, self._expected_moves)
        # After the first pass, which moves every row, far fewer do.
        self._expected_moves = min(moves, self.data.n // 4)
        return moves

    def _rebuild(self, clusters: Array) -> None:
        """Sum the flagged clusters anew."""
        labels, members = self.counted.copy(), clusters[self.counted]
        self._clear(clusters, members)
        self.counted[members] = -1
        self._move(labels, int(np.count_nonzero(members)))

    @abstractmethod
    def _move(self, labels: Array, expected: int) -> int: ...

    @abstractmethod
    def _clear(self, clusters: Array, members: Array) -> None:
        """Empty the sums of some clusters, given flags for them and for their rows."""

    def settle(self) -> bool:
        """Bring the centers into their final form. Return whether that may have moved them."""
        return False

    @abstractmethod
    def update_centers(self) -> Update:
        """Replace the centers with the means. That of an empty cluster means nothing."""

    def _remeasure(self, centers: Centers, report: Array) -> None:
        """Measure from the rows the inertias that `report_sparse` has left in doubt."""
        doubtful = report[SCATTER] < CANCELLED * self.ledger[:, SQUARE]
        if len(rows := np.flatnonzero(doubtful[self.counted])):
            scatters = cluster_inertias(self.data.part(rows), centers, self.counted[rows])[0]
            report[SCATTER, doubtful] = scatters[doubtful]
            report[INERTIA] = report[SCATTER] + self.ledger[:, WEIGHT] * report[SHIFT]
            report[SETTLED] = np.where(np.isnan(report[SETTLED]), np.nan, report[SCATTER])
