"""The updater: the part of a shard that turns labels into new centers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class Update(NamedTuple):
    """What an update did to each cluster. The next update may write over the arrays."""

    shifts: Array  # the squared distance that its center has moved
    inertias: Array  # of its rows to the old center
    scatters: Array  # of its rows to their own middle, which is their plain mean in K-Means
    #: The centers, if they could not all be written in place. The shard makes new parts for them.
    replacement: Matrix | None = None


class CompiledUpdate(NamedTuple):
    """An updater's two steps as jobs, which compiled code may run many times in a row."""

    move: BoundJob  # does `follow`, and counts the rows that moved
    update: BoundJob  # does `update_centers`, unless it needs attention
    ledger: Array  # a row for each cluster, with its count and weight among others. `move` keeps it
    report: Array  # a column for each cluster, with its shift and inertias. `update` writes it
    finish: Callable[[], Update]  # does what `update_centers` does, after its job has just been run


class Updater(ABC):
    """Moves some centers, in place, to the middles of their clusters.

    Rows of weight zero are in no cluster. Only the four abstract members must be written.
    """

    @property
    @abstractmethod
    def sizes(self) -> Array:
        """The number of rows of positive weight in each cluster."""

    @property
    @abstractmethod
    def weights(self) -> Array:
        """The weight of the rows in each cluster."""

    @abstractmethod
    def follow(self, labels: Array) -> int:
        """Put the rows in the clusters that `labels` names. Return how many moved."""

    @abstractmethod
    def update_centers(self) -> Update:
        """Move each center to the middle of its cluster. That of an empty one means nothing."""

    def compiled(self, labels: Array) -> CompiledUpdate | None:
        """Return the steps as jobs that read these labels, or None if they need Python."""
        return None

    def settle(self) -> bool:
        """Bring the centers into their final form. Return whether that may have moved them."""
        return False

    def known_spread(self) -> float | None:
        """Return the rows' mean squared distance from their mean, if the last update tells it."""
        return None

    def known_inertias(self, labels: Array) -> tuple[Array, Array] | None:
        """Return each cluster's inertia and size for final labels, or None if that needs a pass."""
        return None

    @property
    def can_start_over(self) -> bool:
        """Whether `start_over` makes this updater as good as a new one."""
        return False

    def start_over(self, start: Matrix) -> None:
        """Empty all clusters, and put the centers at another checked start."""
        raise NotImplementedError
