"""Uses of an updater outside a run: the means of clusters whose labels are given."""

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import EUCLIDEAN
from fleetmeans.engine.data.placing import Placer
from fleetmeans_kernels.runtime.jit import Array


class PlainMeans:
    """The float64 means of k clusters, for labels that the caller gives.

    Under the cosine metric they are means of the rows' directions, not scaled to length one. A
    `placer` lays out the centers and plans the run. `sums` is the updater, whose `follow` puts the
    rows in their clusters.
    """

    def __init__(self, data: Dataset, k: int, placer: Placer | None = None) -> None:
        heaviest = 0 if data.weights is None else data.weights.argmax()
        # Dense sums start about the heaviest row, so an offset costs no digits; sparse ones at 0.
        start = data.layout.origin_of_sums(data.take(np.array([heaviest])), k)
        self._centers, plan = (placer or Placer()).place(data, start, EUCLIDEAN)
        self.sums = data.space.updater(self._centers, plan)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means for `labels`, and each cluster's inertia about its mean."""
        self.sums.follow(labels)
        scatters = self.sums.update_centers().scatters
        return self._centers.export(), np.maximum(scatters, 0)


def mean_and_scatter(data: Dataset) -> tuple[Matrix, float]:
    """Return the rows' mean, as one row, and their inertia about it."""
    mean, scatter = PlainMeans(data, 1).of(np.zeros(data.n, np.int32))
    return mean, float(scatter[0])
