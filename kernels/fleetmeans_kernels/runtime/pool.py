"""Helper threads that run jobs without ever taking the GIL.

Numba's `prange` is unsafe after a fork or from two callers at once, and ignores thread limits. A
*pool* is an int64 array that belongs to one caller at a time. The caller offers *seats* at a job;
each helper that takes one runs the kernel on that seat's frame. Seats that are still free when the
work is done are withdrawn, so a helper that is slow to wake delays nobody. A helper that has
had no work for a while ends, and the next job that wants it starts it again.

Threads and locks are those of Python's stable C API, which exist on every platform.
"""

import sys

import numpy as np

from fleetmeans_kernels.runtime.arguments import data_of
from fleetmeans_kernels.runtime.jit import Array, external, inlined
from fleetmeans_kernels.runtime.loader import c_function
from fleetmeans_kernels.runtime.queue import (
    COUNTS,
    END,
    FUNCTION,
    HEADER,
    ITEMS,
    MAX_COUNTS,
    NEXT,
    POOL,
    SHARE,
    SPINS,
    THREADS,
    WAITS,
    WIDTH,
    WORK,
)
from fleetmeans_kernels.runtime.raw import address_of, call_at, exchange, fetch_add, peek, words_at

#: The most threads of one job.
MAX_THREADS = 4096
#: The pool's counters: the job's address, its free seats, the helpers that have finished it, how
#: many of those the caller waits for, the helpers that look for a seat, and their looks.
JOB, SEATS, DONE, AWAITED, LOOKING, LOOKS = range(6)
#: Held by the caller during a job, or by a helper while it leaves the pool.
GUARD = 6
#: The caller's own: the last slot with a helper, the address of `serve`, the nanoseconds of work
#: since the last look for a signal, and whether its call is to end, which another thread may set.
LAST_HELPER, SERVE, UNCHECKED_WORK, HALTED = range(8, 12)
#: The helpers that exist.
HELPERS = 12
#: Each thread has a *slot*, the caller's first: the pool's address, a lock to sleep on, and flags
#: for whether the thread sleeps and whether it exists.
OWNER, LOCK, ASLEEP, ALIVE, SLOT = range(5)
SLOTS = 16
POOL_WORDS = SLOTS + SLOT * (1 + MAX_THREADS)
#: Nanoseconds between two looks for Ctrl-C.
SIGNAL_WORK = 20_000_000
#: Nanoseconds that any job counts as.
DISPATCH_WORK = 100
#: Nanoseconds up to which a job keeps the GIL: getting it back from another thread takes longer.
BRIEF_WORK = 20_000
#: Sleepers that one thread wakes. Each of them wakes as many more, while there is work.
FAN_OUT = 2
#: Microseconds without work after which a helper ends.
IDLE_MICROSECONDS = 1_000_000

_give_way = external("SwitchToThread" if sys.platform == "win32" else "sched_yield", np.int32)
# It returns an unsigned long, which has 32 bits on Windows. No thread's number ends in 32 ones.
_start_thread = external("PyThread_start_new_thread", np.int32)
_new_lock = external("PyThread_allocate_lock", np.int64)
_acquire = external("PyThread_acquire_lock_timed", np.int32)
_release = external("PyThread_release_lock", None)
_drop_gil = external("PyEval_SaveThread", np.int64)
_retake_gil = external("PyEval_RestoreThread", None)
_borrow_gil = external("PyGILState_Ensure", np.int32)
_return_gil = external("PyGILState_Release", None)
_handle_signals = external("PyErr_CheckSignals", np.int32)


@inlined
def _slot(pool: Array, thread: int) -> int:
    """Return the address of a thread's slot."""
    return address_of(pool) + 8 * (SLOTS + SLOT * thread)


@inlined
def _lock_for(slot: Array, microseconds: int) -> bool:
    return _acquire(slot[LOCK], microseconds, np.int32(0)) == 1


@inlined
def _wake(slot: Array) -> bool:
    """Wake a slot's thread, and tell whether it was asleep."""
    asleep = peek(slot, ASLEEP) != 0 and exchange(slot, ASLEEP, 0) != 0
    if asleep:
        _release(slot[LOCK])
    return asleep


@inlined
def _sleep(slot: Array, pool: Array, counter: int, least: int, microseconds: int) -> bool:
    """Sleep until woken or for so long, unless a counter is at `least`. Tell if time ran out."""
    exchange(slot, ASLEEP, 1)
    sleeps = peek(pool, counter) < least
    if sleeps and _lock_for(slot, microseconds):
        return False
    if exchange(slot, ASLEEP, 0) == 0:
        _lock_for(slot, -1)  # another thread is releasing the lock, which must end up held
        return False
    return sleeps


@inlined
def _spin(pool: Array, counter: int, least: int) -> bool:
    """Look for a counter to reach a value, giving way to any thread that wants this core."""
    for _ in range(peek(pool, LOOKS)):
        if peek(pool, counter) >= least:
            break
        _give_way()
    return peek(pool, counter) >= least


@inlined
def _wake_helpers(pool: Array) -> None:
    wanted = peek(pool, SEATS) - peek(pool, LOOKING)
    wanted = wanted if wanted < FAN_OUT else FAN_OUT
    for helper in range(1, 1 + peek(pool, LAST_HELPER)):
        if wanted <= 0:
            break
        wanted -= _wake(words_at(_slot(pool, helper)))


