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
from fleetmeans.engine.update.sparse_shared import SharedSparseSums
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans.engine.update.two_centers import PairUpdater
from fleetmeans_kernels.assign.cheapest import Cheapest
from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime.jit import Array

#: Bytes for each column that a *split* takes, which is a run with two centers in bisecting.
PAIR_COLUMN_BYTES = 128


class SparseSpace(ScreenedSpace):
    """Rows in a CSR matrix. Their centers are `SparseCenters`, or `PairCenters` in a split."""

    labels_by_float16 = True  # centers that are placed for labeling may have only a float16 screen
    shared_sums = SharedSparseSums

    def centers(self, matrix: Matrix, scale: float) -> SparseCenters:
        """Return a CSR matrix as a term table, with a float32 screen at a `scale`."""
        return SparseCenters(matrix, scale, self.data.metric, self.data.team)

    def _planned_centers(
        self, start: CheckedCenters, shape: Shape, room: Array | None = None
    ) -> tuple[SparseCenters, Plan]:
        """Return centers with the screen that the plan asks for, and that plan.

        Term t gets cells for `room[t]` centers or, without `room`, for those that have it now.
        """
        data = self.data
        # The scale brings values to about 2^SCALED_BITS. A float16 screen can take twice that.
        fits = max(start.largest, data.reach) * start.scale <= 2.0 ** (SCALED_BITS + 1)
        plan = self.plan(shape._replace(float16_fits=fits))
        float16 = plan.screen == "float16"
        centers = SparseCenters(start.matrix, start.scale, start.metric, data.team, room, float16)
        centers.signed = start.signed  # whether a value is negative
        centers.largest = data.reach  # by which an export keeps means of one huge value exact
        return centers, plan

    def place_for_labeling(self, matrix: Matrix, served: bool = False) -> SparseCenters:
        """Check a matrix, and return it as fixed centers, with a float16 screen if that pays.

        `served` says that they are laid out once for many calls.
        """
        checked = check_centers(self.data, matrix, self.data.metric, stay=True)
        shape = self.data.shape(matrix.shape[0])._replace(served=served)
        centers, _ = self._planned_centers(checked, shape)
        return centers

    def moving_centers(
        self, start: CheckedCenters, shape: Shape, placer: Placer
    ) -> tuple[Centers, Plan]:
        """Return a start as centers that an updater can move, and the plan for their run.

        If `shape.splits`, they may lie in a table for two, which `placer` keeps for the next split.
        """
        data = self.data
        if shape.splits:
            plan = self.plan(shape)
            if plan.scan == "two_centers":
                placer.pair_table = placer.pair_table or PairTable(data.layout, start.matrix.dtype)
                placer.pair_table.hold(start.matrix, start.scale)
                return PairCenters(placer.pair_table, data.team), plan
        # Each term gets a cell for each row that has it, or for each center of the start if more.
        room = np.maximum(data.term_counts, center_counts(start.matrix, data.team))
        centers, plan = self._planned_centers(start, shape, room)
        if plan.notes_terms:
            centers.note_changes()  # each update is to leave notes, for the bounds
        return centers, plan

    def updater(self, centers: Any, plan: Plan) -> SumUpdater:
        """Return what sums the rows by cluster, and moves `centers` to the means."""
        if plan.scan == "two_centers":
            return PairUpdater(self.data, centers, plan)
        return SparseUpdater(self.data, centers, plan)

    def seeding(self, k: int, trials: int | None = None) -> SparseSeeding:
        """Return what picks k rows by k-means++, each the best of `trials` candidates."""
        return SparseSeeding(self.data, k, trials)

    def running_means(
        self, start: Any, masses: Array, is_stream: bool = False
    ) -> SparseRunningMeans:
        """Return mini-batch's centers at `start`, with these rows as their first batch.

        They always suit a stream, so `is_stream` is not used.
        """
        return SparseRunningMeans(self.data, start, masses)

    def all_distances(self, centers: Any) -> Array:
        """Return the (n, k) distances, as users see them."""
        return sparse_distances(self.data, centers)

    def nearest(self, centers: Any, m: int, like: Dataset | None = None) -> Nearest:
        """Return each row's m nearest centers and squared distances. Only dense rows use `like`."""
        return sparse_nearest(self.data, centers, m)

    def fill_cheapest(self, centers: Any, cheapest: Cheapest) -> None:
        """Write to `cheapest` each row's cheapest listed center, if that beats its present cost.

        A center costs its factor in `cheapest.share` times its squared distance.
        """
        fill_cheapest_sparse(self.data, centers, cheapest)

    def plan(self, shape: Shape) -> Plan:
        """Return the plan for labeling the rows, in a job of this `shape`."""
        return plan_sparse(shape, self.data.budget)

    def after_failure(self, failed: Plan) -> Plan:
        """Return the plan to go on with, without the screen of the plan that has `failed`."""
        return after_failure(failed)

    def serving_plan(self, centers: Centers) -> Plan:
        """Return the plan for many small calls, which is that for any pass with these centers."""
        return self.plan_pass(centers)

    def most_spread(self) -> float:
        """Return an upper limit on the rows' mean squared distance from their mean.

        It is their summed squared length over the number that have weight, or one under the cosine
        metric (`scales_rows`), times a margin for rounding.
        """
        data = self.data
        if data.metric.scales_rows:
            return super().most_spread()
        return SPREAD_MARGIN * float(data.layout.squares.sum()) / data.members

    def splits_at_once(self) -> int:
        """Return how many large leaves bisecting should split at the same time."""
        # A split is mostly serial, and takes a table of its own.
        tables = self.data.budget // (PAIR_COLUMN_BYTES * self.data.d)
        return max(min(self.data.team.size, tables), 1)
