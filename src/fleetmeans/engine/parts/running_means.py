"""Mini-batch's centers: the running means of the batches that they have been given."""

from typing import Any, ClassVar, NamedTuple, Protocol

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array


class Labels(NamedTuple):
    """Some rows' nearest centers, and their inertia."""

    labels: Array
    inertia: float


class RunningMeans(Protocol):
    """Float64 centers. Each one, times its *mass*, is the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum.
    """

    #: Whether `take_over` copies the new batch into the rows of the old one.
    copies_batches: ClassVar[bool]
    #: Whether the scan is to estimate the rows' distances, since no pull `measures` them.
    needs_estimates: ClassVar[bool]
    #: (k,): each center's mass. Callers may change it between pulls.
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

    @property
    def is_worth_keeping(self) -> bool:
        """Whether a stream should keep these buffers for its next batch."""

    def release_batch(self) -> None:
        """Let go of a batch whose rows are the user's own, until `take_over`."""

    def take_over(self, batch: Dataset, start: Any, masses: Array) -> bool:
        """Go on with another batch, from the centers `start` and their `masses`, and return True.

        `start` is a matrix, or the start that `rounded` gave. If these buffers do not suit it or
        the batch, nothing changes and the result is False.
        """

    def pull(self, labels: Array) -> float:
        """Add the batch's rows, whose weights are positive, to the centers that the labels name.

        Returns their inertia to the centers from before if it `measures`, and else any number.
        """

    def pull_measuring(self, labels: Array, some: Array | None = None) -> tuple[Array, Array]:
        """Pull, and return for each center its rows' inertia before, and its squared shift.

        If `some` centers are flagged, both mean nothing for the others.
        """

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return the distances, as users see them, from a few rows to the centers in `some`.

        `some` has their numbers.
        """

    def export(self) -> Matrix:
        """Return the centers, in float64."""

    def rounded(self, dtype: Any) -> tuple[Any, Any]:
        """Return the centers in a type, and a start that has not been rounded to it.

        Dense centers are arrays, and `centers` is rounded with them. Sparse ones are `RunningSums`,
        which make a matrix on request. The start is None if the rounded centers serve as one.
        Neither changes with later pulls.
        """

    def label_by_rounded(self, data: Dataset, rounded: Any) -> Labels | None:
        """Return some rows' labels and inertia for the centers that the method `rounded` gave.

        Returns None if `centers` are those already, so that the caller can label by them.
        """
