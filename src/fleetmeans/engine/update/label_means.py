"""The sums that suit a dataset, and plain means for labels from elsewhere."""

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.centers import Centers, DenseCenters, SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer, place_movable
from fleetmeans.engine.update.dense import DenseUpdater
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans.engine.update.two_centers import PairCenters, PairUpdater
from fleetmeans.engine.update.updater import Updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import SCATTER


def new_updater(data: Dataset, centers: Centers, lazy: bool = True) -> Updater:
    """Return empty sums that update these centers; if `lazy`, only as far as rows have moved."""
    if isinstance(centers, SparseCenters):
        return SparseUpdater(data, centers, lazy)
    if isinstance(centers, PairCenters):
        return PairUpdater(data, centers)
    assert isinstance(centers, DenseCenters)
    return DenseUpdater(data, centers)


class PlainMeans:
    """The clusters' float64 means for labels from elsewhere. A mean of directions stays short."""

    def __init__(self, data: Dataset, k: int, place: Placer = place_movable) -> None:
        plain, heaviest = data.copy(), 0 if data.weights is None else data.weights.argmax()
        plain.cosine = False
        start = (
            sparse.csr_array((k, data.d))
            if data.sparse
            else data.take(np.full(k, heaviest)).astype(np.float64)
        )
        self._centers = place(plain, start)
        self.sums = new_updater(data, self._centers, lazy=False)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means, and each cluster's inertia about its own."""
        self.moved = self.sums.follow(labels)
        scatters = self.sums.update_centers().report[SCATTER]
        return self._centers.export(), np.maximum(scatters, 0)
