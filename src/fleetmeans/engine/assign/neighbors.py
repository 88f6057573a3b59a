"""An inexact assigner for training, which compares a row only with the centers near its own."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.flat import FlatScan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.plan.dense import flat_plan
from fleetmeans.engine.plan.dense_costs import FLOATS
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.assign.dense.selection import Neighborhoods
from fleetmeans_kernels.data.groups import sort_by_cluster
from fleetmeans_kernels.runtime.jit import Array


class NeighborAssigner(Assigner):
    """In each pass, a row with the label j gets the nearest of the centers `neighbors[j]`.

    `neighbors` is (k, m) int32, and `labels` are those before the first pass. Of `plan`, only the
    shape is used.
    """

    def __init__(self, labels: Array, neighbors: Array, data: Dataset, plan: Plan) -> None:
        self.data = data
        self.labels = aligned_empty(data.n, np.int32)
        #: The share of all n * k distances that a pass looks at.
        self.share = neighbors.shape[1] / len(neighbors)
        self.labels[:] = labels
        #: Scratch for sorting: where each cluster's rows end.
        self._ends = np.empty(len(neighbors), np.int64)
        #: The rows' indices cluster by cluster, their labels in that order, and `neighbors`.
        self._near = Neighborhoods(
            np.empty(data.n, np.int64), np.empty(data.n, np.int32), neighbors
        )
        self._shape = plan.shape._replace(k=neighbors.shape[1])
        self._without = frozenset[str]()  # the screens that have given up
        self._scan: FlatScan | None = None

    def _new_scan(self, centers: DenseCenters) -> FlatScan:
        """Return a flat scan over the neighborhoods, with the best screen that has not failed."""
        plan = flat_plan(self._shape, self.data.budget, self._without)
        # The rechecks for each row beyond which the scan gives up. A float screen never does.
        tolerated = math.inf if plan.screen in FLOATS else tuning.NEIGHBOR_RECHECKS
        return FlatScan(self.data, centers, plan._replace(tolerated_rechecks=tolerated), self._near)

    def assign(self, centers: Any) -> Array:
        """Run one pass and return `labels`. If a screen gives up, another one repeats the pass."""
        sort_by_cluster(self.labels, self._ends, self._near.order, self._near.cluster)
        while True:
            self._scan = self._scan or self._new_scan(centers)
            for job in self._scan.bind(self.data, centers, self.labels):
                job.run()
            if not job.attention:  # the last job is the scan, and it has not given up
                return self.labels
            self._without = self._without | {self._scan.screen.name}
            self._scan = None
            del job  # it holds the buffers, which are to be freed before the next scan has its own
