"""The scan of sparse rows against a term table, and the buffers of its bounds."""

import math

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.sparse.bounds import MOVE_FIELDS, Bounds, begin_sparse_pass
from fleetmeans_kernels.assign.sparse.scan import Batch, SparsePass, assign_sparse
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


def _new_batch(slots: int) -> Batch:
    """Return one thread's scratch, for centers that are padded to this many `slots`."""
    return Batch(
        row=np.empty(tuning.SPARSE_BATCH_ROWS, np.int64),
        lower=aligned_zeros(slots, np.float32),
        close_calls=aligned_empty(slots, np.int32),
        exacts=aligned_empty(slots, np.float64),
    )


def new_bounds(data: Dataset, centers: SparseCenters, plan: Plan) -> Bounds:
    """Return bounds that know nothing yet. Unless the plan prunes, they have no rows."""
    n = data.n if plan.prunes else 0
    return Bounds(
        upper=np.empty(n, np.float32),
        lower=aligned_empty((n, LANES), np.float32),
        squares=data.squares if n else np.empty(0),
        band_moves=aligned_zeros((MOVE_FIELDS, LANES), np.float32),
        center_moves=np.zeros((MOVE_FIELDS, centers.k), np.float32),
        last_travel=np.zeros((2, centers.k)),
        last_square=np.zeros(centers.k),
        spared=np.zeros((2, centers.k)) if data.layout.signed else centers.spared,
        passes=np.zeros(1, np.int64),
        changes=centers.changes,
        usual=centers.scale**2 if centers.metric.scales_rows else 0.0,
    )


class SparseScan(Scan):
    """Screens sparse rows against all centers, except the rows that their bounds settle."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        if plan.screen != "float16":
            centers.drop_float16()
        screen = TableScreen(data, centers)
        self.screen = screen
        self._job = Job(
            data.team,
            assign_sparse,
            data.n,
            work=screen.work,
            scratch=lambda _: (screen.own(), _new_batch(screen.slots)),
        )
        # Only float16 has a more precise screen to give way to.
        self._tolerated = tuning.SPARSE_RECHECKS(1, centers.k) if centers.float16 else math.inf
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        self.bounds = new_bounds(data, centers, plan)

    def bind(self, data: Dataset, centers: SparseCenters, labels: Array) -> list[BoundJob]:
        jobs = [self.screen.loading(centers)]
        self._job.items = data.n
        if self.bounds.upper.size:
            jobs.append(begin_sparse_pass.job(self.bounds, centers.form, centers.travel))
        out = SparsePass(labels, self.estimates, self.bounds, self._tolerated)
        jobs.append(self._job.bind(data.rows, centers.form, self.screen.panels, out))
        return jobs
