"""The scan of dense rows against all centers."""

import numpy as np

from fleetmeans.engine.assign.dense.screen import (
    DenseScreen,
    new_best_so_far,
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
from fleetmeans_kernels.assign.dense.by_length import BUCKETS, ByLength
from fleetmeans_kernels.assign.dense.labeling import LabelCollector
from fleetmeans_kernels.assign.dense.packing import FACTS
from fleetmeans_kernels.assign.dense.row_bounds import RowBounds
from fleetmeans_kernels.assign.dense.scan import FlatBuffers, assign_flat
from fleetmeans_kernels.assign.dense.selection import Neighborhoods, Selection
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class FlatScan(Scan):
    """Scores blocks of rows against all centers.

    If the plan prunes, it keeps a bound for each row and scans only the rows that may have moved.
    If `near` is given, a row is scored only against the neighbors of its cluster.
    """

    #: A pass gives up on values that are out of range, so the rows need no check beforehand.
    checks_rows = True

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, near: Neighborhoods | None = None
    ) -> None:
        per_row = near.neighbors.shape[1] if near else centers.k
        # If each pass takes all rows in order, `plan.packed_bytes` of them stay packed as blocks.
        # Otherwise they stay packed row by row.
        in_order = not (plan.prunes or near)
        self.screen = DenseScreen(data, per_row, plan.screen, plan.packed_bytes, in_order=in_order)
        #: Gets each row's squared distance to its center, if the plan asks for that.
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        bounded_rows = data.n if plan.prunes else 0
        #: A row is scanned again once the clock of all centers has reached its `due`, and the clock
        #: of its own center its `own_due`. `centers.clock` has those clocks.
        self.due = aligned_zeros(bounded_rows, np.float64)
        self.own_due = np.zeros(bounded_rows)
        labels = np.zeros(bounded_rows, np.int32)  # the center that `own_due` is for

        def selection() -> Selection:
            """Return what tells one thread which rows and centers to take, or None for all.

            `ByLength` takes all too, but the short centers first, so int8 leaves fewer close calls.
            """
            if plan.prunes:
                leads = aligned_empty((2, BLOCK_ROWS), np.float32)
                return RowBounds(self.due, self.own_due, centers.clock, labels, leads)
            if near is None and plan.screen == "int8" and plan.allows("length_order"):
                order = aligned_empty(centers.k, np.int32)
                starts = aligned_empty(BUCKETS + 1, np.int64)
                span_maxima = aligned_empty(FACTS, np.float32)
                return ByLength(order, starts, span_maxima)
            return near

        def scratch(thread: int) -> tuple[FlatBuffers]:
            collector = LabelCollector(new_best_so_far(self.screen.rows), self.estimates)
            return (FlatBuffers(self.screen.own(thread), selection(), collector),)

        self._job = Job(
            data.team,
            assign_flat,
            self.screen.blocks,
            work=self.screen.work,
            scratch=scratch,
            step="share" if plan.prunes else None,  # "share": one even claim for each thread
        )
        self._packing = packing_job(data, centers.k, [own.screen for (own,) in self._job.scratch])
        self._tolerance = tolerance_of(plan, self._job.threads)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the jobs of a pass: packing the centers that have moved, and writing `labels`."""
        self._job.items = -(-data.n // BLOCK_ROWS)
        packed = packed_centers(data, centers, self.screen.name)
        return [
            self._packing.bind(centers.form, centers.travel, packed),
            self._job.bind(data.rows, centers.form, labels, packed, self._tolerance),
        ]

    def forget(self) -> None:
        """Make every row due, for a run that starts from other centers."""
        self.due[:] = 0
        self.own_due[:] = 0
