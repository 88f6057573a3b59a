"""The queue from which the threads that run a kernel claim their work.

A queue is the int64 array [next, end, step]. Every parallel kernel takes one first, and returns
when it is empty; lowering `end` therefore stops all of them within one step.
"""

import sys

from numba import types

from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
from fleetmeans_kernels.simd.vector import fetch_add, peek

#: A queue that threads share has two more counters, which let them meet without sleeping.
NEXT, END, STEP, ROUND, FINISHED = range(5)
#: Looks at a counter before a thread goes to sleep: about a third of a millisecond.
SPINS = 1000
#: Between looks, it lets any other thread have its core: that may be the one that it waits for.
_give_way = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


@inlined
def claim(queue: Array) -> tuple[int, int]:
    """Take the next range of items. It is empty when none are left."""
    first = fetch_add(queue, NEXT, queue[STEP])
    last, end = first + queue[STEP], peek(queue, END)
    return first, last if last < end else end


@kernel
def next_items(queue: Array) -> tuple[int, int]:
    """Claim from Python."""
    return claim(queue)


@inlined
def stopped(queue: Array) -> bool:
    """Tell a long task whether its result is still wanted."""
    return peek(queue, END) == 0


@kernel
def linger(queue: Array, finished: int, counter: int, least: int) -> None:
    """Add to FINISHED, and wait a little for a counter to reach a value and for a first claim.

    Both happen while their threads are free of the GIL, so the waiting one gets it at once. Waking
    from sleep would take longer than many kernels do. No result depends on this wait.
    """
    fetch_add(queue, FINISHED, finished)
    for _ in range(SPINS):
        if peek(queue, counter) >= least and peek(queue, NEXT) > 0:
            return
        _give_way()
