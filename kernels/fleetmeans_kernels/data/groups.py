"""Putting rows in the order of their clusters."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import get, store


@kernel
def sort_by_cluster(labels: Array, ends: Array, order: Array, cluster: Array) -> None:
    """List the rows cluster by cluster, each in rising order, and write where each cluster ends."""
    start = 0
    for j in range(ends.size):
        store(ends, j, 0)
    for i in range(labels.size):
        store(ends, get(labels, i), get(ends, get(labels, i)) + 1)
    for j in range(ends.size):
        size = get(ends, j)
        store(ends, j, start)
        for at in range(start, start + size if cluster.size else 0):
            store(cluster, at, j)
        start += size
    for i in range(labels.size):
        at = get(ends, get(labels, i))
        store(order, at, i)
        store(ends, get(labels, i), at + 1)
