"""Mini-batch's centers for dense rows."""

from typing import Any, ClassVar

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, row_squares
from fleetmeans.engine.data.placing import Placer, suits_scale
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans.engine.update.running_sums import means_of
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import Pull, pull_dense

#: Buffers serve a batch with at least this share of their rows.
LEAST_FILLING = 1 / 8


class DenseRunningMeans(DenseUpdater):
    """Running means of dense rows. Each center is the anchor about which its batch rows are summed.

    `take_over` copies a new batch into this object's own copy of the first one, so that the jobs
    stay bound to the same arrays. `start` is a matrix of centers or a sparse stream's
    `RunningSums`, and `masses`, (k,), is updated in place. The base class keeps the `_sums`, the
    `ledger`, and in `counted` the cluster that each row is summed in, or -1.
    """

    #: Whether `take_over` copies the new batch into the rows of the old one.
    copies_batches: ClassVar[bool] = True
    #: Whether the scan must estimate the rows' distances, since no pull measures them.
    needs_estimates: ClassVar[bool] = False

    def __init__(self, batch: Dataset, start: Any, masses: Array, is_stream: bool) -> None:
        #: Whether a stream should keep these buffers for its next batch.
        self.is_worth_keeping = is_stream and batch.n * batch.d <= tuning.KEPT_BATCH_VALUES
        if self.is_worth_keeping:  # a copy, lest the user's rows be kept alive or written to
            batch = batch.part(np.arange(batch.n)).gathered(always=True)
        centers: Any
        centers, _ = Placer().place(batch, means_of(start))
        super().__init__(batch, centers)
        self.centers = centers
        self.masses = masses
        self._first = batch
        self._inertias = np.empty(centers.k)
        self._labels = np.empty(batch.n, np.int32)
        pull = Pull(masses, self._inertias, centers.travel)
        job = self._each_center(pull_dense)
        self._pulling = job.bind(self._sums, self.ledger, centers.form, pull)

    def _anchors(self) -> Array:
        """Return the centers' own array, so that the sums are always taken about the centers."""
        return self._centers.values

    @property
    def batch(self) -> Dataset:
        """The rows that the next pull adds."""
        return self.data

    @property
    def measures(self) -> bool:
        """Whether the next `pull` will give the batch's inertia: if every center has mass."""
        return bool(self.masses.all())

    def _suits(self, batch: Dataset, start: Any) -> bool:
        """Tell whether the buffers of the first batch can serve another batch and start."""
        first = self._first
        has_one_chunk = len(self._sums.totals) == 1  # else the size would decide the sums' order
        has_room = batch.n == first.n or (
            has_one_chunk and LEAST_FILLING * first.n < batch.n < first.n
        )
        return (
            has_room
            and batch.space_type is first.space_type
            and start.shape == self.centers.values.shape
            and isinstance(start, np.ndarray)
            and batch.rows.values.dtype == first.rows.values.dtype
            and batch.metric is first.metric
            and batch.team.asked == first.team.asked
            and suits_scale(self.centers, batch)
        )

    def release_batch(self) -> None:
        """Do nothing: an object that is kept holds a copy of the rows, and not the user's own."""
        pass

    def take_over(self, batch: Dataset, start: Any, masses: Array) -> bool:
        """Go on from `start` and `masses` with another batch, if the buffers suit. Tell if so."""
        if not self._suits(batch, start):
            return False
        first = self._first
        picks = batch.rows.subset if batch.rows.subset.size else slice(None)
        first.rows.values[: batch.n] = batch.rows.values[picks]
        if batch.metric.scales_rows:
            first.rows.units[: batch.n] = batch.rows.units[picks]
        earlier = self.data
        if batch.n == first.n and batch.weights is None and first.weights is None:
            self.data = first
        else:
            weights = None if batch.weights is None else batch.weights.copy()
            self.data = first.select(np.arange(batch.n), weights)
        if self.data is not earlier:
            self._moving = None  # the job that moves rows is bound to the earlier ones
        self.centers.replace(start)
        self.masses[:] = masses
        return True

    def pull(self, labels: Array) -> float:
        """Add the batch's rows to the centers that `labels` names, and update the masses.

        Returns the rows' inertia to the centers from before, which is right only if `measures` was
        true. Under the cosine metric (`scales_rows`), a center whose sum has no direction gets mass
        zero.
        """
        kept = None
        if not self.masses.all():  # a center without mass starts from one of its rows
            kept = self.centers.export() if self.centers.metric.scales_rows else None
            self._anchor_on_rows(self.masses == 0, labels)
        self.counted[:] = -1
        self._labels[: len(labels)] = labels
        self._labels[len(labels) :] = -1  # equal to `counted`, so these rows join no sum
        self.follow(self._labels)  # sums the rows by cluster
        self._pulling.run()
        if kept is not None:  # a center whose rows had no direction goes back
            self.centers.values[self.masses == 0] = kept[self.masses == 0]
        return float(self._inertias.sum())

    def pull_measuring(self, labels: Array, some: Array | None = None) -> tuple[Array, Array]:
        """Pull, and return for each center its rows' inertia before, and its squared shift.

        All centers are measured, whichever are flagged in `some`.
        """
        old = self.centers.values.copy()
        inertias = self._inertias
        if not self.measures:
            inertias, _ = self.data.space.cluster_inertias(self.centers, labels)
        self.pull(labels)
        return inertias, row_squares(np.subtract(old, self.centers.values, out=old))

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return the distances, not squared, from the rows of `data` to the centers `some`."""
        centers = self.centers
        return data.space.all_distances(
            DenseCenters(centers.values[some], centers.scale, centers.metric, data.team)
        )

    def export(self) -> Matrix:
        """Return a copy of the centers, in float64."""
        return self.centers.export()

    def rounded(self, dtype: Any) -> tuple[Matrix, Matrix | None]:
        """Return the centers rounded to `dtype`, and the float64 ones from before.

        The second is None if `dtype` is float64. The centers in the buffers are rounded too.
        """
        exact = self.centers.export()
        if exact.dtype == dtype:
            return exact, None
        rounded = exact.astype(dtype)
        self.centers.replace(rounded)
        return rounded, exact

    def label_by_rounded(self, data: Dataset, rounded: Matrix) -> None:
        """Return None, which tells the caller to label `data` itself, by `self.centers`.

        The method `rounded` has rounded those in place. Sparse running means keep theirs unrounded,
        so their version of this method returns the labels and the inertia.
        """
        return None
