"""Helper threads that run jobs without ever taking the GIL.

Numba's `prange` is unsafe after a fork or from two callers at once, and ignores thread limits. A
*pool* is an int64 array that belongs to one calling thread at a time. The caller offers the frames
of a job (see `queue.py`), and each helper that takes a frame runs the kernel on it. Frames that are
still free when the work is done are withdrawn, so a helper that is slow to wake delays nobody. A
helper that has had no work for a while ends, and the next job that wants it starts it again.

Threads and locks are those of Python's stable C API, which exist on every platform.

A job is an int64 array too: HEADER words, and then THREADS frames of WIDTH words. The kernel at the
address FUNCTION claims the items from NEXT up to END, of ITEMS in all, and leaves its counts at the
start of its frame. The header also has their sums at COUNTS, the job's WORK, the polls before a
thread sleeps (SPINS), the address of its POOL, and that of `share` (SHARE) if it needs helpers.

`peek`, `exchange` and `fetch_add` read, replace and add to a word atomically, and return what it
held. `words_at` views the memory at an address as an int64 array.
"""

import numpy as np

from fleetmeans_kernels.runtime.arguments import WORD_BYTES, data_of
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

# The offsets of a pool's words.
#: The address of the job that is on offer.
JOB = 0
#: How many of the job's frames no helper has taken. It falls below zero if helpers come too late.
FREE_FRAMES = 1
#: How many helpers have finished the job.
DONE = 2
#: The value of DONE at which the caller wants to be woken.
AWAITED = 3
#: How many helpers are awake and polling for a free frame.
POLLING = 4
#: How many times a thread polls before it sleeps.
POLLS = 5
#: A spin lock. The caller holds it during a job, and a helper while it leaves the pool.
GUARD = 6
#: The highest slot that has a helper.
LAST_HELPER = 8
#: The address of the code of `serve`, which a new helper runs.
SERVE = 9
#: Nanoseconds of work since the last check for signals.
UNCHECKED_WORK = 10
#: Whether the caller's job is to end. Ctrl-C sets it, and so may another thread.
HALTED = 11
#: How many helpers exist.
HELPERS = 12
#: Where the *slots* start: a few words for each thread. Slot 0 is the caller's.
SLOTS = 16

# The offsets of a slot's words.
#: The address of the pool.
OWNER = 0
#: A lock that stays held. The thread sleeps by waiting for it, and is woken by its release.
LOCK = 1
#: Whether the thread sleeps, or is about to.
ASLEEP = 2
#: Whether the slot's helper exists.
ALIVE = 3
#: Words in a slot.
SLOT_WORDS = 4

#: Words in a pool.
POOL_WORDS = SLOTS + SLOT_WORDS * (1 + MAX_THREADS)
#: Nanoseconds between two checks for Ctrl-C.
SIGNAL_WORK = 20_000_000
_SIGNAL_MICROSECONDS = SIGNAL_WORK // 1000
#: Nanoseconds that are added to each job's work, so that empty jobs also lead to a check.
DISPATCH_WORK = 100
#: Nanoseconds up to which a job keeps the GIL: getting it back from another thread takes longer.
BRIEF_WORK = 20_000
#: Sleepers that one thread wakes. Each of them wakes as many more, while there is work.
FAN_OUT = 2
#: Microseconds without work after which a helper ends.
IDLE_MICROSECONDS = 1_000_000
#: The timeout that lets a thread wait for a lock without a limit.
_FOREVER = -1
#: What `_start_thread` returns if the system allows no more threads.
_NO_THREAD = -1

_yield_core = external("sched_yield", np.int32)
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
    return address_of(pool) + WORD_BYTES * (SLOTS + SLOT_WORDS * thread)


@inlined
def _lock_for(slot: Array, microseconds: int) -> bool:
    """Wait up to `microseconds` for a slot's lock, and tell whether it was acquired."""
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
    """Put a slot's thread to sleep until it is woken, or for `microseconds` at most.

    It does not sleep if `pool[counter] >= least` already. Return whether the time ran out.
    """
    exchange(slot, ASLEEP, 1)
    sleeps = peek(pool, counter) < least
    if sleeps and _lock_for(slot, microseconds):
        return False
    if exchange(slot, ASLEEP, 0) == 0:
        _lock_for(slot, _FOREVER)  # another thread is releasing the lock, which must end up held
        return False
    return sleeps


@inlined
def _spin(pool: Array, counter: int, least: int) -> bool:
    """Poll until `pool[counter] >= least`, POLLS times at most, and tell whether that holds.

    Between two polls, any other thread that wants this core gets it.
    """
    for _ in range(peek(pool, POLLS)):
        if peek(pool, counter) >= least:
            break
        _yield_core()
    return peek(pool, counter) >= least


@inlined
def _wake_helpers(pool: Array) -> None:
    """Wake a helper for each free frame that no polling helper will take, up to FAN_OUT."""
    wanted = peek(pool, FREE_FRAMES) - peek(pool, POLLING)
    wanted = wanted if wanted < FAN_OUT else FAN_OUT
    for helper in range(1, 1 + peek(pool, LAST_HELPER)):
        if wanted <= 0:
            break
        if _wake(words_at(_slot(pool, helper))):
            wanted -= 1


