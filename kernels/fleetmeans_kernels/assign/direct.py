"""Assignment by the reference distance alone, for so little work that no screen pays."""

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import minimum, store


@kernel
def assign_direct(queue: Array, rows: DenseRows, centers: CenterArray, labels: Array) -> int:
    """Give each row the label of its nearest center, and count the distances."""
    k, scanned = len(centers.values), 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return scanned * k
        for i in range(first, last):
            label, best = 0, np.inf
            for j in range(k):
                exact = distance(rows, i, centers, j)
                label, best = j if exact < best else label, minimum(exact, best)
            store(labels, i, label)
        scanned += last - first
