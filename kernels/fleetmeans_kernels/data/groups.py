"""Putting rows in the order of their clusters."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector


@kernel
def sort_by_cluster(labels: Array, ends: Array, order: Array, cluster: Array) -> None:
    """List the rows cluster by cluster, each in rising order, and write where each cluster ends."""
    start = 0
    for j in range(ends.size):
        vector.store(ends, j, 0)
    for i in range(labels.size):
        vector.store(ends, vector.get(labels, i), vector.get(ends, vector.get(labels, i)) + 1)
    for j in range(ends.size):
        size = vector.get(ends, j)
        vector.store(ends, j, start)
        for at in range(start, start + size if cluster.size else 0):
            vector.store(cluster, at, j)
        start += size
    for i in range(labels.size):
        at = vector.get(ends, vector.get(labels, i))
        vector.store(order, at, i)
        vector.store(ends, vector.get(labels, i), at + 1)
