"""Calculate how much faster a default fit would be on many cores.

    python -m benchmarks.cores

A fit is planned for 2, 16 or 64 threads. Each of its parallel jobs is cut into the ranges that
those threads would claim, and each range is run and timed alone. The ranges are then dealt to the
threads as a queue would deal them. All time outside those jobs counts as serial. Memory is assumed
to keep up with any number of cores.
"""

import ctypes
import heapq
import math
import time
import timeit
from unittest import mock

import numpy as np

import fleetmeans
from benchmarks import datasets
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.runtime import queue

#: Seconds to hand a job to waiting threads and to collect them, for each doubling of their number.
DOUBLING_SECONDS = 1e-6
#: Further seconds for each thread, since all threads write to the same counters.
THREAD_SECONDS = 0.2e-6
WORKLOADS = [("colors", 64), ("patches", 256), ("fashion", 100), ("glosses", 64)]
Code = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Simulation:
    """Replaces the code that shares a job among threads, and calculates what that would take."""

    def __init__(self):
        self.real = 0.0
        self.calculated = 0.0
        self.dispatches = 0

    def share(self, address):
        began = time.perf_counter()
        job = (ctypes.c_int64 * (queue.HEADER + queue.MAX_COUNTS)).from_address(address)
        run = Code(job[queue.FUNCTION])
        ends = [0.0] * job[queue.THREADS]
        for first in range(0, job[queue.ITEMS], job[queue.STEP]):
            job[queue.NEXT] = first
            job[queue.END] = min(first + job[queue.STEP], job[queue.ITEMS])
            start = time.perf_counter()
            run(address + 8 * queue.HEADER)
            heapq.heapreplace(ends, ends[0] + time.perf_counter() - start)
            for at in range(queue.MAX_COUNTS):
                job[queue.COUNTS + at] += job[queue.HEADER + at]
        self.calculated += (
            max(ends) + DOUBLING_SECONDS * math.log2(len(ends)) + THREAD_SECONDS * len(ends)
        )
        self.dispatches += 1
        self.real += time.perf_counter() - began
        return 0


def calculate(fit, cores):
    """Return a fit's seconds on `cores` cores, its serial seconds, its job count and its model."""
    simulation = Simulation()
    bind = Job.bind
    share = Code(simulation.share)

    def bind_to_simulation(job, *args, **options):
        words = bind(job, *args, **options)
        words[queue.SHARE] = (
            ctypes.cast(share, ctypes.c_void_p).value if words[queue.THREADS] > 1 else 0
        )
        return words

    with mock.patch.object(Job, "bind", bind_to_simulation):
        start = time.perf_counter()
        model = fit(cores)
        serial = time.perf_counter() - start - simulation.real
    return serial + simulation.calculated, serial, simulation.dispatches, model


def report(name, X, k):
    def fit(threads):
        return fleetmeans.KMeans(k, random_state=0, n_threads=threads).fit(X)

    def best(threads, timer=time.perf_counter):
        return min(timeit.repeat(lambda: fit(threads), timer=timer, repeat=3, number=1))

    centers = fit(1).cluster_centers_
    one = best(1)
    cells = [f"{one:.2f} s", f"{best(64, time.process_time) / one:.2f}", f"{one / best(2):.1f}x"]
    for cores in 2, 16, 64:
        seconds, serial, dispatches, model = min(
            (calculate(fit, cores) for _ in range(2)), key=lambda run: run[0]
        )
        assert np.array_equal(model.cluster_centers_, centers)
        cells.append(f"{one / seconds:.1f}x")
    print(
        f"| {name}, k={k} | {' | '.join(cells)} | {serial / one:.1%} | {dispatches:,} |", flush=True
    )


if __name__ == "__main__":
    print(
        "| Fit | One thread | CPU time, 64 threads / one | Measured, 2 cores "
        "| 2 cores | 16 cores | 64 cores | Serial | Jobs |"
    )
    for name, k in WORKLOADS:
        report(name, getattr(datasets, name)(), k)
