"""Drawing rows by weight."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: The binary searches that take each step together, so that their misses of the cache overlap.
SEARCHES = 256


@kernel
def search_ends(queue: Array, ends: Array, targets: Array, out: Array) -> None:
    """Write `ends.searchsorted(targets)` to `out`: the first index at which `ends` reaches each.

    `ends` is (n,) float64 and never falls, and no target is above its last value. `targets` is (m,)
    float64, and `out` is (m,) int64. The queue counts targets.
    """
    for begin, end in claims(queue):
        for first in range(begin, end, SEARCHES):
            last = vector.minimum(first + SEARCHES, end)
            size = ends.size  # each answer is among the `size` indices from `out[at]` on
            for at in range(first, last):
                vector.store(out, at, 0)
            while size > 1:
                half = size >> 1
                size -= half
                for at in range(first, last):
                    low = vector.get(out, at)
                    is_beyond = vector.get(ends, low + half - 1) < vector.get(targets, at)
                    low += half * is_beyond  # saves a branch that would go either way at random
                    vector.prefetch(ends, low + (size >> 1) - 1)
                    vector.store(out, at, low)
