"""DBSCAN's neighbors among dense rows of up to three features, found in a tree of points."""

import math

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.families.density import Neighbors, whole_weights
from fleetmeans.engine.families.metrics import PairMetric
from fleetmeans.engine.families.points import PointSets
from fleetmeans_kernels.families.points import density as kernels
from fleetmeans_kernels.families.points.tree import NO_SET
from fleetmeans_kernels.runtime.jit import Array


class TreeNeighbors(Neighbors):
    """Its order of the rows is that of the tree's slots."""

    def __init__(
        self, data: Dataset, weights: Array | None, metric: PairMetric, eps: float, needed: float
    ) -> None:
        self._sets = PointSets(data.layout.matrix, metric.norm, data.team)
        self.rows = self._sets.rows
        #: The sums of neighbors are less than this.
        self._reach = math.nextafter(metric.greatest_sum(eps, data), math.inf)
        if weights is None:
            slot_weights = np.empty(0, np.int64)
            whole_needed = int(min(needed, data.n + 1))
        else:
            slot_weights, whole_needed = whole_weights(weights[self.rows], needed)
        self.needed = whole_needed
        self._masses = kernels.Masses(slot_weights, whole_needed, np.zeros(data.n, np.int64))

    def masses(self) -> Array:
        self._sets.search(kernels.weigh_neighbors, self._reach, self._masses)
        return self._masses.found

    def _link(self, stage: int) -> int:
        """Run one pass of `link_cores`, and return how many joins it has made."""
        return self._sets.search(kernels.link_cores, self._reach, stage, self._sets.parent)

    def components(self, core: Array) -> Array:
        point_sets = self._sets.tree.point_sets[: len(core)]
        point_sets[~core] = NO_SET
        for stage in kernels.WITHIN, kernels.PREVIOUS:
            self._link(stage)
            self._sets.refresh()
        while self._link(kernels.EVERY):
            self._sets.refresh()
        return point_sets

    def attach_borders(self, core: Array, labels: Array) -> Array:
        self._sets.search(kernels.attach_borders, self._reach, labels)
        return labels
