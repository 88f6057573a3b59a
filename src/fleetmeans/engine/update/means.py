"""Uses of an updater outside a run: the means for labels from elsewhere."""

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import EUCLIDEAN, Metric
from fleetmeans.engine.data.placing import Placer
from fleetmeans_kernels.runtime.jit import Array


class PlainMeans:
    """The clusters' float64 means for labels from elsewhere. A mean of directions stays short."""

    def __init__(self, data: Dataset, k: int, placer: Placer | None = None) -> None:
        heaviest = data.take(np.array([0 if data.weights is None else data.weights.argmax()]))
        start = data.layout.origin_of_sums(heaviest, k)
        self._centers, plan = (placer or Placer()).place(data, start, EUCLIDEAN)
        self.sums = data.space.updater(self._centers, plan)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means, and each cluster's inertia about its own."""
        self.sums.follow(labels)
        scatters = self.sums.update_centers().scatters
        return self._centers.export(), np.maximum(scatters, 0)


def mean_and_scatter(data: Dataset) -> tuple[Matrix, float]:
    """Return the rows' mean, as one row, and their inertia about it."""
    mean, scatter = PlainMeans(data, 1).of(np.zeros(data.n, np.int32))
    return mean, float(scatter[0])


def centers_from_means(data: Dataset, old: Matrix, metric: Metric) -> Matrix:
    """Return the centers that would follow `old` in a local run, given the plain means as rows."""
    centers, plan = Placer().place(data, old.astype(np.float64), metric)
    updater = data.space.updater(centers, plan)
    updater.follow(np.arange(data.n, dtype=np.int32))
    replacement = updater.update_centers().replacement
    return (centers.export() if replacement is None else replacement).astype(old.dtype)
