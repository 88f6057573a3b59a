"""Drawing rows by weight."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector

#: Searches that are made together.
SEARCHES = 256


@kernel
def search_ends(queue: Array, ends: Array, targets: Array, out: Array) -> None:
    """Write for each target the first place at which the rising `ends` reach it.

    Many searches take each step together, so that their misses of the cache overlap.
    """
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return
        for first in range(begin, end, SEARCHES):
            last = vector.minimum(first + SEARCHES, end)
            size = ends.size
            for at in range(first, last):
                vector.store(out, at, 0)
            while size > 1:
                half = size >> 1
                size = size - (size >> 1)
                for at in range(first, last):
                    place = vector.get(out, at)
                    place += half * (vector.get(ends, place + half - 1) < vector.get(targets, at))
                    vector.prefetch(ends, place + (size >> 1) - 1)
                    vector.store(out, at, place)
