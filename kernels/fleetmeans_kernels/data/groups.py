"""Putting rows in the order of their clusters."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector


@kernel
def sort_by_cluster(labels: Array, ends: Array, order: Array, cluster: Array) -> None:
    """Write to `order`, (n,), the rows cluster by cluster, each cluster's in rising order.

    `ends`, (k,), gets the position at which each cluster ends there. Unless it is empty, `cluster`,
    (n,), gets the label of the row at each position. This is a counting sort.
    """
    for j in range(ends.size):
        vector.store(ends, j, 0)
    for i in range(labels.size):
        j = vector.get(labels, i)
        vector.store(ends, j, vector.get(ends, j) + 1)
    start = 0
    for j in range(ends.size):
        size = vector.get(ends, j)
        vector.store(ends, j, start)
        if cluster.size:
            for at in range(start, start + size):
                vector.store(cluster, at, j)
        start += size
    for i in range(labels.size):
        j = vector.get(labels, i)
        at = vector.get(ends, j)
        vector.store(order, at, i)
        vector.store(ends, j, at + 1)
