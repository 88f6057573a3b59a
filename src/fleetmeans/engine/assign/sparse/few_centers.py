"""The scan of sparse rows against few centers."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.sparse.bounded import new_bounds
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters, new_changes
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.sparse.bounds import begin_sparse_pass
from fleetmeans_kernels.assign.sparse.few_centers import (
    CENTER_FIELDS,
    FEW_CENTERS,
    FewScratch,
    PassRules,
    assign_few_centers,
)
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


def _new_scratch(k: int) -> FewScratch:
    """Return one thread's scratch for k centers."""
    lower = aligned_empty((FEW_CENTERS, LANES), np.float32)
    lower[:] = FAR
    return FewScratch(
        row=np.empty(tuning.FEW_CENTERS_BATCH_ROWS + LANES, np.int64),
        centers=np.empty((CENTER_FIELDS, FEW_CENTERS), np.float32),
        dots=aligned_zeros((LANES, FEW_CENTERS), np.float32),
        dot_starts=np.arange(LANES) * FEW_CENTERS,
        lower=lower,
        lower_starts=np.arange(LANES) * LANES,
        squares=aligned_zeros((LANES, LANES), np.float32),
        counts=aligned_zeros(LANES, np.float32),
        terms=aligned_zeros(LANES, np.int64),
        values=aligned_zeros(LANES, np.float32),
        calls=aligned_empty(FEW_CENTERS, np.int32),
        shared=aligned_empty(-(-k // LANES), np.int64),
        exacts=aligned_empty(FEW_CENTERS, np.float64),
    )


class FewCentersScan(Scan):
    """Screens sparse rows against the centers' float16 lines, except those that bounds settle."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        work = tuning.FEW_CENTERS_SCAN(data.n, data.width)
        self._job = Job(
            data.team,
            assign_few_centers,
            -(-data.n // LANES),
            work=work,
            scratch=lambda _: (_new_scratch(centers.k),),
            step="share" if plan.shape.passes > 1 else None,
        )
        no_notes = new_changes(0, 0, 0)
        self.bounds = new_bounds(data, centers, plan)._replace(changes=no_notes)

    def bind(self, data: Dataset, centers: SparseCenters, labels: Array) -> list[BoundJob]:
        self._job.items = -(-data.n // LANES)
        signed = centers.signed or data.layout.signed
        noise = float(data.screen_noise(centers.scale))
        rules = PassRules(signed, noise, tuning.FLOAT16_RECHECKS, centers.clock)
        job = self._job.bind(data.rows, centers.form, labels, self.bounds, rules)
        if not self.bounds.upper.size:
            return [job]
        return [begin_sparse_pass.job(self.bounds, centers.form, centers.travel), job]
