"""Disjoint sets as a forest, in which `parent[i] == i` marks a root."""

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


@inlined
def find_root(parent: Array, i: int) -> int:
    """Return the root of a union-find forest, halving the path to it."""
    while vector.get(parent, i) != i:
        vector.store(parent, i, vector.get(parent, vector.get(parent, i)))
        i = vector.get(parent, i)
    return i
