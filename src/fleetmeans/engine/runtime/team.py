"""Running a kernel on several threads.

Numba's `prange` is unsafe after a fork or from two callers at once, and ignores thread limits. The
kernels are serial and release the GIL instead, and claim their work from a shared queue.
"""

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

from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.runtime.pool import Crew, idle_crews
from fleetmeans_kernels.runtime.jit import Array

# Work is estimated in nanoseconds on one core, and takes up to ten times that if it misses the
# cache.
#: The least work for which one more thread is worth waking.
THREAD_WORK = 45e3
#: Up to this much work for each thread, it claims its share at once, and so finds it in its own
#: cache the next time.
SHARE_WORK = 500e3
#: The most work that a thread claims at once, which bounds the delay after Ctrl-C.
CLAIM_WORK = 5e6
#: The most work that the calling thread takes on, alone or beside one helper: while in a kernel, it
#: sees no signal.
CALLER_WORK = 20e6

Scratch = Callable[[int], tuple[Any, ...]]


class Scratches(dict[int, tuple[Any, ...]]):
    """Each thread's own arguments, made when they are first needed."""

    def __init__(self, make: Scratch) -> None:
        self._make = make

    def __missing__(self, thread: int) -> tuple[Any, ...]:
        return self.setdefault(thread, self._make(thread))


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
    return int(min([_cores(int(time.monotonic()), affinity), *filter(None, limits)]))


def whole_queue(items: int) -> Array:
    """Return a queue from which one thread takes all items at once."""
    return np.array([0, items, items])


class Team:
    """The threads of one call into the library."""

    def __init__(self, n_threads: int | None = None) -> None:
        self._n_threads = n_threads

    @lazy
    def size(self) -> int:
        """The most threads to use. Small work never asks, since finding out takes time."""
        return self._n_threads or allowed_threads()

    def threads_for(self, work: float) -> int:
        """Return how many threads this much work keeps busy."""
        return 1 if work < 2 * THREAD_WORK else min(self.size, int(work / THREAD_WORK))

    def run(
        self,
        kernel: Callable[..., Any],
        items: int,
        *args: Any,
        work: float,
        expected: float | None = None,
        scratch: Scratch = lambda _: (),
        step: int | None = None,
        most: int | None = None,
    ) -> list[Any]:
        """Call `kernel(queue, *args, *scratch(thread))` until the items are done.

        The `work` is the most there can be, if less is `expected`. Items are claimed `step` at a
        time, by at `most` that many threads. Returns the results of the threads that took part.
        A given `step` may be long, so such a kernel must ask whether it has been `stopped`.
        """
        expected = expected or work
        if expected < 2 * THREAD_WORK and work <= CALLER_WORK:
            return [kernel(np.array((0, items, step or items)), *args, *scratch(0))]
        threads = max(1, min(self.threads_for(expected), items, most or items))
        if step is None:
            whole = threads == 1 or expected < SHARE_WORK * threads
            claims = max(work / CLAIM_WORK, threads if whole else 16 * threads)
            step = math.ceil(items / claims)
        if threads == 1 and work <= CALLER_WORK:
            return [kernel(np.array((0, items, step)), *args, *scratch(0))]
        each = [(*args, *scratch(thread)) for thread in range(threads)]
        try:
            crew = idle_crews.pop()
        except IndexError:
            crew = Crew()
        results = crew.run(
            kernel, items, step, each, brief=bool(work <= CALLER_WORK * min(threads, 2))
        )
        idle_crews.append(crew)
        return results
