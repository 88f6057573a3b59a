"""The scan of sparse rows against few centers."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS, FewScratch, assign_few_centers
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


def _new_scratch(k: int) -> tuple[FewScratch]:
    return (
        FewScratch(
            centers=np.empty((3, FEW_CENTERS), np.float32),
            dots=aligned_zeros((LANES, FEW_CENTERS), np.float32),
            starts=np.arange(LANES) * FEW_CENTERS,
            squares=aligned_zeros((LANES, LANES), np.float32),
            counts=np.zeros(LANES, np.float32),
            places=np.zeros(LANES, np.int64),
            values=np.zeros(LANES, np.float32),
            lower=aligned_empty((FEW_CENTERS, LANES), np.float32),
            calls=np.empty(FEW_CENTERS, np.int32),
            shared=np.empty(-(-k // LANES), np.int64),
            exacts=np.empty(FEW_CENTERS),
        ),
    )


class FewCentersScan(Scan):
    """Every row against all centers, by their float16 lines."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        work = tuning.FEW_CENTERS_SCAN(data.n, data.width)
        self._job = Job(
            data.team,
            assign_few_centers,
            -(-data.n // LANES),
            work=work,
            scratch=lambda _: _new_scratch(centers.k),
        )

    def bind(self, data: Dataset, centers: SparseCenters, labels: Array) -> list[Array]:
        self._job.items, signed = -(-data.n // LANES), centers.signed or data.layout.signed
        facts = (
            centers.k,
            signed,
            TINY + data.noise * centers.scale,
            centers.clock,
            tuning.FLOAT16_RECHECKS,
        )
        return [self._job.bind(data.rows, centers.form, labels, *facts)]
