"""Kernels as Python calls them."""

import ctypes
import os
import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.arguments import KNOWN_TYPES, bind
from fleetmeans_kernels.runtime.jit import Array, Function
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.pool import HALTED, POOL_WORDS, SERVE, launch, serve, share
from fleetmeans_kernels.runtime.queue import COUNTS, FUNCTION, HEADER, MAX_COUNTS, MAX_WIDTH
from fleetmeans_kernels.runtime.signatures import type_text

#: A job's header from STEP on, for one thread and an unknown amount of work.
_SERIAL = 1, 1, 1, 0, 0, 0, 0
NO_SCRATCH: tuple[tuple[Any, ...], ...] = ((),)
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


class Pool:
    """A pool's words. They are never freed, since its helpers may outlive Python's objects."""

    def __init__(self) -> None:
        self.address: int = _allocate(POOL_WORDS, 8)
        self.words = (ctypes.c_int64 * POOL_WORDS).from_address(self.address)


class Halt:
    """A switch for some threads. Once it is set, their running and coming jobs are cancelled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that no pool is halted after it has gone to another call
        self._pools: list[Pool] = []
        self.is_set = False

    def set(self) -> None:
        """End the jobs."""
        with self._lock:
            self.is_set = True
            for pool in self._pools:
                pool.words[HALTED] = 1

    def watch(self, pool: Pool) -> None:
        """Halt a pool if the switch is or gets set, until `release`."""
        with self._lock:
            self._pools.append(pool)
            if self.is_set:
                pool.words[HALTED] = 1

    def release(self, pool: Pool) -> None:
        """Leave a pool alone."""
        with self._lock:
            self._pools.remove(pool)


#: The switches that can end the jobs of the present thread.
halts: ContextVar[tuple[Halt, ...]] = ContextVar("halts", default=())
#: The pools without a caller.
_idle: list[Pool] = []
if hasattr(os, "register_at_fork"):  # a child has none of the pools' threads
    os.register_at_fork(after_in_child=_idle.clear)


def run(job: Array) -> int:
    """Run a bound job, and return its first count."""
    try:
        pool = _idle.pop()
    except IndexError:
        pool = Pool()
    pool.words[SERVE] = serve.loaded
    pool.words[HALTED] = 0
    switches = halts.get()
    for switch in switches:
        switch.watch(pool)
    try:
        count = 0 if switches and pool.words[HALTED] else launch.call(job, pool.address)
    finally:
        for switch in switches:
            switch.release(pool)
        _idle.append(pool)
    for switch in switches:
        if switch.is_set:
            raise CancelledError
    return count


def sharing() -> int:
    """Return the address of the code that runs a job on helpers."""
    serve.address()
    return share.address()


def counts_of(job: Array) -> list[int]:
    """Return all the counts of a job's last run."""
    return job[COUNTS : COUNTS + MAX_COUNTS].tolist()


class kernel(Compiled):
    """A function that Python calls. It runs without the GIL, and returns up to three counts.

    If its first parameter is `queue`, that is the job itself: the kernel claims its items from it
    on several threads, or it runs further jobs through it.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._addresses: dict[int, int] = {}
        self._has_queue = function.__code__.co_varnames[:1] == ("queue",)

    def bind(
        self,
        job: Array,
        settings: tuple[int, ...],
        shared: tuple[Any, ...],
        own: tuple[tuple[Any, ...], ...],
    ) -> None:
        """Write the code's address and the arguments into a job. They must outlive its runs."""
        shared = (job, *shared) if self._has_queue else shared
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


def new_job(threads: int) -> Array:
    """Return room for a job of so many threads."""
    return np.empty(HEADER + threads * MAX_WIDTH, np.int64)
