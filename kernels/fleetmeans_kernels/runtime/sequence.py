"""Several jobs as one."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import ATTENTION, COUNTS
from fleetmeans_kernels.runtime.raw import words_at


@kernel
def run_in_turn(queue: Array, addresses: Array) -> tuple[int, int, int]:
    """Run the jobs at `addresses` in order, until one needs attention or the call is halted.

    Return the sums of their first two counts, and the third count of the last one that ran.
    A job is an int64 array, with its counts from COUNTS on and the third at ATTENTION. `run_job`
    runs one on the threads of `queue`'s pool, and returns False after Ctrl-C or a halt.
    """
    first_count = 0
    second_count = 0
    for at in range(addresses.size):
        job = words_at(addresses[at])
        may_continue = run_job(queue, job)
        first_count += job[COUNTS]
        second_count += job[COUNTS + 1]
        if job[ATTENTION] or not may_continue:
            return first_count, second_count, job[ATTENTION]
    return first_count, second_count, 0
