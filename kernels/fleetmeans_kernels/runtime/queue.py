"""A job, and the queue from which the threads that run it claim their work.

A *job* is an int64 array: a header, and then a *frame* of arguments for each thread. The header
starts with the queue. Every parallel kernel takes the job as its first argument, `queue`, and
returns when no items are left; setting END to zero therefore stops all threads within one step.
"""

from typing import Any

from fleetmeans_kernels.runtime.jit import Array, inlined, primitive
from fleetmeans_kernels.runtime.raw import peek

# The offsets of the header's words. The first three are the queue.
#: The first item that no thread has claimed.
NEXT = 0
#: The end of the items: ITEMS during a run, or zero once the run has been stopped.
END = 1
#: How many items a thread claims at once.
STEP = 2
#: How many items the job has.
ITEMS = 3
#: How many threads may run the kernel, and so how many frames the job has.
THREADS = 4
#: Whether the calling thread leaves all work to helper threads, so that it can see Ctrl-C.
WAITS = 5
#: The estimated nanoseconds of a run on one thread, or zero if unknown.
WORK = 6
#: How many times an idle thread polls before it sleeps.
SPINS = 7
#: The address of `pool.share`, or zero if the job needs no helper threads.
SHARE = 8
#: The address of the kernel's code.
FUNCTION = 9
#: How many words each frame has.
WIDTH = 10
#: The address of the calling thread's pool.
POOL = 11
#: Where the counts start that the kernel returns, summed over the threads.
COUNTS = 12
#: The most counts that a kernel may return. A frame starts with room for them.
MAX_COUNTS = 3
#: The third count. If it is not zero, the job needs Python's attention before anything else runs.
ATTENTION = COUNTS + 2
#: Words in the header.
HEADER = 16
#: The most words in a frame.
MAX_WIDTH = 352
#: More items than any job has.
_NO_LIMIT = 2**63 - 1


@primitive
def row_claims(queue: Array, item_rows: int, n: int) -> Any:
    """Return an iterator over the ranges of rows that this thread claims, as `(first, last)`.

    Each item of the queue is `item_rows` rows, and there are `n` rows in all. Every turn of the
    loop takes the next STEP items that no other thread has. It ends when none are left. `last` is
    one past a range's last row.
    """


@inlined
def claims(queue: Array) -> Any:
    """Return an iterator over the ranges of items that this thread claims, as `(first, last)`."""
    return row_claims(queue, 1, _NO_LIMIT)


@inlined
def stopped(queue: Array) -> bool:
    """Tell whether the job has been stopped. A kernel with long items polls this within them."""
    return peek(queue, END) == 0


@inlined
def give_up(queue: Array) -> tuple[int, int, bool]:
    """Stop all threads of a scan whose screen leaves too many rechecks.

    Return the counts for the kernel to return. The third, ATTENTION, asks for another plan.
    """
    queue[END] = 0
    return 0, 0, True
