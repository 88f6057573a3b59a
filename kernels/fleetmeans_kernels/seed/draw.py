"""Drawing rows by weight."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import get, minimum, prefetch, store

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
            last, size = minimum(first + SEARCHES, end), ends.size
            for at in range(first, last):
                store(out, at, 0)
            while size > 1:
                half, size = size >> 1, size - (size >> 1)
                for at in range(first, last):
                    place = get(out, at)
                    place += half * (get(ends, place + half - 1) < get(targets, at))
                    prefetch(ends, place + (size >> 1) - 1)
                    store(out, at, place)
