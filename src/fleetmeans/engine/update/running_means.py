"""Mini-batch's centers: the running means of the batches that they have been given."""

from collections.abc import Callable
from typing import Any, Protocol

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.update.dense_running import DenseRunningMeans
from fleetmeans.engine.update.sparse_running import SparseRunningMeans
from fleetmeans_kernels.runtime.jit import Array


class RunningMeans(Protocol):
    """Float64 centers, each times its *mass* the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum. They are made
    from `(batch, start, masses)`. The start is a matrix, or what `settled` gave.
    """

    masses: Array

    @property
    def batch(self) -> Dataset:
        """The rows that the next pull adds."""

    @property
    def centers(self) -> Centers:
        """The centers. A pull may replace this object."""

    @property
    def measures(self) -> bool:
        """Whether the next `pull` will give the batch's inertia."""

    def take_over(self, batch: Dataset, start: Any, masses: Array) -> bool:
        """Go on from a start with another batch, if these buffers suit both. Tell if they do."""

    def pull(self, labels: Array) -> float:
        """Add the batch's rows, whose weights are positive, to the centers that the labels name.

        Returns their inertia to the centers from before, if it `measures`.
        """

    def pull_measuring(self, labels: Array, some: Array | None = None) -> tuple[Array, Array]:
        """Pull, and return for each center its rows' inertia before, and its squared shift.

        If `some` centers are flagged, both mean nothing for the others.
        """

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return `all_distances` from a few rows to some of the centers."""

    def export(self) -> Matrix:
        """Return the centers, in float64."""

    def settled(self, dtype: Any) -> tuple[Any, Any]:
        """Return the centers in a type, and a start that has not been rounded to it.

        Neither changes with later pulls.
        """


RUNNING_MEANS: dict[str, Callable[..., RunningMeans]] = {
    "dense": DenseRunningMeans,
    "csr": SparseRunningMeans,
}
