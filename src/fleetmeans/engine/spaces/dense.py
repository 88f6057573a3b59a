"""The space of dense rows."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.cheapest import fill_cheapest_dense
from fleetmeans.engine.assign.nearest import dense_nearest
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import CheckedCenters, Placer
from fleetmeans.engine.distance.distances import dense_distances
from fleetmeans.engine.plan.dense import after_failure, flat_plan, plan_dense
from fleetmeans.engine.plan.plans import Plan, Shape
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.seed.dense import DenseSeeding
from fleetmeans.engine.spaces.screened import ScreenedSpace
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans.engine.update.dense_running import DenseRunningMeans
from fleetmeans.engine.update.dense_shared import SharedDenseSums
from fleetmeans_kernels.assign.cheapest import Cheapest
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


class DenseSpace(ScreenedSpace):
    """Rows in an array. Their centers are `DenseCenters`."""

    shared_sums = SharedDenseSums
    has_good_random_starts = True  # random rows mostly start a short run as well as k-means++
    has_neighbor_scan = True  # a row can be compared with only the centers near its own
    has_exact_estimates = True  # a scan's `estimates` are the squared reference distances

    def centers(self, matrix: Matrix, scale: float) -> DenseCenters:
        """Return an array as centers that share its memory, for screens at a `scale`."""
        return DenseCenters(matrix, scale, self.data.metric, self.data.team)

    def moving_centers(
        self, start: CheckedCenters, shape: Shape, placer: Placer
    ) -> tuple[DenseCenters, Plan]:
        """Return a copy of a start as centers that an updater can move, and their run's plan."""
        values = aligned_zeros(start.matrix.shape, start.matrix.dtype)
        values[:] = start.matrix
        return DenseCenters(values, start.scale, start.metric, self.data.team), self.plan(shape)

    def updater(self, centers: Any, plan: Plan) -> DenseUpdater:
        """Return what sums the rows by cluster, and moves `centers` to the means."""
        return DenseUpdater(self.data, centers, plan)

    def seeding(self, k: int, trials: int | None = None) -> DenseSeeding:
        """Return what picks k rows by k-means++, each the best of `trials` candidates."""
        return DenseSeeding(self.data, k, trials)

    def running_means(
        self, start: Any, masses: Array, is_stream: bool = False
    ) -> DenseRunningMeans:
        """Return mini-batch's centers at `start`, with these rows as their first batch.

        With `is_stream`, their buffers may be kept for the next call of `partial_fit`.
        """
        return DenseRunningMeans(self.data, start, masses, is_stream)

    def all_distances(self, centers: Any) -> Array:
        """Return the (n, k) distances, as users see them."""
        return dense_distances(self.data, centers)

    def nearest(self, centers: Any, m: int, like: Dataset | None = None) -> Nearest:
        """Return each row's m nearest centers with their squared distances, nearest first.

        The screen packs the centers about a point amid the rows `like`, or else amid these rows.
        """
        return dense_nearest(self.data, centers, m, like)

    def fill_cheapest(self, centers: Any, cheapest: Cheapest) -> None:
        """Write to `cheapest` each row's cheapest listed center, if that beats its present cost.

        A center costs its factor in `cheapest.share` times its squared distance.
        """
        fill_cheapest_dense(self.data, centers, cheapest)

    def plan(self, shape: Shape) -> Plan:
        """Return the plan for labeling the rows, in a job of this `shape`."""
        return plan_dense(shape, self.data.budget)

    def after_failure(self, failed: Plan) -> Plan:
        """Return the plan to go on with when a pass by the plan `failed` has given up."""
        return after_failure(failed)

    def serving_plan(self, centers: Centers) -> Plan:
        """Return the plan for one thread that labels up to `data.n` rows, call after call."""
        data = self.data
        plan = flat_plan(data.shape(centers.k), data.budget)
        if data.n <= LANES < centers.k and plan.allows("few_rows"):
            return plan._replace(scan="few_rows")
        return plan

    def spread(self) -> float:
        """Return the mean squared distance of the rows that have weight from their plain mean."""
        data = self.data
        if data.n * data.d > tuning.NUMPY_VALUES:
            return super().spread()
        # For so few values NumPy is quicker. Subtracting the first row keeps equal values exact.
        rows = data.positive().take(np.arange(data.members))
        columns = rows.T.astype(np.float64, order="C")
        return float((columns - columns[:, :1]).var(axis=1).sum())
