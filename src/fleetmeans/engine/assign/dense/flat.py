"""The scan of dense rows against all centers."""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.dense.screen import (
    DenseScreen,
    new_standings,
    packed_centers,
    packing_job,
    tolerance_of,
)
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.by_length import CLASSES, ByLength
from fleetmeans_kernels.assign.dense.scan import assign_flat
from fleetmeans_kernels.assign.dense.selection import Alarms, Neighborhoods, Selection
from fleetmeans_kernels.assign.stand_ins import FACTS
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class FlatScan(Scan):
    """Every center, for all rows or those that may have moved; or the centers that are `near`."""

    checks_rows = True

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, near: Neighborhoods | None = None
    ) -> None:
        met = near.neighbors.shape[1] if near else centers.k
        in_order = not (plan.prunes or near)
        self.screen = DenseScreen(data, met, plan.screen, plan.packed_bytes, in_order=in_order)
        n = data.n if plan.prunes else 0
        #: When each row must be scanned again: by the clock for all centers, and by its own.
        self.due = aligned_zeros(n, np.float64)
        self.own_due = np.zeros(n)
        labels = np.zeros(n, np.int32)

        def selection() -> Selection:
            if plan.prunes:
                leads = np.empty((2, BLOCK_ROWS), np.float32)
                return Alarms(self.due, self.own_due, centers.clock, labels, leads)
            if near is None and plan.screen == "int8" and plan.allows("length_order"):
                order = aligned_empty(centers.k, np.int32)
                return ByLength(order, np.empty(CLASSES + 1, np.int64), np.empty(FACTS, np.float32))
            return near

        def scratch(thread: int) -> tuple[Any, ...]:
            return selection(), self.screen.own(thread), new_standings(self.screen.rows)

        self._job = Job(
            data.team,
            assign_flat,
            self.screen.blocks,
            work=self.screen.work,
            scratch=scratch,
            in_shares=plan.prunes,
        )
        self._packing = packing_job(data, centers.k, [own[1] for own in self._job.scratch])
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        self._tolerance = tolerance_of(plan, self._job.threads)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        self._job.items = -(-data.n // BLOCK_ROWS)
        packed = packed_centers(data, centers, self.screen.name)
        return [
            self._packing.bind(centers.form, centers.travel, packed),
            self._job.bind(
                data.rows, centers.form, labels, packed, self.estimates, self._tolerance
            ),
        ]

    def forget(self) -> None:
        self.due[:] = 0
        self.own_due[:] = 0
