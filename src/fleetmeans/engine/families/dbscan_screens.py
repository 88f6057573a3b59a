"""DBSCAN's neighbors among rows of any width, found by the screens of K-Means' scans.

The rows serve as their own centers. A row's *mass* is its own weight and that of its neighbors,
which are at most `eps` away, and a row with the `needed` mass is a *core*. The passes are `masses`,
`components` and `attach_borders`, which are called once each, in that order.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import DenseScreen, new_packed_centers, packing_job
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import ORIGIN_SAMPLE, Dataset, screen_scale
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.families.density import Neighbors, connect, whole_weights
from fleetmeans.engine.families.metrics import PairMetric
from fleetmeans.engine.families.points import neighbors_together, suits_tree, widest_features
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.plan.seeding import tile_screen
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.families import dbscan as kernels
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array

#: The factor on a radius that keeps a pair right on it from being lost to the rounding of a bound.
MARGIN = 1 + 2.0**-20
#: A reach in the screens' units that is beyond every distance, and finite in float32.
_GREATEST_REACH = 2.0**90


class ScreenedNeighbors(Neighbors):
    """Runs the kernels' three passes. A subclass has all that depends on the layout.

    The rows of `data` are in the order that `arrange` has given them, and `order` is that order.
    """

    def __init__(
        self, data: Dataset, order: Array, metric: PairMetric, eps: float, needed: float
    ) -> None:
        n = data.n
        self._data = data
        self.rows = order
        # As int64, scaled alike, so that threads can add them up in any order.
        weights, whole_needed = whole_weights(data.weighted(np.ones(n)), needed)
        self.needed = whole_needed
        self._centers = data.space.centers(data.layout.matrix, screen_scale(data.reach))
        # `eps` as the kernels' squared or Manhattan distance, and as a bound on the Euclidean one.
        limit = metric.greatest_sum(eps, data)
        radius = metric.euclidean_radius(limit)
        self._search = kernels.Search(
            stage=kernels.WEIGH,
            norm=metric.norm,
            limit=limit,
            reach=min(radius * MARGIN * self._centers.scale, _GREATEST_REACH),
            needed=whole_needed,
            weights=weights,
            mass=weights.copy(),
            cluster=np.full(n, n),  # n for a non-core; a core gets 0, and later its cluster
            joined=np.full(n, n),  # the lowest cluster that a non-core touches; 0 ends its search
        )
        self._job, self._index = self._prepare(self._centers, radius)

    @staticmethod
    @abstractmethod
    def tree_is_faster(data: Dataset) -> bool:
        """Tell whether a tree of points should search these rows, and not this class."""

    @staticmethod
    @abstractmethod
    def arrange(data: Dataset, matrix: Matrix, rows: Array) -> tuple[Matrix, Array]:
        """Return `matrix[rows[order]]` and `order`, for an order that is fast to search.

        `rows` is rising. `data` gives the metric and the threads.
        """

    @staticmethod
    @abstractmethod
    def side_by_side(matrices: list[Matrix]) -> Matrix:
        """Return one matrix with the columns of several."""

    @abstractmethod
    def _prepare(self, centers: Any, radius: float) -> tuple[Job, Any]:
        """Lay out the rows, which `centers` holds, for a search within a Euclidean radius.

        Returns the job of a pass, and the kernel's argument that follows the centers.
        """

    def _new_scratch(self, listed_blocks: int) -> kernels.Scratch:
        """Return a thread's union-find forest of the rows, d zeros, and room to list blocks."""
        near = aligned_empty(listed_blocks, np.int64)
        zeros = aligned_zeros(self._data.d, np.float64)
        return kernels.Scratch(np.arange(self._data.n), zeros, near)

    def _run(self, stage: int) -> None:
        """Run the pass WEIGH, LINK or ATTACH. `form` is the centers as kernels take them."""
        search = self._search._replace(stage=stage)
        self._job.run(self._data.rows, self._centers.form, self._index, search)

    def masses(self) -> Array:
        """Return each row's mass in whole weights. A sum may stop once it has reached `needed`."""
        self._run(kernels.WEIGH)
        return self._search.mass

    def components(self, core: Array) -> Array:
        """Return a number for each row, which cores share if neighboring cores connect them."""
        n = self._data.n
        self._search.cluster[core] = 0
        self._run(kernels.LINK)
        # Each thread has linked some of the cores, in a forest of its own.
        parents = np.concatenate([scratch.parent for scratch, _ in self._job.scratch])
        return connect(n, np.arange(len(parents)) % n, parents)

    def attach_borders(self, core: Array, labels: Array) -> Array:
        """Return the labels, with each non-core's lowered to the least of a neighboring core.

        `labels` has each core's cluster, and n for the other rows.
        """
        if not core.any():
            return labels
        search = self._search
        search.cluster[:] = labels
        settled = core
        # Only if all rows have weight does an unchanged mass show that a row has no neighbor.
        if self._data.members == self._data.n:
            has_no_neighbor = search.mass == search.weights
            settled = core | has_no_neighbor
        search.joined[settled] = 0
        self._run(kernels.ATTACH)
        return np.where(settled, labels, search.joined)


