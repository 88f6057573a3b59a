"""The space of sparse rows."""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.cheapest import fill_cheapest_sparse
from fleetmeans.engine.assign.nearest import sparse_nearest
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import SCALED_BITS, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import CheckedCenters, Placer, check_centers
from fleetmeans.engine.data.term_table import SparseCenters, center_counts
from fleetmeans.engine.data.two_centers import PairCenters, PairTable
from fleetmeans.engine.distance.distances import sparse_distances
from fleetmeans.engine.parts.space import SPREAD_MARGIN
from fleetmeans.engine.plan.plans import Plan, Shape
from fleetmeans.engine.plan.sparse import after_failure, plan_sparse
from fleetmeans.engine.seed.sparse import SparseSeeding
from fleetmeans.engine.spaces.screened import ScreenedSpace
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans.engine.update.sparse_running import SparseRunningMeans
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans.engine.update.two_centers import PairUpdater
from fleetmeans_kernels.assign.cheapest import Cheapest
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.jit import Array

#: Bytes that a split takes for each column.
PAIR_COLUMN_BYTES = 128


class SparseSpace(ScreenedSpace):
    """Rows in a CSR matrix. Their centers are `SparseCenters`, or `PairCenters` in a split."""

    labels_by_float16 = True

    def centers(self, matrix: Matrix, scale: float) -> SparseCenters:
        return SparseCenters(matrix, scale, self.data.metric, self.data.team)

    def _planned_centers(
        self, start: CheckedCenters, shape: Shape, room: Array | None = None
    ) -> tuple[SparseCenters, Plan]:
        """Return centers with the screen that the plan asks for, and that plan."""
        data = self.data
        fits = max(start.largest, data.reach) * start.scale <= 2.0 ** (SCALED_BITS + 1)
        plan = self.plan(shape._replace(float16_fits=fits))
        float16 = plan.screen == "float16"
        centers = SparseCenters(start.matrix, start.scale, start.metric, data.team, room, float16)
        centers.signed = start.signed
        centers.largest = data.reach
        return centers, plan

    def place_for_labeling(self, matrix: Matrix, served: bool = False) -> SparseCenters:
        checked = check_centers(self.data, matrix, self.data.metric, stay=True)
        shape = self.data.shape(matrix.shape[0])._replace(served=served)
        centers, _ = self._planned_centers(checked, shape)
        return centers

    def moving_centers(
        self, start: CheckedCenters, shape: Shape, placer: Placer
    ) -> tuple[Centers, Plan]:
        data = self.data
        if shape.splits:
            plan = self.plan(shape)
            if plan.scan == "two_centers":
                placer.pair_table = placer.pair_table or PairTable(data.layout, start.matrix.dtype)
                placer.pair_table.hold(start.matrix, start.scale)
                return PairCenters(placer.pair_table, data.team), plan
        # Each term gets room for a mean of any of the rows.
        room = np.maximum(data.term_counts, center_counts(start.matrix, data.team))
        centers, plan = self._planned_centers(start, shape, room)
        if plan.notes_terms:
            centers.note_changes()
        return centers, plan

    def updater(self, centers: Any, plan: Plan) -> SumUpdater:
        if plan.scan == "two_centers":
            return PairUpdater(self.data, centers, plan)
        return SparseUpdater(self.data, centers, plan)

    def seeding(self, k: int, trials: int | None = None) -> SparseSeeding:
        return SparseSeeding(self.data, k, trials)

    def running_means(
        self, start: Any, masses: Array, is_stream: bool = False
    ) -> SparseRunningMeans:
        return SparseRunningMeans(self.data, start, masses)

    def all_distances(self, centers: Any) -> Array:
        return sparse_distances(self.data, centers)

    def nearest(self, centers: Any, m: int, like: Dataset | None = None) -> Nearest:
        return sparse_nearest(self.data, centers, m)

    def fill_cheapest(self, centers: Any, cheapest: Cheapest) -> None:
        fill_cheapest_sparse(self.data, centers, cheapest)

    def plan(self, shape: Shape) -> Plan:
        return plan_sparse(shape, self.data.budget)

    def after_failure(self, failed: Plan) -> Plan:
        return after_failure(failed)

    def serving_plan(self, centers: Centers) -> Plan:
        return self.plan_pass(centers)

    def most_spread(self) -> float:
        data = self.data
        if data.metric.scales_rows:
            return super().most_spread()
        return SPREAD_MARGIN * float(data.layout.squares.sum()) / data.members

    def splits_at_once(self, rows: int) -> int:
        # A split is mostly serial, and takes a table of its own.
        tables = self.data.budget // (PAIR_COLUMN_BYTES * self.data.d)
        return max(min(self.data.team.size, tables), 1)
