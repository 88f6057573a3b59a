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
    """Return a row of the kernel's log as an iteration. `pairs` is n * k."""
    return Iteration(
        inertia=max(logged[lloyd.LOG_INERTIA], 0.0) + idle_inertia,
        moved=int(logged[lloyd.LOG_MOVED]),
        shift=logged[lloyd.LOG_SHIFT],
        skipped=1 - min(logged[lloyd.LOG_SCREENED] / pairs, 1.0),
    )


class Progress(NamedTuple):
    """How far the loop has come: its whole iterations, and the jobs of the next that it has run."""

    log: list[list[float]]  # a row for each whole iteration, with the kernel's LOG columns
    has_assigned: bool  # has labeled the rows
    has_moved: bool  # has also moved them between the clusters' sums
    has_updated: bool  # has also moved the centers


def run_compiled_loop(
    assigning: CompiledPass, updating: CompiledUpdate, most: int, ceiling: float
) -> Progress:
    """Iterate up to `most` times, or until the driver must decide something.

    `ceiling` is the shift at or below which the driver must test its tolerance.
    """
    k = len(updating.ledger)
    assert updating.ledger.shape == (k, LEDGER) and updating.report.shape == (REPORT, k)
    iterations = int(min(most, assigning.most_passes, MOST_ITERATIONS))
    rows = np.empty((iterations, lloyd.LOG))
    jobs = lloyd.IterationJobs(assigning.job, updating.move, updating.update)
    loop = lloyd.run_ahead.job(
        jobs, updating.ledger, updating.report, assigning.few_moves, float(ceiling), rows
    )
    loop.run()
    done, stage, _ = loop.counts
    log = rows[:done].tolist()
    screened = int(sum([row[lloyd.LOG_SCREENED] for row in log]))
    rechecked = int(sum([row[lloyd.LOG_RECHECKED] for row in log]))
    assigning.record(done, Pass(screened, rechecked, gave_up=0))
    return Progress(log, stage >= lloyd.ASSIGNED, stage >= lloyd.MOVED, stage >= lloyd.UPDATED)
