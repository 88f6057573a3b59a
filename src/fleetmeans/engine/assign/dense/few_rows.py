"""The scan of a few dense rows against centers that serve many calls."""

import numpy as np

from fleetmeans.engine.assign.dense.screen import BlockBuffers, as_rows, new_packed_centers
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.assign.dense.few_rows import ROWS_AT_ONCE, assign_few_rows
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class FewRowsScan(Scan):
    """Labels up to `data.n` rows at a time, in one thread. The centers must not move.

    The roles are swapped: the centers are packed as blocks of rows, which the first pass fills and
    later ones reuse, and each call's rows are packed as centers.
    """

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        blocks = -(-centers.k // BLOCK_ROWS)
        buffers = BlockBuffers(plan.screen, data.d, BLOCK_ROWS, threads=1, kept_blocks=blocks)
        self._centers_as_rows = as_rows(centers.values, centers.form.units)
        self._packed_rows = new_packed_centers(data, data.n, centers.scale, plan.screen)
        self._screen = buffers.own(0)  # the blocks, with the scratch of thread 0
        #: Scratch for lower bounds on the distances from a few rows to all centers.
        self._lower = aligned_empty((ROWS_AT_ONCE, blocks * BLOCK_ROWS), np.float32)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[BoundJob]:
        """Return the one job of a pass, which writes each row's nearest center into `labels`."""
        job = assign_few_rows.job(
            data.rows,
            centers.form,
            labels,
            self._centers_as_rows,
            self._packed_rows,
            self._screen,
            self._lower,
        )
        return [job]
