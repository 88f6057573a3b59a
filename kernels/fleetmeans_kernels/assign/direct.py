"""Assignment by the reference distance alone, for so little work that no screen pays."""

import numpy as np

from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector


@kernel
def assign_direct(queue: Array, rows: DenseRows, centers: CenterArray, labels: Array) -> int:
    """Give each row the label of its nearest center, and count the distances."""
    k = len(centers.values)
    scanned = 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return scanned * k
        for i in range(first, last):
            label = 0
            best = np.inf
            for j in range(k):
                exact = distance(rows, i, centers, j)
                label = j if exact < best else label
                best = vector.minimum(exact, best)
            vector.store(labels, i, label)
        scanned += last - first


@kernel
def nearest_direct(queue: Array, rows: DenseRows, centers: CenterArray, out: Nearest) -> None:
    """Fill `out` with each row's nearest centers, the nearest first."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            has_direction = unit(rows, i) != 0  # a zero row is at the same distance from all
            empty_heap(out, i, np.inf if has_direction else 2.0)
            for j in range(len(centers.values) if has_direction else 0):
                offer(out, i, distance(rows, i, centers, j), j)
            sort_heap(out, i)
