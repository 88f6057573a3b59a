"""Sums of rows that lie in many places, each of which reports what its moves have changed.

Copies of the sums that get the same changes in the same order give the same centers, bit for bit.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.parts.updater import Updater
from fleetmeans.engine.plan.plans import Plan
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import INERTIA, SHIFT

#: What to add to the sums. Each layout has its own form of that, which can be pickled.
Changes = Any


class SharedSums(Updater):
    """One copy of the sums of all rows, which moves one copy of the `centers`.

    `data` is the rows that are here, with the range and any term counts of all. Without the other
    rows, it can neither build a sum anew nor measure an inertia.
    """

    #: (REPORT, k): what the last `move_centers` has done to each cluster.
    report: Array
    #: The centers before the last `move_centers`, or None if a copy would cost too much.
    earlier_centers: Array | None = None

    @abstractmethod
    def __init__(self, data: Dataset, centers: Any, plan: Plan) -> None:
        """Begin with empty sums."""

    @staticmethod
    @abstractmethod
    def term_counts_of(data: Dataset) -> Array:
        """Return how many of some rows have each term, or no counts if the sums need none."""

    @staticmethod
    @abstractmethod
    def bytes_for(k: int, d: int, term_counts: Array) -> float:
        """Return the memory for one copy of k centers and their sums, or infinity if too many."""

    @staticmethod
    @abstractmethod
    def joined(a: Changes, b: Changes, d: int) -> Changes:
        """Return the sum of two changes, for rows of d features."""

    @abstractmethod
    def changes(self, old: Array | None, new: Array) -> Changes:
        """Return what changes as the rows here go from the last call's `old` labels to `new` ones.

        In the first call `old` is None, since the rows were in no cluster.
        """

    @abstractmethod
    def add(self, changes: Changes) -> bool:
        """Add some changes to the sums. Return False if the sums are then of no use."""

    @abstractmethod
    def move_centers(self) -> bool:
        """Move the centers to the means, and return True.

        If a sum is empty, too inexact or without a direction, it moves none and returns False.
        """

    @property
    def shift(self) -> float:
        """The centers' summed squared shift in the last update."""
        return float(self.report[SHIFT].sum())

    @property
    def has_sure_inertia(self) -> bool:
        """Whether the subtraction that has given the last update's inertia left enough digits."""
        return True

    def inertia(self, scatter: float = np.nan) -> float:
        """Return the inertia to the centers before the last update.

        `scatter` is the inertia to the new centers, if that has been measured from the rows.
        """
        if np.isnan(scatter):
            return max(float(self.report[INERTIA].sum()), 0.0)
        return scatter + float(self.weights @ self.report[SHIFT])
