"""Disjoint sets as a forest, in which `parent[i] == i` marks a root."""

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import get, store


@inlined
def find_root(parent: Array, i: int) -> int:
    """Return the root of a union-find forest, halving the path to it."""
    while get(parent, i) != i:
        store(parent, i, get(parent, get(parent, i)))
        i = get(parent, i)
    return i
