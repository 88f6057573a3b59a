"""How many threads a kernel gets, and how they share its items.

*Work* is always an estimate of the nanoseconds that one thread would take.
"""

import functools
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal

import joblib
import numpy as np

from fleetmeans.engine import forcing, tuning
from fleetmeans.engine.runtime.buffers import address_of_array
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.runtime.pools import pools_of
from fleetmeans_kernels.runtime.job import BoundJob, sharing_code
from fleetmeans_kernels.runtime.kernel import NO_SCRATCH, kernel
from fleetmeans_kernels.runtime.pool import MAX_THREADS
from fleetmeans_kernels.runtime.sequence import run_in_turn

_MACHINE_CORES = os.cpu_count() or 1

#: Makes a thread's own arguments, given its number.
Scratch = Callable[[int], tuple[Any, ...]]


@functools.lru_cache(1)
def _cores(second: int, affinity: frozenset[int]) -> int:
    """Return how many cores the affinity and the CPU quotas allow.

    Reading those takes a tenth of a small fit. The arguments serve only as the cache's key, so the
    count is read again when the clock's `second` or the `affinity` has changed.
    """
    return int(joblib.cpu_count())


def allowed_threads() -> int:
    """Return the cores this thread may use, under affinity, CPU quotas and the OpenMP limit."""
    limits = [library.num_threads for library in pools_of("openmp").lib_controllers]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal():
        limits.append(int(outermost))
    affinity = frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else ())
    cores = _cores(int(time.monotonic()), affinity)
    return int(min([cores, MAX_THREADS, *filter(None, limits)]))  # a limit of zero is none


class Team:
    """The threads of one call into the library: `n_threads`, or if None as many as are allowed."""

    def __init__(self, n_threads: int | None = None) -> None:
        self.asked = n_threads
        override = forcing.current.get()  # by which tests put even small work on all threads
        #: The least work that is worth a thread.
        self._least_work = 1.0 if override and override.all_threads else tuning.THREAD_WORK

    @lazy
    def size(self) -> int:
        """The most threads to use. Small work never asks, since finding out takes time."""
        return self.asked or allowed_threads()

    def threads_for(self, work: float) -> int:
        """Return how many threads this many nanoseconds of work keep busy."""
        if work < 2 * self._least_work:
            return 1
        return min(self.size, int(work / self._least_work))

    def run(self, kernel: kernel, items: int, *args: Any, **options: Any) -> tuple[int, int, int]:
        """Make a `Job` with the `options`, run it once on `args`, and return its counts."""
        return Job(self, kernel, items, **options).run(*args)


class Job:
    """Calls of `kernel(queue, *args, *scratch(thread))` on some threads, until the items are done.

    Parameters
    ----------
    team : Team
        The threads that the job may use.
    kernel : kernel
        A kernel that claims its items from `queue`, its first parameter.
    items : int
        How many items there are, such as rows or blocks.
    work : float
        The most nanoseconds that one thread would take for all items.
    scratch : callable, optional
        Makes a thread's own arguments from its number, once. They serve every run of the job.
    step : int or "share", optional
        The items that a thread claims at once. By default a claim is kept short. With a given
        number it may take long, so the kernel must poll `stopped`. With "share" each thread claims
        an even share, as it does of brief work, and then tends to find that in its own cache.
        But a share of more than `tuning.CLAIM_WORK` nanoseconds is still cut into shorter claims.
    most : int, optional
        The most threads.
    """

    def __init__(
        self,
        team: Team,
        kernel: kernel,
        items: int,
        *,
        work: float,
        scratch: Scratch | None = None,
        step: int | Literal["share"] | None = None,
        most: int | None = None,
    ) -> None:
        self._team = team
        self._kernel = kernel
        self.work = work
        self._step = step
        self.items = items
        threads = max(1, min(team.threads_for(work), items, most or items))
        self.threads = threads
        #: Each thread's tuple of own arguments. Without `scratch` the tuples are empty.
        self.scratch = tuple(map(scratch, range(threads))) if scratch else NO_SCRATCH * threads

    def threads_for(self, expected: float | None) -> int:
        """Return how many threads take part in a run of `expected` nanoseconds. None means all."""
        if expected is None or self.threads == 1:
            return self.threads
        return min(self.threads, self._team.threads_for(expected))

    def bind(self, *args: Any, expected: float | None = None) -> BoundJob:
        """Return the job with these shared arguments, ready to run.

        `expected` is the likely nanoseconds of this run. If it is less than `work`, fewer threads
        may take part.
        """
        work = self.work
        step = self._step
        threads = self.threads_for(expected)
        if step is None or step == "share":
            # Long work has CLAIMS claims for each thread, so that all end together. No claim is
            # to be longer than CLAIM_WORK, which bounds the delay after Ctrl-C.
            is_brief = (expected or work) < tuning.SHARE_WORK * threads
            one_claim_each = threads == 1 or is_brief or step == "share"
            least_claims = threads if one_claim_each else tuning.CLAIMS * threads
            claims = max(work / tuning.CLAIM_WORK, least_claims)
            step = math.ceil(self.items / claims)
        # The caller sees no Ctrl-C in a kernel, so it only waits if its part would be long. It
        # would do all the work alone, and about half of it or less with helpers.
        waits = work > tuning.CALLER_WORK * min(threads, 2)
        nanoseconds = int(work) + 1  # never zero, which would mean unknown
        # How often an idle thread polls before it sleeps. It must not if cores are short.
        spins = tuning.IDLE_SPINS if threads <= _MACHINE_CORES else 0
        # The address of the code that hands the job to helper threads, if it needs any.
        share = sharing_code() if threads > 1 or waits else 0
        header = step, self.items, threads, int(waits), nanoseconds, spins, share
        return self._kernel.bind(header, args, self.scratch[:threads])

    def run(self, *args: Any, expected: float | None = None) -> tuple[int, int, int]:
        """Run with these shared arguments, and return the kernel's counts, summed over threads."""
        job = self.bind(*args, expected=expected)
        job.run()
        return job.counts


def in_turn(*jobs: BoundJob) -> BoundJob:
    """Return one job that runs some jobs one after another, until one needs attention.

    Its first two counts are the sums of theirs, and its third is that of the last one that ran.
    """
    sequence = run_in_turn.job(np.array([address_of_array(job) for job in jobs]))
    sequence.keep_alive(jobs)
    sequence.work = sum([job.work for job in jobs])
    return sequence
