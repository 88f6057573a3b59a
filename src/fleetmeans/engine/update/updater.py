"""Each cluster's sum, kept up to date by the rows that move, and the means that follow from it."""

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

#: Moves that a thread lists at a time.
MOVES = 1024


class Update(NamedTuple):
    """What replacing the centers with the means did."""

    report: Array  # (REPORT, k)
    #: The centers, if the sums could not write them all in place and must start over with these.
    replacement: Matrix | None = None


class Updater(ABC):
    """The sums of one dataset's rows by cluster. Rows of weight zero are in none."""

    #: (k, LEDGER): the clusters' counts and weights, and what measures their rounding.
    ledger: Array

    def __init__(self, data: Dataset) -> None:
        self.data = data
        #: The cluster that each row is summed in.
        self.counted = np.full(data.n, -1, np.int32)
        self._moves = data.n  # as a forecast of the next work

    def follow(self, labels: Array) -> int:
        """Move the rows to the clusters that `labels` names. Return how many moved."""
        moves = self._move(labels)
        # After the first pass, which moves every row, far fewer do.
        self._moves = min(moves, self.data.n // 4)
        return moves

    def _rebuild(self, clusters: Array) -> None:
        labels, members = self.counted.copy(), np.flatnonzero(clusters[self.counted])
        self._clear(clusters, members)
        self.counted[members], moves, self._moves = -1, self._moves, len(members)
        self.follow(labels)
        self._moves = moves

    @abstractmethod
    def _move(self, labels: Array) -> int: ...

    @abstractmethod
    def _clear(self, clusters: Array, members: Array) -> None: ...

    def settle(self) -> bool:
        """Bring the centers into their final form. Return whether that may have moved them."""
        return False

    @abstractmethod
    def update_centers(self) -> Update:
        """Replace the centers with the means. That of an empty cluster means nothing."""


def remeasure(sums: Updater, centers: Centers, report: Array) -> None:
    """Put right the inertias that `report_sparse` has left in doubt, from the rows themselves."""
    doubtful = report[SCATTER] < CANCELLED * sums.ledger[:, SQUARE]
    if len(rows := np.flatnonzero(doubtful[sums.counted])):
        part = sums.data.select(rows, sums.data.weights_of(rows))
        scatters = cluster_inertias(part, centers, sums.counted[rows])
        report[SCATTER, doubtful] = scatters[doubtful]
        report[INERTIA] = report[SCATTER] + sums.ledger[:, WEIGHT] * report[SHIFT]
        report[SETTLED] = np.where(np.isnan(report[SETTLED]), np.nan, report[SCATTER])
