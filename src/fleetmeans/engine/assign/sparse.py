"""The scan of sparse rows against a term table, and the buffers of its bounds."""

import math
from typing import Any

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
        known=False,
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
    )


class SparseScan(Scan):
    """Sparse rows against all panels, or against those that the bounds leave open."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        if plan.screen != "float16":
            centers.drop_float16()
        self.screen = screen = TableScreen(
            data, centers, plan.packed_bytes, tuning.SPARSE_BATCH_ROWS // 4
        )
        self.job = Job(
            data.team,
            assign_sparse,
            data.n,
            work=screen.work,
            scratch=lambda thread: (screen.own(thread), _new_batch(screen.count * LANES)),
        )
        self.bounds, self._seen = _new_bounds(0, centers.k, 1, 1), np.zeros((2, centers.k))
        self._bound_room, self._prunes_after = plan.bound_bytes - screen.nbytes, plan.prunes_after
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)

    def _start_bounds(self, data: Dataset, centers: SparseCenters) -> None:
        most, panels = self._bound_room / (4 * data.n), self.screen.count
        each = data.width >= tuning.PER_CENTER_ENTRIES or panels <= FEW_PANELS
        span = 0 if each and panels * LANES <= most else group_span(panels, most)
        self.bounds = _new_bounds(data.n, centers.k, span, _usual_length(data) * centers.scale + 1)

    def prepare(self, data: Dataset, centers: SparseCenters) -> tuple[Any, ...]:
        if self._prunes_after == 0:
            self._start_bounds(data, centers)
        elif self.bounds.groups and not self.bounds.known:
            self.bounds = self.bounds._replace(known=True)
        self._prunes_after = self._prunes_after - 1 if self._prunes_after else None
        if self.bounds.groups:
            loosen(self.bounds, centers.form, centers.travel, self._seen)
        self.screen.load(centers)
        # At the start a row may take one more, for its tie with the seeds that share no term with
        # it.
        tolerated = (
            tuning.FLOAT16_RECHECKS + (not centers.clock[0]) if centers.float16 else math.inf
        )
        return self.screen.panels, self.bounds, self.estimates, tolerated
