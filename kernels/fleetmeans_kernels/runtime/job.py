"""Jobs as Python holds and runs them.

A job is an int64 array: HEADER words, and then a frame of arguments for each thread. COUNTS,
ATTENTION and WORK are offsets in that header. A pool's word HALTED tells its job to end.
"""

import ctypes
import os
import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from fleetmeans_kernels.runtime.arguments import WORD_BYTES
from fleetmeans_kernels.runtime.pool import HALTED, POOL_WORDS, SERVE, launch, serve, share
from fleetmeans_kernels.runtime.queue import ATTENTION, COUNTS, HEADER, MAX_WIDTH, WORK

_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


class Pool:
    """The int64 words through which one calling thread and its helper threads share a job.

    They start as zeros, and are never freed, since helpers may outlive Python.
    """

    def __init__(self) -> None:
        self.address: int = _allocate(POOL_WORDS, WORD_BYTES)
        self.words = (ctypes.c_int64 * POOL_WORDS).from_address(self.address)


class Halt:
    """A switch that cancels the running and future jobs of each thread that has it in `halts`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that no pool is halted after it has gone to another call
        self._pools: list[Pool] = []
        self.is_set = False

    def set(self) -> None:
        """Set the switch for good, and halt the pools that it watches."""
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
        """Stop watching a pool, whose job has ended."""
        with self._lock:
            self._pools.remove(pool)


#: The switches that can end the jobs of the present thread.
halts: ContextVar[tuple[Halt, ...]] = ContextVar("halts", default=())
#: The pools without a caller.
_idle: list[Pool] = []
if hasattr(os, "register_at_fork"):  # a child has none of the pools' threads
    os.register_at_fork(after_in_child=_idle.clear)


class BoundJob(np.ndarray[Any, np.dtype[np.int64]]):
    """One call of a kernel, ready to be run any number of times.

    Its words hold the addresses of the arguments, and `arguments` holds the objects themselves, so
    they live as long as the job does. A job is an array, and so it can be an argument of another
    job, which then keeps it alive in turn.
    """

    __slots__ = ("arguments",)
    arguments: tuple[Any, ...]

    def _refuse_copy(self, *_: Any) -> NoReturn:
        raise TypeError("A bound job cannot be copied or pickled, since it holds addresses.")

    __copy__ = _refuse_copy
    __deepcopy__ = _refuse_copy
    __reduce_ex__ = _refuse_copy

    def keep_alive(self, jobs: "tuple[BoundJob, ...]") -> None:
        """Hold some jobs too, of which this one has been given only the addresses."""
        self.arguments += jobs

    def run(self) -> int:
        """Run the job, and return its first count. Raise CancelledError if a `Halt` is set."""
        try:
            pool = _idle.pop()
        except IndexError:
            pool = Pool()
        # The address of the loop that a new helper runs. It is zero before `sharing_code`.
        pool.words[SERVE] = serve.loaded
        pool.words[HALTED] = 0
        switches = halts.get()
        for switch in switches:
            switch.watch(pool)
        try:
            # `launch` is compiled code that runs the job on this pool, and waits for its end.
            is_halted = switches and pool.words[HALTED]
            count = 0 if is_halted else launch.call(self, pool.address)
        finally:
            for switch in switches:
                switch.release(pool)
            _idle.append(pool)
        for switch in switches:
            if switch.is_set:
                raise CancelledError
        return count

    @property
    def counts(self) -> tuple[int, int, int]:
        """The three counts of the last run, each summed over the threads."""
        return self.item(COUNTS), self.item(COUNTS + 1), self.item(COUNTS + 2)

    @property
    def attention(self) -> int:
        """The last run's third count. If it is not zero, the job has left something to Python."""
        return self.item(ATTENTION)

    @property
    def work(self) -> int:
        """The estimated nanoseconds of a run, or zero if unknown. A brief job keeps the GIL."""
        return self.item(WORK)

    @work.setter
    def work(self, nanoseconds: int) -> None:
        self[WORK] = nanoseconds


def empty_job(threads: int) -> BoundJob:
    """Return a job whose words are not yet written, with room for `threads` frames."""
    return BoundJob(HEADER + threads * MAX_WIDTH, np.int64)


def sharing_code() -> int:
    """Load the code that runs jobs on helper threads, and return the address of `share`.

    `share` hands a job's frames out, and `serve` is the loop in which a helper takes them. A job
    that needs helpers has that address in its header.
    """
    serve.address()
    return share.address()
