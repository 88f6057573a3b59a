"""The scan of sparse rows against a term table, and the buffers of its bounds."""

import math

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import TableScreen, group_span
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.sparse.bounds import FEW_PANELS, Bounds, loosen
from fleetmeans_kernels.assign.sparse.scan import Batch, assign_sparse
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


def _new_bounds(n: int, k: int, span: int, floor: float) -> Bounds:
    """Return bounds for n rows that know nothing yet."""
    panels = -(-k // LANES)
    groups = 0 if not n else -(-panels // span) if span else panels * LANES
    drift = np.full(round_up(groups, LANES), np.nan, np.float32)
    drift[: groups if span else k] = 0
    return Bounds(
        upper=np.empty(n, np.float32),
        lower=aligned_zeros(n * groups, np.float32),
        travel=np.zeros(k, np.float32),
        drift=drift,
        group=np.arange(panels, dtype=np.int32) // np.int32(max(span, 1)),
        floor=np.float32(floor),
        groups=groups,
        span=span,
        passes=np.zeros(1, np.int64),
    )


def _usual_length(data: Dataset) -> float:
    """Return the median length of a sample of the rows, leaving out those that are zero."""
    if data.metric.scales_rows:
        return 1.0
    sample = data.select(np.arange(0, data.n, 1 + data.n // 64))
    squares = np.sort(sample.own_squares())
    return math.sqrt(squares[(np.count_nonzero(squares == 0) + len(squares) - 1) // 2])


def _new_batch(slots: int) -> Batch:
    return Batch(
        row=np.empty(tuning.SPARSE_BATCH_ROWS, np.int64),
        start=np.zeros(tuning.SPARSE_BATCH_ROWS + 1, np.int64),
        lower=aligned_zeros(slots, np.float32),
        close_calls=np.empty(slots, np.int32),
        exacts=np.empty(slots),
    )


class SparseScan(Scan):
    """Sparse rows against all panels, or against those that the bounds leave open."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        centers.drop_float16()
        self.screen = screen = TableScreen(
            data, centers, plan.packed_bytes, tuning.SPARSE_BATCH_ROWS // 4
        )
        self._job = Job(
            data.team,
            assign_sparse,
            data.n,
            work=screen.work,
            scratch=lambda thread: (screen.own(thread), _new_batch(screen.count * LANES)),
        )
        self.bounds, self._seen = _new_bounds(0, centers.k, 1, 1), np.zeros((2, centers.k))
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        if plan.prunes:
            most, panels = (plan.bound_bytes - screen.nbytes) / (4 * data.n), screen.count
            each = data.width >= tuning.PER_CENTER_ENTRIES or panels <= FEW_PANELS
            span = 0 if each and panels * LANES <= most else group_span(panels, most)
            self.bounds = _new_bounds(
                data.n, centers.k, span, _usual_length(data) * centers.scale + 1
            )

    def bind(self, data: Dataset, centers: SparseCenters, labels: Array) -> list[Array]:
        jobs = [self.screen.loading(centers)]
        if self.bounds.groups:
            jobs.append(loosen.job(self.bounds, centers.form, centers.travel, self._seen))
        self._job.items = data.n
        args = labels, self.screen.panels, self.bounds, self.estimates
        return [*jobs, self._job.bind(data.rows, centers.form, *args)]
