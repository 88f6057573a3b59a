"""DBSCAN's neighbors among dense rows of up to three features, found in a tree of points.

A row's *mass* is its own weight and that of its neighbors, which are at most `eps` away, and a row
with the `needed` mass is a *core*. The tree's leaves hold 16 near points each. Each point starts as
a *set* of its own. The kernels join sets in the union-find forest `PointSets.parent`, and
`PointSets.refresh` copies the roots to `tree.point_sets`. `PointSets.search` runs a kernel on all
leaves.
"""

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
    """DBSCAN's three passes, which are called once each: masses, components, attach_borders.

    All their arrays are by the tree's slots, and `rows` has the row in each slot.
    """

    def __init__(
        self, data: Dataset, weights: Array | None, metric: PairMetric, eps: float, needed: float
    ) -> None:
        self._sets = PointSets(data.layout.matrix, metric.norm, data.team)
        self.rows = self._sets.rows
        #: The kernels' distances, squared Euclidean or Manhattan, are below this for neighbors.
        self._reach = math.nextafter(metric.greatest_sum(eps, data), math.inf)
        if weights is None:
            slot_weights = np.empty(0, np.int64)  # which stands for ones
            whole_needed = int(min(needed, data.n + 1))
        else:
            # As int64, scaled alike, so that their sums are exact.
            slot_weights, whole_needed = whole_weights(weights[self.rows], needed)
        self.needed = whole_needed
        self._masses = kernels.Masses(slot_weights, whole_needed, np.zeros(data.n, np.int64))

    def masses(self) -> Array:
        """Return each point's mass in whole weights. A sum may stop once it reaches `needed`."""
        self._sets.search(kernels.weigh_neighbors, self._reach, self._masses)
        return self._masses.found

    def _link(self, stage: int) -> int:
        """Run one pass of `link_cores`, and return how many joins it has made."""
        return self._sets.search(kernels.link_cores, self._reach, stage, self._sets.parent)

    def components(self, core: Array) -> Array:
        """Return each core's set, which it shares with its neighboring cores; NO_SET for others.

        Two cheap stages link cores WITHIN each leaf and with the PREVIOUS leaf. The stage for EVERY
        leaf in reach is repeated until it joins nothing, since one pass can miss joins.
        """
        point_sets = self._sets.tree.point_sets[: len(core)]
        point_sets[~core] = NO_SET
        for stage in kernels.WITHIN, kernels.PREVIOUS:
            self._link(stage)
            self._sets.refresh()
        while self._link(kernels.EVERY):
            self._sets.refresh()
        return point_sets

    def attach_borders(self, core: Array, labels: Array) -> Array:
        """Lower each non-core's label to the least of a neighboring core, and return `labels`.

        They start as each core's cluster, and as n for the other rows.
        """
        self._sets.search(kernels.attach_borders, self._reach, labels)
        return labels
