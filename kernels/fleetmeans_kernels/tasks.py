"""The queue from which the threads that run a kernel claim their work.

A queue is the int64 array [next, end, step]. Every parallel kernel takes one first, and returns
when it is empty; lowering `end` therefore stops all of them within one step.
"""

from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.vector import fetch_add

NEXT, END, STEP = 0, 1, 2


@inlined
def claim(queue: Array) -> tuple[int, int]:
    """Take the next range of items. It is empty when none are left."""
    first = fetch_add(queue, NEXT, queue[STEP])
    last, end = first + queue[STEP], fetch_add(queue, END, 0)
    return first, last if last < end else end


@inlined
def stopped(queue: Array) -> bool:
    """Tell a long task whether its result is still wanted."""
    return fetch_add(queue, END, 0) == 0
