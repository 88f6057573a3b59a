"""Many iterations in one call of compiled code, for parts whose steps are jobs."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.fit.lloyd import Iteration
from fleetmeans.engine.parts.assigner import CompiledPass, Pass
from fleetmeans.engine.parts.updater import CompiledUpdate
from fleetmeans_kernels.fit import lloyd

#: The most iterations in one call.
MOST_ITERATIONS = 1000


class Logged(NamedTuple):
    """A row of the kernel's log: what one iteration has counted."""

    screened: float
    rechecked: float
    moved: float
    shift: float
    inertia: float

    def as_iteration(self, pairs: int, idle_inertia: float) -> Iteration:
        """Return the iteration, given the number of pairs of a row and a center."""
        skipped = 1 - min(self.screened / pairs, 1.0)
        inertia = max(self.inertia, 0.0) + idle_inertia
        return Iteration(inertia, int(self.moved), self.shift, skipped)


class Progress(NamedTuple):
    """How far the loop has come: its whole iterations, and the jobs of the next that it has run."""

    log: list[Logged]
    has_assigned: bool  # has labeled the rows
    has_moved: bool  # has also moved them between the clusters' sums
    has_updated: bool  # has also moved the centers


def run_compiled_loop(
    assigning: CompiledPass, updating: CompiledUpdate, most: int, ceiling: float
) -> Progress:
    """Iterate up to `most` times, or until the driver must decide something.

    `ceiling` is the shift at or below which the driver must test its tolerance.
    """
    iterations = int(min(most, assigning.most_passes, MOST_ITERATIONS))
    rows = np.empty((iterations, len(Logged._fields)))
    jobs = lloyd.IterationJobs(assigning.job, updating.move, updating.update)
    loop = lloyd.run_ahead.job(
        jobs, updating.ledger, updating.report, assigning.few_moves, float(ceiling), rows
    )
    loop.run()
    done, stage, _ = loop.counts
    log = [Logged(*row) for row in rows[:done].tolist()]
    screened = int(sum([row.screened for row in log]))
    rechecked = int(sum([row.rechecked for row in log]))
    assigning.record(done, Pass(screened, rechecked, gave_up=0))
    return Progress(log, stage >= lloyd.ASSIGNED, stage >= lloyd.MOVED, stage >= lloyd.UPDATED)
