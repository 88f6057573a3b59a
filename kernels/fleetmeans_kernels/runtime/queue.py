"""A job, and the queue from which the threads that run it claim their work.

A *job* is an int64 array: a header, and then a *frame* of arguments for each thread. The header
starts with the queue. Every parallel kernel takes the job as its first argument, `queue`, and
returns when no items are left; setting END to zero therefore stops all threads within one step.
"""

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.raw import fetch_add, peek

#: The queue: the next item, the end of the items, and how many a thread claims at once.
NEXT, END, STEP = range(3)
#: Set for a run: the items, the threads, whether the caller only waits, the estimated nanoseconds,
#: how many looks an idle thread takes before it sleeps, and the address of the code that shares the
#: job with helpers, or zero if it needs none.
ITEMS, THREADS, WAITS, WORK, SPINS, SHARE = range(3, 9)
#: The address of the kernel's code, the words in a frame, and the address of the caller's pool.
FUNCTION, WIDTH, POOL = 9, 10, 11
#: Where the counts start that the kernel returns, summed over the threads.
COUNTS = 12
#: The most counts that a kernel may return. A frame starts with room for them.
MAX_COUNTS = 3
#: The third count. If it is not zero, the job needs Python's attention before anything else runs.
ATTENTION = COUNTS + 2
#: Words in the header.
HEADER = 16
#: The most words in a frame.
MAX_WIDTH = 256


@inlined
def claim(queue: Array) -> tuple[int, int]:
    """Take the next range of items. It is empty when none are left."""
    first = fetch_add(queue, NEXT, queue[STEP])
    last = first + queue[STEP]
    end = peek(queue, END)
    return first, last if last < end else end


@inlined
def stopped(queue: Array) -> bool:
    """Tell a long task whether its result is no longer wanted."""
    return peek(queue, END) == 0


@inlined
def claim_rows(queue: Array, item_rows: int, n: int) -> tuple[int, int]:
    """Take the next range of n rows, from a queue whose items have `item_rows` rows each."""
    first, last = claim(queue)
    return first * item_rows, last * item_rows if last * item_rows < n else n


@inlined
def give_up(queue: Array) -> tuple[int, int, bool]:
    """Stop all threads of a scan, and return the counts by which it asks for another plan."""
    queue[END] = 0
    return 0, 0, True
