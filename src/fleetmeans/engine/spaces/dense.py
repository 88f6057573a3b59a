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
from fleetmeans_kernels.assign.cheapest import Cheapest
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


class DenseSpace(ScreenedSpace):
    """Rows in an array. Their centers are `DenseCenters`."""

    has_good_random_starts = True
    has_neighbor_scan = True
    has_exact_estimates = True

    def centers(self, matrix: Matrix, scale: float) -> DenseCenters:
        return DenseCenters(matrix, scale, self.data.metric, self.data.team)

    def moving_centers(
        self, start: CheckedCenters, shape: Shape, placer: Placer
    ) -> tuple[DenseCenters, Plan]:
        values = aligned_zeros(start.matrix.shape, start.matrix.dtype)
        values[:] = start.matrix
        return DenseCenters(values, start.scale, start.metric, self.data.team), self.plan(shape)

    def updater(self, centers: Any, plan: Plan) -> DenseUpdater:
        return DenseUpdater(self.data, centers, plan)

    def seeding(self, k: int, trials: int | None = None) -> DenseSeeding:
        return DenseSeeding(self.data, k, trials)

    def running_means(
        self, start: Any, masses: Array, is_stream: bool = False
    ) -> DenseRunningMeans:
        return DenseRunningMeans(self.data, start, masses, is_stream)

    def all_distances(self, centers: Any) -> Array:
        return dense_distances(self.data, centers)

    def nearest(self, centers: Any, m: int, like: Dataset | None = None) -> Nearest:
        return dense_nearest(self.data, centers, m, like)

    def fill_cheapest(self, centers: Any, cheapest: Cheapest) -> None:
        fill_cheapest_dense(self.data, centers, cheapest)

    def plan(self, shape: Shape) -> Plan:
        return plan_dense(shape, self.data.budget)

    def after_failure(self, failed: Plan) -> Plan:
        return after_failure(failed)

    def serving_plan(self, centers: Centers) -> Plan:
        data = self.data
        plan = flat_plan(data.shape(centers.k), data.budget)
        if data.n <= LANES < centers.k and plan.allows("few_rows"):
            return plan._replace(scan="few_rows")
        return plan

    def spread(self) -> float:
        data = self.data
        if data.n * data.d > tuning.NUMPY_VALUES:
            return super().spread()
        rows = data.positive().take(np.arange(data.members))
        columns = rows.T.astype(np.float64, order="C")
        return float((columns - columns[:, :1]).var(axis=1).sum())

    def splits_at_once(self, rows: int) -> int:
        threads_each = 1 + int(rows * self.data.width / tuning.SPLIT_THREAD_VALUES)
        return max(self.data.team.size // threads_each, 1)
