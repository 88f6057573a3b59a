"""Many iterations in one call of compiled code, for parts whose steps are jobs."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.fit.lloyd import Iteration
from fleetmeans.engine.parts.assigner import CompiledPass, Pass
from fleetmeans.engine.parts.updater import CompiledUpdate
from fleetmeans_kernels.fit import lloyd
from fleetmeans_kernels.update.ledger import LEDGER, REPORT

#: The most iterations in one call.
MOST_ITERATIONS = 1000


def as_iteration(logged: list[float], pairs: int, idle_inertia: float) -> Iteration:
    """Return a row of the kernel's log as an iteration.

    `pairs` is n * k. `idle_inertia` is that of the idle rows, which the log leaves out. Rounding
    can make the logged inertia negative.
    """
    return Iteration(
        inertia=max(logged[lloyd.LOG_INERTIA], 0.0) + idle_inertia,
        moved=int(logged[lloyd.LOG_MOVED]),
        shift=logged[lloyd.LOG_SHIFT],
        skipped=1 - min(logged[lloyd.LOG_SCREENED] / pairs, 1.0),
    )


class Progress(NamedTuple):
    """How far the loop has come: its whole iterations, and the jobs of the next that it has run."""

    log: list[list[float]]  # a row for each whole iteration, with the kernel's LOG columns
    has_assigned: bool  # has run the pass, which may have given up
    has_moved: bool  # has also moved them between the clusters' sums
    has_updated: bool  # has also run the update, which may need attention


def run_compiled_loop(
    assigning: CompiledPass, updating: CompiledUpdate, most: int, ceiling: float
) -> Progress:
    """Iterate up to `most` times, or until the driver must decide something.

    It must once a job needs attention, at most `assigning.few_moves` rows move, a cluster is empty,
    or the summed squared shift is at most `ceiling`. It also returns after `MOST_ITERATIONS`, and
    after `assigning.most_passes`, when the assigner's plan is due for review.
    """
    k = len(updating.ledger)
    # The kernel checks no bounds. It reads counts from the ledger, and each cluster's shift and
    # inertia from the report.
    assert updating.ledger.shape == (k, LEDGER) and updating.report.shape == (REPORT, k)
    iterations = int(min(most, assigning.most_passes, MOST_ITERATIONS))
    rows = np.empty((iterations, lloyd.LOG))
    jobs = lloyd.IterationJobs(assigning.job, updating.move, updating.update)
    loop = lloyd.run_ahead.job(
        jobs, updating.ledger, updating.report, assigning.few_moves, float(ceiling), rows
    )
    loop.run()
    done, stage, _ = loop.counts  # the whole iterations, and the last job of the next that has run
    log = rows[:done].tolist()
    screened = int(sum([row[lloyd.LOG_SCREENED] for row in log]))
    rechecked = int(sum([row[lloyd.LOG_RECHECKED] for row in log]))
    assigning.record(done, Pass(screened, rechecked, gave_up=0))  # the planner goes by these
    return Progress(log, stage >= lloyd.ASSIGNED, stage >= lloyd.MOVED, stage >= lloyd.UPDATED)
