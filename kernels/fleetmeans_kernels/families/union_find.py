"""Disjoint sets as a forest, in which `parent[i] == i` marks a root."""

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


@inlined
def find_root(parent: Array, i: int) -> int:
    """Return the root of the set that holds i, and halve the path from i to that root."""
    while vector.get(parent, i) != i:
        vector.store(parent, i, vector.get(parent, vector.get(parent, i)))
        i = vector.get(parent, i)
    return i


@inlined
def unite(parent: Array, i: int, j: int) -> bool:
    """Join the sets of i and j under the lower of their roots. Tell whether they were apart."""
    a = find_root(parent, i)
    b = find_root(parent, j)
    if a != b:
        vector.store(parent, vector.maximum(a, b), vector.minimum(a, b))
    return a != b
