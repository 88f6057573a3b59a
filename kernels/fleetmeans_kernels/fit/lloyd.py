"""Repeating the jobs of an iteration for as long as the driver has nothing to decide."""

from typing import NamedTuple

from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import ATTENTION, COUNTS
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.ledger import COUNT, INERTIA, LEDGER, SHIFT

#: The columns of the log, which has a row for each iteration; and their number.
LOG_SCREENED, LOG_RECHECKED, LOG_MOVED, LOG_SHIFT, LOG_INERTIA, LOG = range(6)
#: How far the iteration has come that is left to the driver: the last of its jobs that has run.
NOT_BEGUN, ASSIGNED, MOVED, UPDATED = range(4)


class IterationJobs(NamedTuple):
    """The bound jobs of one iteration.

    Each is an int64 array. After a run it has its counts from the index COUNTS on, and the third of
    them at ATTENTION. `run_job` runs one, and returns False if it was interrupted.
    """

    assign: Array  # labels the rows, and counts the distances that it has screened and rechecked
    move: Array  # moves the rows between the sums, and counts them
    update: Array  # replaces the centers with the means


@inlined
def _has_empty_cluster(ledger: Array) -> bool:
    """Tell whether the updater's (k, LEDGER) ledger has a cluster without rows."""
    empty = False
    for j in range(len(ledger)):
        empty |= vector.get(ledger, j * LEDGER + COUNT) == 0
    return empty


@inlined
def _summed(report: Array, row: int) -> float:
    """Return the sum over all clusters of one row of an update's report, added in order.

    The report has a column for each cluster. Its row SHIFT has the centers' squared shifts, and its
    row INERTIA the clusters' inertias to their old centers.
    """
    result = 0.0
    k = report.shape[1]
    for j in range(k):
        result += vector.get(report, row * k + j)
    return result


@kernel
def run_ahead(
    queue: Array,
    jobs: IterationJobs,
    ledger: Array,
    report: Array,
    few_moves: int,
    ceiling: float,
    log: Array,
) -> tuple[int, int]:
    """Iterate until `log` is full, or until an iteration leaves the driver something to decide.

    That is so if a job is interrupted or needs attention, at most `few_moves` rows move, a cluster
    is empty, or the summed squared shift is not above `ceiling`. The move job keeps `ledger`, and
    the update job writes `report`. Each whole iteration fills a row of `log`, (most, LOG) float64.
    Returns the number of whole iterations, and how far the next has come (NOT_BEGUN to UPDATED).
    """
    assign, move, update = jobs
    for done in range(len(log)):
        if not run_job(queue, assign) or vector.get(assign, ATTENTION):
            return done, ASSIGNED
        if not run_job(queue, move):
            return done, MOVED
        if vector.get(move, COUNTS) <= few_moves or _has_empty_cluster(ledger):
            return done, MOVED
        if not run_job(queue, update) or vector.get(update, ATTENTION):
            return done, UPDATED
        shift = _summed(report, SHIFT)
        if not shift > ceiling:
            return done, UPDATED
        vector.store(log, done * LOG + LOG_SCREENED, vector.get(assign, COUNTS))
        vector.store(log, done * LOG + LOG_RECHECKED, vector.get(assign, COUNTS + 1))
        vector.store(log, done * LOG + LOG_MOVED, vector.get(move, COUNTS))
        vector.store(log, done * LOG + LOG_SHIFT, shift)
        vector.store(log, done * LOG + LOG_INERTIA, _summed(report, INERTIA))
    return len(log), NOT_BEGUN
