"""The scan of dense rows that rules most centers out by their heads."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.heads import Heads
from fleetmeans.engine.assign.dense.screen import (
    DenseScreen,
    batch_rows,
    new_close_calls,
    packed_centers,
    packing_job,
    tolerance_of,
)
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.head_scan import HEAD_CENTERS, HeadBuffers, assign_by_heads
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class HeadScan(Scan):
    """Scores each row against all centers' heads, and then against the centers that are left."""

    #: A pass gives up on values that are out of range, so the rows need no check beforehand.
    checks_rows = True

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        rows = batch_rows(data, "int16", tuning.HEAD_BATCH_ROWS)
        screen = DenseScreen(data, centers.k, "int16", most_rows=rows)
        #: Gets each row's squared distance to its center, if the plan asks for that.
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        self._heads = Heads(data, centers, screen, plan.head)  # `plan.head` values in a head
        span = round_up(min(centers.k, HEAD_CENTERS), LANES)  # the heads that are scored at a time

        def scratch(thread: int) -> tuple[HeadBuffers]:
            """Return a thread's buffers. The four small arrays have an entry for a block's rows."""
            label, nearest_slot = aligned_empty((2, BLOCK_ROWS), np.int32)
            best, reach = aligned_empty((2, BLOCK_ROWS), np.float32)
            buffers = HeadBuffers(
                squares=self.estimates,
                screen=screen.own(thread),
                head=self._heads.own(thread, span),
                pairs=new_close_calls(0, span),
                label=label,
                best=best,
                reach=reach,
                nearest_slot=nearest_slot,
            )
            return (buffers,)

        self._job = Job(
            data.team, assign_by_heads, screen.blocks, work=screen.work, scratch=scratch
        )
        self._packing = packing_job(data, centers.k, [own.screen for (own,) in self._job.scratch])
        # This makes the job that renews the centers' heads.
        self._heads.prepare(data, centers, [(own.screen, own.head) for (own,) in self._job.scratch])
        self._tolerance = tolerance_of(plan, self._job.threads)  # when a thread gives up

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the jobs of a pass: packing the centers and their heads, and writing `labels`."""
        self._job.items = -(-data.n // BLOCK_ROWS)
        packed = packed_centers(data, centers, "int16")
        return [
            self._packing.bind(centers.form, centers.travel, packed),
            self._heads.bind(centers, packed),
            self._job.bind(data.rows, centers.form, labels, packed, self._tolerance),
        ]
