"""Kernels as Python calls them."""

import ctypes
import os
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.arguments import KNOWN_TYPES, bind
from fleetmeans_kernels.runtime.jit import Array, Function
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.pool import POOL_WORDS, SERVE, launch, serve
from fleetmeans_kernels.runtime.queue import COUNTS, FUNCTION, HEADER, MAX_COUNTS, MAX_WIDTH
from fleetmeans_kernels.runtime.signatures import type_text

#: A job's header from STEP on, for a kernel that has no queue.
_SERIAL = 1, 1, 1, 0, 0, 0
NO_SCRATCH: tuple[tuple[Any, ...], ...] = ((),)

#: The addresses of the pools without a caller. A forked child has none of their threads.
idle_pools: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle_pools.clear)


def take_pool() -> int:
    """Return the address of a pool for one caller, who appends it to `idle_pools` afterwards."""
    try:
        return idle_pools.pop()
    except IndexError:
        # It is never freed, since its helpers may outlive the interpreter's objects.
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        address: int = allocate(("PyMem_RawCalloc", ctypes.pythonapi))(POOL_WORDS, 8)
        (ctypes.c_int64 * POOL_WORDS).from_address(address)[SERVE] = serve.address()
        return address


def run(job: Array) -> int:
    """Run a bound job, and return its first count."""
    pool = take_pool()
    try:
        return launch.call(job, pool)
    finally:
        idle_pools.append(pool)


def counts_of(job: Array) -> list[int]:
    """Return all the counts of a job's last run."""
    return job[COUNTS : COUNTS + MAX_COUNTS].tolist()


class kernel(Compiled):
    """A function that Python calls. It runs without the GIL, and returns up to three counts.

    One whose first parameter is `queue` runs on several threads, as a job. Others are called.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._addresses: dict[int, int] = {}

    def bind(
        self,
        job: Array,
        settings: tuple[int, ...],
        shared: tuple[Any, ...],
        own: tuple[tuple[Any, ...], ...],
    ) -> None:
        """Write the code's address and the arguments into a job. They must outlive its runs."""
        key = bind.call(job, KNOWN_TYPES, settings, shared, own)
        if key not in self._addresses:
            if not key:
                raise TypeError(f"The arguments of {self.name} are too many, or differ by thread.")
            self._addresses[key] = self.address_for(", ".join(map(type_text, shared + own[0])))
        job[FUNCTION] = self._addresses[key]

    def __call__(self, *args: Any) -> int:
        """Run in this thread, and return the first count."""
        return run(self.job(*args))

    def job(self, *args: Any) -> Array:
        """Return a call in one thread as a job. The caller keeps the arguments alive."""
        job = new_job(1)
        self.bind(job, _SERIAL, args, NO_SCRATCH)
        return job

    def run_jobs(self, *args: Any) -> int:
        """Call a kernel that runs jobs itself, and takes the address of a pool first."""
        pool = take_pool()
        try:
            return self(pool, *args)
        finally:
            idle_pools.append(pool)


def new_job(threads: int) -> Array:
    """Return room for a job of so many threads."""
    return np.empty(HEADER + threads * MAX_WIDTH, np.int64)
