"""The sums that suit a dataset, and plain means for labels from elsewhere."""

import numpy as np
from scipy import sparse

from fleetmeans.engine.centers import ArrayCenters, Centers, TableCenters
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.matrices import Matrix
from fleetmeans.engine.pairs import PairCenters, PairSums
from fleetmeans.engine.placing import Placer, place_movable
from fleetmeans.engine.sums import ArraySums, Sums
from fleetmeans.engine.sums_table import TableSums
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.moves import SCATTER


def open_sums(data: Dataset, centers: Centers, lazy: bool = True) -> Sums:
    """Return empty sums that update these centers; if `lazy`, only as far as rows have moved."""
    if isinstance(centers, TableCenters):
        return TableSums(data, centers, lazy)
    if isinstance(centers, PairCenters):
        return PairSums(data, centers)
    assert isinstance(centers, ArrayCenters)
    return ArraySums(data, centers)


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
        self.sums = open_sums(data, self._centers, lazy=False)

    def of(self, labels: Array) -> tuple[Matrix, Array]:
        """Return the means, and each cluster's inertia about its own."""
        self.moved = self.sums.follow(labels)
        scatters = self.sums.update_centers().report[SCATTER]
        return self._centers.export(), np.maximum(scatters, 0)
