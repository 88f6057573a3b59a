"""The scan of rows with up to three features, in a spatial order."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.kdtree import Search, assign_kdtree
from fleetmeans_kernels.assign.kdtree_build import (
    FEATURES,
    LEAF_ROWS,
    MAX_DEPTH,
    Leaves,
    build_kdtree,
)
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob

#: Where the centers that pad a vector are: beyond every true one, but with a finite square.
_NOWHERE = 2.0**48


def _build(data: Dataset, centers: DenseCenters) -> Leaves:
    """Return the leaves of some trees, each over a thread's share of the rows."""
    least, most = tuning.KDTREE_ROWS
    share = -(-data.n // data.team.size)
    tree = min(max(share, least, tuning.KDTREE_CENTER_ROWS * centers.k), most, data.n)
    room = 4 * data.n // LEAF_ROWS + 1 + data.n // tree
    leaves = Leaves(
        columns=aligned_zeros((QUAD, data.n), np.float32),
        ranges=np.empty((room, 2), np.int64),
        balls=np.empty((room, QUAD), np.float32),
        used=np.zeros(1, np.int64),
    )
    data.team.run(
        build_kdtree,
        data.n,
        *(data.rows, data.origin, centers.scale, leaves),
        work=tuning.BUILD_KDTREE(data.n),
        scratch=lambda _: (np.empty((tree, QUAD), np.float32), np.empty(MAX_DEPTH, np.int64)),
        step=tree,
        most=-(-data.n // tree),
    )
    return leaves


class KdTreeScan(Scan):
    """Each leaf of some k-d trees against the centers that come near it."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        self._leaves = _build(data, centers)
        slots = round_up(centers.k, LANES)
        known = aligned_zeros(data.n, np.int32)
        noise = 4 * (TINY + data.noise * centers.scale)
        known[:] = -1

        def scratch(_: int) -> tuple[Search]:
            points = aligned_zeros((FEATURES, slots), np.float32)
            points[0, centers.k :] = _NOWHERE
            own = points, aligned_zeros(slots, np.float32), np.empty(slots, np.int32)
            return (Search(data.origin, centers.scale, np.float32(noise), known, *own),)

        count = int(self._leaves.used[0])
        work = tuning.KDTREE_SCAN(data.n, centers.k)
        self.job = Job(data.team, assign_kdtree, count, work=work, scratch=scratch)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        return [self.job.bind(data.rows, centers.form, labels, self._leaves)]
