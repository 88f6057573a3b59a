"""The scan of rows with up to three features, in a spatial order."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.kdtree import Search, assign_kdtree
from fleetmeans_kernels.assign.kdtree_build import Leaves, build_kdtree
from fleetmeans_kernels.assign.kdtree_order import FEATURES, LEAF_ROWS, MAX_DEPTH, AtMean
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob

#: Where the centers that pad a vector are: beyond every true one, but with a finite square.
_NOWHERE = 2.0**48
#: The margin for the reference's noise and for underflow, as a multiple of one distance's.
_NOISE_FACTOR = 4


def _build(data: Dataset, centers: DenseCenters) -> Leaves:
    """Return the leaves of some trees, each over a thread's share of the rows.

    A leaf is up to `LEAF_ROWS` rows that lie close together. `columns` has their three features and
    their indices, leaf by leaf, `ranges` where each leaf starts and ends there, `balls` a middle
    and a radius for each, and `used` the number of leaves.
    """
    least, most = tuning.KDTREE_ROWS  # rows in a tree. It pays from KDTREE_CENTER_ROWS a center
    share = -(-data.n // data.team.size)
    tree_rows = min(max(share, least, tuning.KDTREE_CENTER_ROWS * centers.k), most, data.n)
    # A leaf has more than LEAF_ROWS / 4 rows, unless it is a whole tree.
    most_leaves = 4 * data.n // LEAF_ROWS + 1 + data.n // tree_rows
    leaves = Leaves(
        columns=aligned_zeros((QUAD, data.n), np.float32),
        ranges=np.empty((most_leaves, 2), np.int64),
        balls=np.empty((most_leaves, QUAD), np.float32),
        used=np.zeros(1, np.int64),
    )

    def scratch(_: int) -> tuple[Array, AtMean]:
        """Return room for one tree's rows, and the stack for splitting them at their means."""
        return np.empty((tree_rows, QUAD), np.float32), AtMean(np.empty(MAX_DEPTH, np.int64))

    job = Job(
        data.team,
        build_kdtree,
        data.n,
        work=tuning.BUILD_KDTREE(data.n),
        scratch=scratch,
        step=tree_rows,  # each claim becomes one tree
        most=-(-data.n // tree_rows),
    )
    job.run(data.rows, data.origin, centers.scale, leaves)
    return leaves


class KdTreeScan(Scan):
    """Each leaf of some k-d trees against the centers that come near it."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        self._leaves = _build(data, centers)
        slots = round_up(centers.k, LANES)
        noise = np.float32(_NOISE_FACTOR * data.screen_noise(centers.scale))
        # The labels that the scan has written, in the leaves' order. It writes only the changes.
        known = aligned_zeros(data.n, np.int32)
        known[:] = -1

        def scratch(_: int) -> tuple[Search]:
            """Return room for the centers, their squared distances to a leaf, and the near ones."""
            points = aligned_zeros((FEATURES, slots), np.float32)
            points[0, centers.k :] = _NOWHERE
            squares = aligned_zeros(slots, np.float32)
            near = aligned_empty(slots, np.int32)
            return (Search(data.origin, centers.scale, noise, known, points, squares, near),)

        count = int(self._leaves.used[0])
        work = tuning.KDTREE_SCAN(data.n, centers.k)
        self.job = Job(data.team, assign_kdtree, count, work=work, scratch=scratch)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the one job of a pass, which writes each row's nearest center into `labels`.

        The rows must be those that the scan was made for, and `labels` those of its last pass.
        """
        return [self.job.bind(data.rows, centers.form, labels, self._leaves)]