@inlined
def _run_frame(job: Array, thread: int) -> None:
    frame = job[HEADER + thread * job[WIDTH] :]
    call_at(job[FUNCTION], address_of(frame))
    for at in range(MAX_COUNTS):
        if frame[at]:
            fetch_add(job, COUNTS + at, frame[at])


@inlined
def _leave(pool: Array, slot: Array) -> bool:
    """Take a helper out of its pool, unless a job may be counting on it. Tell whether it is out."""
    if exchange(pool, GUARD, 1) != 0:
        return False
    slot[ALIVE] = 0
    pool[HELPERS] -= 1
    while pool[LAST_HELPER] and not words_at(_slot(pool, pool[LAST_HELPER]))[ALIVE]:
        pool[LAST_HELPER] -= 1
    exchange(pool, GUARD, 0)
    return True


@c_function
def serve(slot_address: int) -> int:
    """Be a helper, until no work has come for a while."""
    slot = words_at(slot_address)
    pool = words_at(slot[OWNER])
    while True:
        fetch_add(pool, LOOKING, 1)
        seat = fetch_add(pool, SEATS, -1) if _spin(pool, SEATS, 1) else 0
        fetch_add(pool, LOOKING, -1)
        if seat > 0:
            job = words_at(peek(pool, JOB))
            if peek(job, NEXT) < peek(job, END):
                _wake_helpers(pool)
            _run_frame(job, job[THREADS] - seat)
            if fetch_add(pool, DONE, 1) + 1 >= peek(pool, AWAITED):
                _wake(words_at(_slot(pool, 0)))
        elif _sleep(slot, pool, SEATS, 1, IDLE_MICROSECONDS) and _leave(pool, slot):
            return 0


@inlined
def _start_helpers(pool: Array, wanted: int) -> int:
    """Start helpers as far as they are wanted and the system allows. Return how many there are."""
    thread = 0
    while pool[HELPERS] < wanted:
        slot = words_at(_slot(pool, thread))
        if not slot[LOCK]:
            slot[OWNER] = address_of(pool)
            slot[LOCK] = _new_lock()
            _lock_for(slot, 0)
        if thread and not slot[ALIVE]:
            if _start_thread(pool[SERVE], _slot(pool, thread)) == -1:
                break
            slot[ALIVE] = 1
            pool[HELPERS] += 1
            if thread > pool[LAST_HELPER]:
                exchange(pool, LAST_HELPER, thread)
        thread += 1
    return pool[HELPERS]


@inlined
def _look_for_signals(pool: Array) -> None:
    """Run Python's signal handlers, and halt if one raises. The exception stays set."""
    if not peek(pool, HALTED):
        state = _borrow_gil()
        if _handle_signals() != 0:
            pool[HALTED] = 1
        _return_gil(state)
    pool[UNCHECKED_WORK] = 0


@inlined
def _await(pool: Array, job: Array, helpers: int) -> None:
    """Wait until so many helpers are done. Ctrl-C empties their queue."""
    exchange(pool, AWAITED, helpers)
    if not job[WAITS]:
        _spin(pool, DONE, helpers)
    while peek(pool, DONE) < helpers:
        _sleep(words_at(_slot(pool, 0)), pool, DONE, helpers, SIGNAL_WORK // 1000)
        if peek(pool, DONE) < helpers:
            _look_for_signals(pool)
        if peek(pool, HALTED):
            exchange(job, END, 0)


@c_function
def share(job_address: int) -> int:
    """Run a job together with helpers.

    A thread sees no signal while it is in a kernel, so for long work the caller only waits.
    """
    job = words_at(job_address)
    pool = words_at(job[POOL])
    seats = job[THREADS] - 1 + job[WAITS]
    while exchange(pool, GUARD, 1) != 0:
        _give_way()
    if _start_helpers(pool, seats) == 0:
        exchange(pool, GUARD, 0)
        _run_frame(job, 0)
        return 0
    pool[JOB] = job_address
    pool[DONE] = 0
    pool[AWAITED] = 1
    pool[LOOKS] = job[SPINS]
    exchange(pool, SEATS, seats)
    _wake_helpers(pool)
    if job[WAITS]:
        _await(pool, job, 1)  # the first to finish has found the queue empty
    else:
        _run_frame(job, 0)
    free = exchange(pool, SEATS, 0)
    _await(pool, job, seats - (free if free > 0 else 0))
    exchange(pool, GUARD, 0)
    return 0


@inlined
def run_job(queue: Array, job: Array) -> bool:
    """Run a job from within another, of one thread. Return False if that must end (Ctrl-C)."""
    pool = words_at(queue[POOL])
    job[NEXT], job[END], job[POOL] = 0, job[ITEMS], queue[POOL]
    for at in range(MAX_COUNTS):
        job[COUNTS + at] = 0
    if job[SHARE]:
        call_at(job[SHARE], address_of(job))
    else:
        _run_frame(job, 0)
    pool[UNCHECKED_WORK] += job[WORK] + DISPATCH_WORK
    if pool[UNCHECKED_WORK] >= SIGNAL_WORK:
        _look_for_signals(pool)
    return not peek(pool, HALTED)


@c_function
def launch(job: object, pool_address: int) -> int:
    """Run a job for Python, and return its first count."""
    words = words_at(data_of(job))
    words[POOL] = pool_address
    state = 0 if 0 < words[WORK] <= BRIEF_WORK else _drop_gil()
    run_job(words, words)
    if state:
        _retake_gil(state)
    return words[COUNTS]
