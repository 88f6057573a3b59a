"""How many threads a kernel gets, and how they share its items."""

import functools
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from fleetmeans.engine import forcing, tuning
from fleetmeans.engine.runtime.buffers import address_of_array
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans_kernels.runtime.job import BoundJob, sharing_code
from fleetmeans_kernels.runtime.kernel import NO_SCRATCH, kernel
from fleetmeans_kernels.runtime.pool import MAX_THREADS
from fleetmeans_kernels.runtime.sequence import run_in_turn

_MACHINE_CORES = os.cpu_count() or 1

#: Makes a thread's own arguments, given its number.
Scratch = Callable[[int], tuple[Any, ...]]


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@functools.lru_cache(1)
def _cores(second: int, affinity: frozenset[int]) -> int:
    """Return the cores under affinity and CPU quotas, which take a tenth of a small fit to read."""
    return int(joblib.cpu_count())


def allowed_threads() -> int:
    """Return the cores this thread may use, under affinity, CPU quotas and the OpenMP limit."""
    limits = [library.num_threads for library in _openmp().lib_controllers]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal():
        limits.append(int(outermost))
    affinity = frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else ())
    return int(min([_cores(int(time.monotonic()), affinity), MAX_THREADS, *filter(None, limits)]))


class Team:
    """The threads of one call into the library."""

    def __init__(self, n_threads: int | None = None) -> None:
        self.asked = n_threads
        override = forcing.current.get()
        self._least_work = 1.0 if override and override.all_threads else tuning.THREAD_WORK

    @lazy
    def size(self) -> int:
        """The most threads to use. Small work never asks, since finding out takes time."""
        return self.asked or allowed_threads()

    def threads_for(self, work: float) -> int:
        """Return how many threads this many nanoseconds of work keep busy."""
        return 1 if work < 2 * self._least_work else min(self.size, int(work / self._least_work))

    def run(self, kernel: kernel, items: int, *args: Any, **options: Any) -> tuple[int, int, int]:
        """Run a `Job` once, and return its counts."""
        return Job(self, kernel, items, **options).run(*args)


class Job:
    """Calls of `kernel(queue, *args, *scratch(thread))` on some threads, until the items are done.

    Parameters
    ----------
    work : float
        The most nanoseconds that one thread would take for all items.
    scratch : callable, optional
        Is called once for each thread. The results serve every run of the job.
    step : int, optional
        The items in a claim. That may then take long, so the kernel must poll `stopped`.
    most : int, optional
        The most threads.
    in_shares : bool, default=False
        Whether each thread claims an even share of the items at once, as it does of brief work.
        It then tends to find that share in its own cache.
    """

    def __init__(
        self,
        team: Team,
        kernel: kernel,
        items: int,
        *,
        work: float,
        scratch: Scratch | None = None,
        step: int | None = None,
        most: int | None = None,
        in_shares: bool = False,
    ) -> None:
        self._team = team
        self._kernel = kernel
        self.work = work
        self._step = step
        self.items = items
        self._in_shares = in_shares
        self.threads = threads = max(1, min(team.threads_for(work), items, most or items))
        self.scratch = tuple(map(scratch, range(threads))) if scratch else NO_SCRATCH * threads

    def threads_for(self, expected: float | None) -> int:
        """Return how many threads take part if so much work is expected."""
        if expected is None or self.threads == 1:
            return self.threads
        return min(self.threads, self._team.threads_for(expected))

    def bind(self, *args: Any, expected: float | None = None) -> BoundJob:
        """Return the job with these shared arguments, ready to run.

        If less than the most work is `expected`, fewer threads may take part.
        """
        work = self.work
        step = self._step
        threads = self.threads_for(expected)
        if step is None:
            is_brief = (expected or work) < tuning.SHARE_WORK * threads
            whole = threads == 1 or is_brief or self._in_shares
            claims = max(work / tuning.CLAIM_WORK, threads if whole else tuning.CLAIMS * threads)
            step = math.ceil(self.items / claims)
        waits = work > tuning.CALLER_WORK * min(threads, 2)
        spins = tuning.IDLE_SPINS if threads <= _MACHINE_CORES else 0
        shares = sharing_code() if threads > 1 or waits else 0
        header = step, self.items, threads, int(waits), int(work) + 1, spins, shares
        return self._kernel.bind(header, args, self.scratch[:threads])

    def run(self, *args: Any, expected: float | None = None) -> tuple[int, int, int]:
        """Run with these shared arguments, and return the kernel's counts, summed over threads."""
        job = self.bind(*args, expected=expected)
        job.run()
        return job.counts


def in_turn(*jobs: BoundJob) -> BoundJob:
    """Return one job that runs some jobs one after another, until one needs attention."""
    sequence = run_in_turn.job(np.array([address_of_array(job) for job in jobs]))
    sequence.arguments += jobs
    sequence.work = sum([job.work for job in jobs])
    return sequence
