"""Several jobs as one."""

from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import ATTENTION, COUNTS
from fleetmeans_kernels.runtime.raw import words_at


@kernel
def run_in_turn(queue: Array, addresses: Array) -> tuple[int, int, int]:
    """Run the jobs at some addresses until one needs attention. Return their summed counts."""
    first = 0
    second = 0
    for at in range(addresses.size):
        job = words_at(addresses[at])
        going = run_job(queue, job)
        first = first + job[COUNTS]
        second = second + job[COUNTS + 1]
        if job[ATTENTION] or not going:
            return first, second, job[ATTENTION]
    return first, second, 0
