"""The scan that reads the rows as they are."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.direct import BATCH_ROWS, Batch, assign_direct
from fleetmeans_kernels.runtime.cpu import LANES


def _new_batch(k: int) -> tuple[Batch]:
    return (
        Batch(
            row=np.empty(BATCH_ROWS, np.int64),
            lanes=aligned_zeros((k, BATCH_ROWS, LANES), np.float32),
            squares=np.zeros((k, BATCH_ROWS), np.float32),
            label=np.zeros(BATCH_ROWS, np.int32),
            lead=np.zeros(BATCH_ROWS, np.float32),
        ),
    )


class DirectScan(Scan):
    """The distance to every center, for all rows or for those that may have moved."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        quick, work = plan.screen != "none", tuning.DIRECT_SCAN(data.n * centers.k, data.d)
        self.job = Job(
            data.team,
            assign_direct,
            data.n,
            work=work,
            scratch=lambda _: _new_batch(quick * centers.k),
        )
        self._prunes = plan.prunes_after is not None
        self._due = aligned_zeros(data.n if self._prunes else 0, np.float64)

    def prepare(self, data: Dataset, centers: DenseCenters) -> tuple[Any, ...]:
        return self._due, centers.clock, data.noise