@inlined
def _run_frame(job: Array, thread: int) -> None:
    """Run the job's kernel on one thread's frame, and add its counts to those of the job."""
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
    """Run the frames that a pool offers, as the helper of one slot, until none come for a while."""
    slot = words_at(slot_address)
    pool = words_at(slot[OWNER])
    while True:
        fetch_add(pool, POLLING, 1)
        free = 0  # the free frames just before this helper took one
        if _spin(pool, FREE_FRAMES, 1):
            free = fetch_add(pool, FREE_FRAMES, -1)
        fetch_add(pool, POLLING, -1)
        if free > 0:
            job = words_at(peek(pool, JOB))
            if peek(job, NEXT) < peek(job, END):
                _wake_helpers(pool)
            _run_frame(job, job[THREADS] - free)
            if fetch_add(pool, DONE, 1) + 1 >= peek(pool, AWAITED):
                _wake(words_at(_slot(pool, 0)))
        elif _sleep(slot, pool, FREE_FRAMES, 1, IDLE_MICROSECONDS) and _leave(pool, slot):
            return 0


@inlined
def _start_helpers(pool: Array, wanted: int) -> int:
    """Start helpers until `wanted` exist or the system refuses. Return how many exist.

    Each slot on the way gets its lock, the caller's slot too.
    """
    thread = 0
    while pool[HELPERS] < wanted:
        slot = words_at(_slot(pool, thread))
        if not slot[LOCK]:
            slot[OWNER] = address_of(pool)
            slot[LOCK] = _new_lock()
            _lock_for(slot, 0)
        if thread and not slot[ALIVE]:
            if _start_thread(pool[SERVE], _slot(pool, thread)) == _NO_THREAD:
                break
            slot[ALIVE] = 1
            pool[HELPERS] += 1
            if thread > pool[LAST_HELPER]:
                exchange(pool, LAST_HELPER, thread)
        thread += 1
    return pool[HELPERS]


@inlined
def _check_signals(pool: Array) -> None:
    """Run Python's signal handlers, and set HALTED if one raises.

    The exception stays pending, so Python raises it when `launch` returns.
    """
    if not peek(pool, HALTED):
        state = _borrow_gil()
        if _handle_signals() != 0:
            pool[HALTED] = 1
        _return_gil(state)
    pool[UNCHECKED_WORK] = 0


@inlined
def _await(pool: Array, job: Array, helpers: int) -> None:
    """Wait until `helpers` helpers have finished the job. A halt or Ctrl-C empties its queue."""
    exchange(pool, AWAITED, helpers)
    if not job[WAITS]:
        _spin(pool, DONE, helpers)
    while peek(pool, DONE) < helpers:
        _sleep(words_at(_slot(pool, 0)), pool, DONE, helpers, _SIGNAL_MICROSECONDS)
        if peek(pool, DONE) < helpers:
            _check_signals(pool)
        if peek(pool, HALTED):
            exchange(job, END, 0)


@c_function
def share(job_address: int) -> int:
    """Run a job on the helpers of its pool, and return when it is done.

    The caller runs frame 0 itself, unless the job has WAITS set and a helper exists. Long jobs
    have it set, because a thread sees no signal while it is in a kernel.
    """
    job = words_at(job_address)
    pool = words_at(job[POOL])
    offered = job[THREADS] if job[WAITS] else job[THREADS] - 1
    while exchange(pool, GUARD, 1) != 0:
        _yield_core()
    if _start_helpers(pool, offered) == 0:
        exchange(pool, GUARD, 0)
        _run_frame(job, 0)
        return 0
    pool[JOB] = job_address
    pool[DONE] = 0
    pool[AWAITED] = 1
    pool[POLLS] = job[SPINS]
    exchange(pool, FREE_FRAMES, offered)
    _wake_helpers(pool)
    if job[WAITS]:
        _await(pool, job, 1)  # the first to finish has found the queue empty
    else:
        _run_frame(job, 0)
    free = exchange(pool, FREE_FRAMES, 0)
    taken = offered - free if free > 0 else offered
    _await(pool, job, taken)
    exchange(pool, GUARD, 0)
    return 0


@inlined
def run_job(queue: Array, job: Array) -> bool:
    """Run `job` from its first item, in compiled code.

    `queue` is the job that is running now, on one thread, and `job` uses its pool. Return False if
    the caller must end, after Ctrl-C or a halt.
    """
    pool = words_at(queue[POOL])
    job[NEXT] = 0
    job[END] = job[ITEMS]
    job[POOL] = queue[POOL]
    for at in range(MAX_COUNTS):
        job[COUNTS + at] = 0
    if job[SHARE]:
        call_at(job[SHARE], address_of(job))
    else:
        _run_frame(job, 0)
    pool[UNCHECKED_WORK] += job[WORK] + DISPATCH_WORK
    if pool[UNCHECKED_WORK] >= SIGNAL_WORK:
        _check_signals(pool)
    return not peek(pool, HALTED)


@c_function
def launch(job: object, pool_address: int) -> int:
    """Run a job for Python, without the GIL unless the job is brief. Return its first count.

    `job` arrives as the address of the array object, from which `data_of` finds its words.
    """
    words = words_at(data_of(job))
    words[POOL] = pool_address
    is_brief = 0 < words[WORK] <= BRIEF_WORK
    state = 0 if is_brief else _drop_gil()
    run_job(words, words)
    if state:
        _retake_gil(state)
    return words[COUNTS]
