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
    """Float64 centers, each times its *mass* the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum.
    """

    #: Whether `take_over` copies the new batch into the rows of the old one.
    copies_batches: ClassVar[bool]
    #: Whether the scan is to estimate the rows' distances, since no pull `measures` them.
    needs_estimates: ClassVar[bool]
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

    def rounded(self, dtype: Any) -> tuple[Any, Any]:
        """Return the centers in a type, and a start that has not been rounded to it.

        The start is None if the centers serve as one. Neither changes with later pulls.
        """

    def label_by_rounded(self, data: Dataset, rounded: Any) -> Labels | None:
        """Return some rows' labels for the `rounded` centers, or None if `centers` are those."""