def _boxes(centers: DenseCenters) -> Array:
    """Return the low and the high corner of each block of rows, in the features that vary most.

    The shape is (2, those features, blocks rounded up to LANES).
    """
    points = widest_features(centers.values, centers.form.units)
    starts = np.arange(0, len(points), BLOCK_ROWS)
    boxes = np.zeros((2, points.shape[1], round_up(len(starts), LANES)))
    boxes[0, :, : len(starts)] = np.minimum.reduceat(points, starts).T
    boxes[1, :, : len(starts)] = np.maximum.reduceat(points, starts).T
    return boxes


def _screen_for(data: Dataset, radius: float) -> str:
    """Return the name of the dense screen to use: float64 if float32 cannot resolve the radius."""
    screen = tile_screen(data.d, left_out())  # int8 if that is usable and not ruled out, or float32
    if screen != "float32":
        return screen
    # The screen works about `data.origin`, a point amid the rows. FLOAT32_BLUR estimates the least
    # squared radius that it resolves, from a row's squared distance to that point.
    sample = data.take(np.arange(0, data.n, 1 + data.n // ORIGIN_SAMPLE)) - data.origin
    usual_square = np.median(np.square(sample).sum(axis=1))
    is_blurred = tuning.FLOAT32_BLUR(usual_square, data.d) > radius * radius
    return "float64" if is_blurred else screen


class DenseNeighbors(ScreenedNeighbors):
    """Near rows share a block, and only blocks whose boxes are near each other are screened."""

    @staticmethod
    def tree_is_faster(data: Dataset) -> bool:
        """Tell whether the rows have at most three features, and a metric other than cosine."""
        return not data.metric.scales_rows and suits_tree(data.n, data.d)

    @staticmethod
    def arrange(data: Dataset, matrix: Matrix, rows: Array) -> tuple[Matrix, Array]:
        order = neighbors_together(matrix, data.metric.units(matrix, data.team), rows)
        return matrix[rows[order]], order

    @staticmethod
    def side_by_side(matrices: list[Matrix]) -> Matrix:
        return np.hstack(matrices)

    def _prepare(self, centers: DenseCenters, radius: float) -> tuple[Job, kernels.DenseIndex]:
        """Return the job of a pass, and the rows packed as centers, with their blocks' boxes."""
        # The rows are their own n centers. A batch of `most_rows=1` is rounded up to one block.
        data = self._data
        screen = DenseScreen(data, data.n, _screen_for(data, radius), most_rows=1)

        def scratch(thread: int) -> tuple[Any, ...]:
            return self._new_scratch(screen.blocks + LANES), screen.own(thread)

        job = Job(data.team, kernels.search_dense, screen.blocks, work=screen.work, scratch=scratch)
        packed = new_packed_centers(data, data.n, centers.scale, screen.name)
        screens = [own_screen for _, own_screen in job.scratch]
        packing_job(data, data.n, screens).run(centers.form, centers.travel, packed)
        # The greatest squared distance between boxes with neighbors. `noise` is the reference's
        # own rounding error.
        box_limit = (radius * MARGIN + data.noise) ** 2
        return job, kernels.DenseIndex(packed, _boxes(centers), box_limit)


class SparseNeighbors(ScreenedNeighbors):
    """The rows' term table is an inverted index of them, so their order does not matter."""

    @staticmethod
    def tree_is_faster(data: Dataset) -> bool:
        return False

    @staticmethod
    def arrange(data: Dataset, matrix: Matrix, rows: Array) -> tuple[Matrix, Array]:
        are_all = len(rows) == matrix.shape[0]
        return matrix if are_all else matrix[rows], np.arange(len(rows))

    @staticmethod
    def side_by_side(matrices: list[Matrix]) -> Matrix:
        return sparse.hstack(matrices)

    def _prepare(self, centers: SparseCenters, radius: float) -> tuple[Job, Any]:
        """Return the job of a pass, and the screen's panels of squared lengths and errors."""
        data = self._data
        screen = TableScreen(data, centers)
        screen.loading(centers).run()  # fills `screen.panels`

        def scratch(_: int) -> tuple[Any, ...]:
            return self._new_scratch(0), screen.own()

        job = Job(data.team, kernels.search_sparse, data.n, work=screen.work, scratch=scratch)
        return job, screen.panels
