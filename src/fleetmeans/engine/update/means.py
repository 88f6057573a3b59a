"""The updater that suits a plan, and its uses outside a run: means for labels from elsewhere."""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import EUCLIDEAN, Metric
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.plans import Plan
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans.engine.update.two_centers import PairUpdater
from fleetmeans.engine.update.updater import Updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import SCATTER

#: The updater for each layout, and for a scan that has one of its own.
UPDATERS: dict[str, Callable[..., Updater]] = {
    "dense": DenseUpdater,
    "csr": SparseUpdater,
    "two_centers": PairUpdater,
}


def new_updater(data: Dataset, centers: Centers, plan: Plan) -> Updater:
    """Return empty sums that update these centers."""
    return UPDATERS.get(plan.scan, UPDATERS[data.layout.name])(data, centers, plan)


class PlainMeans:
    """The clusters' float64 means for labels from elsewhere. A mean of directions stays short."""

    def __init__(self, data: Dataset, k: int, placer: Placer | None = None) -> None:
        heaviest = data.take(np.array([0 if data.weights is None else data.weights.argmax()]))
        start = data.layout.origin_of_sums(heaviest, k)
        self._centers, plan = (placer or Placer()).place(data, start, EUCLIDEAN)
        self.sums = new_updater(data, self._centers, plan)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means, and each cluster's inertia about its own."""
        self.sums.follow(labels)
        scatters = self.sums.update_centers().report[SCATTER]
        return self._centers.export(), np.maximum(scatters, 0)


def mean_and_scatter(data: Dataset) -> tuple[Matrix, float]:
    """Return the rows' mean, as one row, and their inertia about it."""
    mean, scatter = PlainMeans(data, 1).of(np.zeros(data.n, np.int32))
    return mean, float(scatter[0])


def centers_from_means(means: Matrix, old: Matrix, metric: Metric, team: Team) -> Matrix:
    """Return the centers that follow from the clusters' plain means, as in a local run."""
    data = Dataset.read(means, None, team)
    centers, plan = Placer().place(data, old.astype(np.float64), metric)
    updater = new_updater(data, centers, plan)
    updater.follow(np.arange(data.n, dtype=np.int32))
    replacement = updater.update_centers().replacement
    return (centers.export() if replacement is None else replacement).astype(old.dtype)
