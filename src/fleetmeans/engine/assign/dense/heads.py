"""The buffers in which heads are made and scored."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.axes import packed_axes, principal_axes
from fleetmeans.engine.assign.dense.screen import (
    BlockBuffers,
    DenseScreen,
    as_rows,
    empty_stand_ins,
)
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, PackedCenters
from fleetmeans_kernels.assign.dense.head import Head, pack_center_heads
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.job import BoundJob


class Heads:
    """The heads of some rows and centers, beside the screen that has the rows themselves."""

    def __init__(
        self, data: Dataset, centers: DenseCenters, screen: DenseScreen, width: int
    ) -> None:
        self._width = width
        self._axes = packed_axes(data, principal_axes(data, centers, width - 1))
        noise = data.screen_noise(centers.scale)
        self._centers = empty_stand_ins(
            aligned_zeros(width, np.float64), centers.k, 1.0, noise, "int8"
        )
        self._buffers = BlockBuffers("int8", width, screen.rows, screen.threads, screen.kept_blocks)

    def own(self, thread: int, span: int = SPAN_CENTERS) -> Head:
        """Return a thread's own `Head`, with room for the scores of `span` centers."""
        block = aligned_zeros((BLOCK_ROWS, self._width), np.float32)
        return Head(
            axes=self._axes,
            centers=self._centers,
            screen=self._buffers.own(thread, span),
            block=as_rows(block),
            columns=aligned_zeros((self._width, BLOCK_ROWS), np.float32),
        )

    def prepare(
        self, data: Dataset, centers: DenseCenters, scratch: list[tuple[Any, Head]]
    ) -> None:
        """Make the job that renews the centers' heads, in some threads' screens and heads."""
        self._job = Job(
            data.team,
            pack_center_heads,
            -(-centers.k // BLOCK_ROWS),
            work=tuning.PACK_CENTER(centers.k, data.d),
            scratch=lambda thread: scratch[thread],
            most=len(scratch),
        )

    def bind(self, centers: DenseCenters, packed: PackedCenters) -> BoundJob:
        """Return the bound job that renews the centers' heads."""
        return self._job.bind(as_rows(centers.values, centers.form.units), centers.travel, packed)
